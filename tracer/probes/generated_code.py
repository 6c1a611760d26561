"""Generated code, split by function."""

import re
from collections.abc import Collection

from tracer.log.recorder import Recorder
from tracer.store import records
from tracer.store.listings import MODULE, Listing, Part

# In LLVM IR, C and CUDA alike, a definition opens on an unindented line and closes with a lone brace.
_DEFINITION = re.compile(r"^(\w[^\n]*\([^\n]*\{)\n", re.MULTILINE)
_SYMBOL = re.compile(r'([\w.]+)"?\(')
# TVM names each buffer in LLVM's alias metadata by its address, which differs in every process.
_ALIAS_ADDRESS = re.compile(r'!"(0x[0-9a-f]+)')


def attach_code(recorder: Recorder, entry: int, language: str, source: str, functions: Collection[str]) -> None:
    parts = (Part(name, recorder.keeper.blob(text.encode())) for name, text in split(source, functions))
    listing = recorder.keeper.json(Listing(language, tuple(parts)))
    recorder.writer.write(records.Attachment(entry, "code", listing))


def split(source: str, functions: Collection[str]) -> list[tuple[str, str]]:
    """The source in named pieces. A helper, such as a parallel loop's body, joins the function before it."""
    numbers: dict[str, int] = {}
    source = _ALIAS_ADDRESS.sub(lambda match: f'!"buffer{numbers.setdefault(match[1], len(numbers))}', source)
    pieces: list[tuple[str, str]] = []
    owner, at = MODULE, 0
    while definition := _DEFINITION.search(source, at):
        close = source.find("\n}\n", definition.end() - 1)
        end = len(source) if close < 0 else close + 3
        symbols = (
            symbol.removeprefix("__tvm_ffi_").removesuffix("_compute_") for symbol in _SYMBOL.findall(definition[1])
        )
        owner = next((symbol for symbol in symbols if symbol in functions), owner)
        pieces += [(MODULE, source[at : definition.start()]), (owner, source[definition.start() : end])]
        at = end
    pieces.append((MODULE, source[at:]))
    return _merged(pieces)


def _merged(pieces: list[tuple[str, str]]) -> list[tuple[str, str]]:
    merged: list[tuple[str, str]] = []
    for name, text in pieces:
        if merged and (name == merged[-1][0] or not text.strip()):
            merged[-1] = merged[-1][0], merged[-1][1] + text
        elif text:
            merged.append((name, text))
    return merged
