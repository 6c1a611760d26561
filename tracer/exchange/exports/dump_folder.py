"""A run as TVM's DumpIR would have written it: the module after each pass, in a numbered file."""

import re
import textwrap
from pathlib import Path

from tracer.errors import TracerError
from tracer.exchange.dumps.bodies import LOOP, MLIR_MODULE
from tracer.store.files import permissions
from tracer.store.format.listings import MODULE
from tracer.store.format.scripts import module_script
from tracer.store.read.passes import PassNode, PassTree
from tracer.store.read.reader import RunReader
from tracer.store.read.sources import function_text


def write_dump_folder(reader: RunReader, folder: Path, fill_limit: int) -> int:
    """Returns how many passes have no file, since the IR after them is not in the record."""
    passes = sorted(PassTree(reader).by_id.values(), key=_ending)
    if not any(node.after for node in passes):
        raise TracerError(f"run {reader.info.id} holds no IR after any pass. `tracer show` says how far it got.")
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise TracerError(f"{folder} is not empty, and its files would mix with the dump. Name a new folder.")
    for number, node in enumerate(passes):
        if node.after:
            listing = reader.listing(node.after)
            name = re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", node.name).encode()[:200].decode(errors="ignore")
            texts = {each: function_text(reader, listing, each, fill_limit) for each in listing.names()}
            suffix, dump = _WRITERS[listing.language]
            permissions.write_new(
                folder / f"{number:03}_{name}.{suffix}", dump(node, texts), reader.connection.location
            )
    return sum(not node.after for node in passes)


def _ending(node: PassNode) -> tuple[int, int]:
    """An imported pass has no end, and ends with the last pass inside it."""
    last = node
    while node.row.ended is None and last.children:
        last = last.children[-1]
    return last.row.ended or last.row.started, -node.depth


def _llvm(node: PassNode, texts: dict[str, str]) -> str:
    """As LLVM dumps it: a module, some functions, a loop, or only a header."""
    fields = node.row.values()
    subject = node.name + (f" on {fields['on']}" if "on" in fields else "")
    if fields.get("dumped") is False or (node.is_idle and not texts):
        return f"; *** IR Dump After {subject} filtered out ***\n"
    if not texts:
        return f"; *** IR Deleted After {subject} ***\n"
    texts = {name: text for name, text in texts.items() if name.endswith(LOOP)} or texts
    header = f"; *** IR Dump After {subject} ***\n"
    return header + ("; ModuleID = 'dump'\n" if MODULE in texts else "") + "".join(texts.values())


def _mlir(node: PassNode, texts: dict[str, str]) -> str:
    """The functions go back inside their module, if the dump had one."""
    header = f"// -----// IR Dump After {node.name}{' Failed' if node.row.status == 'failed' else ''} //----- //\n"
    functions = "".join(text for name, text in texts.items() if name != MODULE)
    if MODULE not in texts:
        return header + functions
    lines = texts[MODULE].splitlines(keepends=True)
    inside = next(number for number, line in enumerate(lines, 1) if MLIR_MODULE.match(line))
    return "".join([header, *lines[:inside], textwrap.indent(functions, "  "), *lines[inside:]])


_WRITERS = {"llvm": ("ll", _llvm), "mlir": ("mlir", _mlir), "tvmscript": ("py", lambda _, texts: module_script(texts))}
