"""A run as TVM's DumpIR would have written it: the module after each pass, in a numbered file."""

import re
import textwrap
from pathlib import Path

from tracer.errors import TracerError
from tracer.store.listings import MODULE, Listing
from tracer.store.passes import PassNode, PassTree
from tracer.store.reader import RunReader
from tracer.store.sources import METADATA_REMARK, function_text, module_text

_FUNCTION = re.compile(r"^(?:@|def )", re.MULTILINE)
_HEADERS = {"llvm": "; *** IR Dump After {} ***\n", "mlir": "// -----// IR Dump After {} //----- //\n"}
_SUFFIXES = {"llvm": "ll", "mlir": "mlir"}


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
            if listing.language in _HEADERS:
                text = _HEADERS[listing.language].format(name) + module_text(reader, listing, fill_limit)
            else:
                text = _script(reader, listing, fill_limit)
            (folder / f"{number:03}_{name}.{_SUFFIXES.get(listing.language, 'py')}").write_text(text, "utf-8")
    return sum(not node.after for node in passes)


def _ending(node: PassNode) -> tuple[int, int]:
    """An imported pass has no end, and ends with the last pass inside it."""
    last = node
    while node.row.ended is None and last.children:
        last = last.children[-1]
    return last.row.ended or last.row.started, -node.depth


def _script(reader: RunReader, listing: Listing, fill_limit: int) -> str:
    """Functions are stored as TVM prints them alone, each with its own imports."""
    preamble: dict[str, None] = {"# from tvm.script import ir as I": None}
    members = []
    for name in listing.names():
        text = function_text(reader, listing, name, fill_limit)
        if name == MODULE:
            members.append(textwrap.dedent(text.rpartition("class Module:\n")[2]))
        else:
            start = found.start() if (found := _FUNCTION.search(text)) else 0
            preamble |= dict.fromkeys(filter(None, text[:start].split("\n")))
            members.append(text[start:].replace(METADATA_REMARK, ""))
    body = textwrap.indent("\n\n".join(member.strip("\n") for member in members) or "pass", "    ")
    return "\n".join([*preamble, "", "@I.ir_module", "class Module:", body, ""])
