"""Dividing generated code among its functions, and recording it."""

import itertools
import re
from collections.abc import Collection
from typing import Any

from tracer.log.recorder import Recorder
from tracer.store.format import records
from tracer.store.format.listings import MODULE, Listing, Part

# In LLVM IR, C and CUDA alike, a definition opens on an unindented line and closes with a lone brace.
_DEFINITION = re.compile(r"^(\w[^\n]*\([^\n]*\{)\n", re.MULTILINE)
_SYMBOL = re.compile(r'([\w.]+)"?\(')
# TVM names each buffer in LLVM's alias metadata by its address, which differs in every process.
_ALIAS_ADDRESS = re.compile(r'!"(0x[0-9a-f]+)')


def symbols_of(module: Any) -> set[str]:
    symbols = (each.attrs.get("global_symbol") or name.name_hint for name, each in module.functions.items())
    return {str(symbol).removeprefix("__tvm_ffi_") for symbol in symbols}


def attach_code(recorder: Recorder, entry: int, language: str, source: str, functions: Collection[str]) -> None:
    parts = (Part(name, recorder.blob_writer.blob(text.encode())) for name, text in code_parts(source, functions))
    listing = recorder.blob_writer.json(Listing(language, tuple(parts)))
    recorder.writer.write(records.Attachment(entry, "code", listing))


def code_parts(source: str, functions: Collection[str]) -> list[tuple[str, str]]:
    """Each with the name of its function, and the same in every process."""
    numbers: dict[str, int] = {}
    source = _ALIAS_ADDRESS.sub(lambda found: f'!"buffer{numbers.setdefault(found[1], len(numbers))}', source)
    return [(name, source[start:end]) for name, start, end in split(source, functions)]


def split(source: str, functions: Collection[str]) -> list[tuple[str, int, int]]:
    """The source as named stretches. A helper, such as a parallel loop's body, joins the function before it."""
    starts = [(MODULE, 0)]
    owner, at = MODULE, 0
    while definition := _DEFINITION.search(source, at):
        symbols = _SYMBOL.findall(definition[1])
        names = (symbol.removeprefix("__tvm_ffi_").removesuffix("_compute_") for symbol in symbols)
        owner = next((name for name in names if name in functions), owner)
        if source[at : definition.start()].strip():
            starts.append((MODULE, at))
        starts.append((owner, definition.start()))
        close = source.find("\n}\n", definition.end() - 1)
        at = len(source) if close < 0 else close + 3
    starts.append((MODULE, at))
    firsts = [next(group) for _, group in itertools.groupby(starts, lambda start: start[0])]
    ends = [start for _, start in firsts[1:]] + [len(source)]
    return [(name, start, end) for (name, start), end in zip(firsts, ends, strict=True) if end > start]
