"""Finding the IR or the generated code that a user names."""

import msgspec

from tracer.compare.sequences import Aligner
from tracer.errors import TracerError, unknown
from tracer.store.format.listings import MODULE, Listing, build_mark
from tracer.store.format.scripts import module_script
from tracer.store.read.passes import Pass, PassNode, PassTree
from tracer.store.read.reader import RunReader
from tracer.store.read.sources import function_text, module_text
from tracer.text.settings import fill_limit_for


def ir_at(
    reader: RunReader, after: str | int | None, before: str | int | None, function: str | None, both: bool
) -> tuple[PassNode, list[Listing]]:
    """A pass, and the listing on the chosen side of it; with `both`, those before and after."""
    reference = before if after is None else after
    if reference is None or (after is not None and before is not None):
        raise TracerError("name one point in the run, as after a pass or as before one. `tracer passes` lists them.")
    node = PassTree(reader).find(reference, function)
    listings = []
    for side in ["before", "after"] if both else ["before" if after is None else "after"]:
        if listing := getattr(node, side):
            listings.append(reader.listing(listing))
        elif side == "after" and node.row.status != "ok":
            raise TracerError(
                f"{node.reference} did not finish, so there is no IR after it. Use --before {node.reference}."
            )
        else:
            raise TracerError(
                f"the IR {side} {node.reference} is missing from run {reader.info.id}. `tracer show` says why."
            )
    _check_function(function, listings, f"the IR at {node.reference}")
    return node, listings


def with_line_counts(reader: RunReader, node: PassNode, described: Pass) -> Pass:
    if not (node.before and node.after):
        return described
    listings, added, removed = (reader.listing(node.before), reader.listing(node.after)), 0, 0
    for name in described.changed:
        before, after = (function_text(reader, each, name, fill_limit_for(reader)).splitlines() for each in listings)
        changes = [each for each in Aligner().stretches(before, after) if not each.same]
        added += sum(len(each.b) for each in changes)
        removed += sum(len(each.a) for each in changes)
    return msgspec.structs.replace(described, added=added, removed=removed)


def code_listings(reader: RunReader, function: str | None) -> list[Listing]:
    hashes = [reader.attachments.get((row.id, "code")) for row in reader.of_kind("codegen")]
    listings = [reader.listing(each) for each in dict.fromkeys(hashes) if each]
    if not listings:
        raise TracerError(f"run {reader.info.id} holds no generated code. `tracer show` says how far it got.")
    _check_function(function, listings, f"the code of run {reader.info.id}")
    return [listing for listing in listings if function is None or listing.named(function)]


def _check_function(function: str | None, listings: list[Listing], where: str) -> None:
    names = [name for listing in listings for name in listing.names()]
    if function is not None and function not in names:
        raise unknown("function", function, (name for name in names if name != MODULE), where)


def listing_text(reader: RunReader, listing: Listing, function: str | None) -> str:
    limit = fill_limit_for(reader)
    if listing.language != "tvmscript":
        return function_text(reader, listing, function, limit) if function else module_text(reader, listing, limit)
    texts = {name: function_text(reader, listing, name, limit) for name in listing.names() if function in (None, name)}
    texts = {
        name: "\n".join(reader.source_lines.commented(text.split("\n"), listing, name)) for name, text in texts.items()
    }
    return module_script(texts) if len(texts) > 1 else "".join(texts.values())


def code_text(reader: RunReader, function: str | None) -> str:
    """If there are several builds, a comment goes before each. It has the same number for any `function`."""
    listings, builds = code_listings(reader, function), code_listings(reader, None)
    texts = [listing_text(reader, listing, function) for listing in listings]
    if len(texts) == 1:
        return texts[0]
    marks = (build_mark(each.language, builds.index(each) + 1, len(builds)) for each in listings)
    return "\n".join(f"{mark}\n{text}" for mark, text in zip(marks, texts, strict=True))
