"""The edits to the source files between two runs that `tracer watch` recorded."""

from tracer.compare.results import Edit, Stretch
from tracer.compare.sequences import blocks
from tracer.store.listings import SOURCE_ROLE
from tracer.store.reader import RunReader


def source_files(run: RunReader) -> dict[str, bytes]:
    """The hash of each file's text, by its path."""
    listings = (run.listing(listing) for (_, role), listing in run.attachments.items() if role.startswith(SOURCE_ROLE))
    return {part.name: part.text for listing in listings for part in listing.parts}


def edits_between(a: RunReader, b: RunReader) -> list[Edit]:
    """Of the files that both runs read."""
    in_a, in_b = source_files(a), source_files(b)
    edits = []
    for file in sorted(in_a.keys() & in_b.keys()):
        if in_a[file] != in_b[file] and (old := a.text(in_a[file]).splitlines()) != (
            new := b.text(in_b[file]).splitlines()
        ):
            stretches = [Stretch(same, old[x.start : x.stop], new[y.start : y.stop]) for same, x, y in blocks(old, new)]
            edits.append(Edit(file, stretches))
    return edits
