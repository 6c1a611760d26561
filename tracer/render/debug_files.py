"""A run's IR and generated code as files, for editors and other tools."""

import itertools
from pathlib import Path

from tracer.query.listings import listing_text
from tracer.store.files import permissions
from tracer.store.files.output_files import SUFFIXES, file_name, new_folder
from tracer.store.files.own_files import OwnFiles
from tracer.store.read.passes import PassTree
from tracer.store.read.reader import RunReader


def write_debug_files(reader: RunReader, build_dir: Path, stem: str) -> None:
    """The files are numbered in the order in which the module passed through them."""
    versions: list[tuple[int, str, bytes | None]] = []
    for node in PassTree(reader).by_id.values():
        if node.depth == 1:
            versions.append((node.row.started, "input", node.before))
        if node.before != node.after:
            versions.append((node.row.ended or 0, node.name, node.after))
    versions += [(row.started, "code", reader.attachments.get((row.id, "code"))) for row in reader.of_kind("codegen")]
    known = [(name, listing) for _, name, listing in sorted(versions, key=lambda each: each[0]) if listing]
    distinct = [next(group) for _, group in itertools.groupby(known, lambda each: each[1])]
    if not distinct:
        return
    folder, written = new_folder(build_dir, f"{stem}-{reader.info.id}"), []
    for number, (name, listing_hash) in enumerate(distinct):
        listing = reader.listing(listing_hash)
        text = listing_text(reader, listing, None)
        path = folder / f"{number:03}_{file_name(name)}.{SUFFIXES.get(listing.language, 'txt')}"
        permissions.write_new(path, text, reader.connection.location)
        written.append(path)
    OwnFiles(build_dir).claim(written, "build", None)
