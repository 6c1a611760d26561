"""The text under a header: its functions, and whatever else was printed before the next."""

import re
from collections.abc import Callable, Iterator

import msgspec

from tracer.store.listings import MODULE

LOOP = "(loop)"  # LLVM dumps only the blocks of a loop after a pass on it.
_LONGEST_ALIAS = 1000

_LLVM_FUNCTION = re.compile(r'define [^@\n]*@("[^"\n]*"|[-\w$.]+)|# Machine code for function ([^\n]*?):')
_LLVM_GLOBAL = re.compile(r"[;@%$!]|(?:source_filename|target|declare|attributes|module asm|uselistorder)\b")
_LLVM_LOOP_END = re.compile(r'\n(?!  |[\t;\n]|(?:[-\w$.]+|"[^"\n]*"):(?: +;|\n))')
_MLIR_OPERATION = re.compile(r'module\b|"?[\w$]+\.[\w$.]+"?[ (]|func ')
MLIR_MODULE = re.compile(r'(?:builtin\.)?module\b|"(?:builtin\.)?module"')
_MLIR_SYMBOL = re.compile(r'[\w.$]+ (?:[\w"]+ ){0,4}@("[^"\n]*"|[-\w$.]+)')
_MLIR_GENERIC_SYMBOL = re.compile(r'\bsym_name = "([^"\n]*)"')
_MLIR_ALIAS = re.compile(r"([#!][\w$.]+) = (.*)")
_TVM_FUNCTION = re.compile(r"^def @?([\w.]+)|^@([\w.]+) = primfn", re.MULTILINE)
_TVM_PREAMBLE = re.compile(r"#|@I\.ir_module|class \w+:|\w+ = (?:[TIR]\.|TypeVar)|type \w+")
_NEXT_OPERATION = re.compile(r"\n(?=[^\s}^)\]])")
_AFTER_OPERATION = re.compile(r"\n(?![\s}^)\]])")


class Body(msgspec.Struct):
    """With `is_module`, these are all the functions that there are. `is_cut` says that one lacks its end."""

    functions: dict[str, str] = {}
    output: list[str] = []
    is_module: bool = False
    is_cut: bool = False
    pieces: dict[str, list[str]] = {}

    def add(self, name: str, text: str) -> None:
        """Symbols of nested modules may share a name."""
        self.pieces.setdefault(name, []).append(text)


def read_body(language: str, text: str) -> Body:
    body = Body()
    shared = "".join(_READERS[language](text if text.endswith("\n") else text + "\n", body))
    body.functions = {name: "".join(pieces) for name, pieces in body.pieces.items()}
    if body.is_module and shared.strip():
        body.functions = {MODULE: shared.strip("\n") + "\n"} | body.functions
    return body


def _llvm(text: str, body: Body) -> Iterator[str]:
    """Like the other readers, it fills `body`, and yields what belongs to no function."""
    at, comment = 0, ""
    while at < len(text):
        end = text.index("\n", at) + 1
        line, attributes, comment = text[at:end], comment, ""
        if found := _LLVM_FUNCTION.match(line):
            close = text.find("\n}\n" if found[1] else "\n# End machine code", at)
            body.is_cut |= close < 0
            end = len(text) if close < 0 else text.index("\n", close + 1) + 1
            body.add((found[1] or found[2]).strip('"'), attributes + text[at:end] + "\n")
        elif line.startswith(("; Preheader:", "; Loop:")):
            loop_end = _LLVM_LOOP_END.search(text, at)
            end = loop_end.end() if loop_end else len(text)
            body.add(LOOP, text[at:end].rstrip() + "\n")
        elif line.startswith("; Function Attrs:"):
            comment = line
        elif line.startswith("; ModuleID = "):  # It names the input file, which says nothing of the IR.
            body.is_module = True
        elif body.is_module and _LLVM_GLOBAL.match(line):
            yield attributes + line
        elif line.strip():
            body.output.append(line[:-1])
        at = end


def _mlir(text: str, body: Body) -> Iterator[str]:
    aliases: dict[str, str] = {}
    for statement in _statements(text):
        is_first = not (body.pieces or body.is_module)
        if (alias := _MLIR_ALIAS.match(statement)) and is_first and len(alias[2]) <= _LONGEST_ALIAS:
            aliases[alias[1]] = alias[2]
        elif alias or (body.is_module and statement.startswith(("{-#", "#-}"))):
            yield statement
        elif not (is_first and _MLIR_OPERATION.match(statement)):
            body.output += filter(str.strip, statement.split("\n"))
        else:
            # A function that is dumped alone has its aliases written out, so all are.
            statement = (
                re.sub(r"[#!][\w$.]+", lambda use: aliases.get(use[0], use[0]), statement) if aliases else statement
            )
            first, _, rest = statement.rstrip().partition("\n")
            inside, _, last = rest.rpartition("\n")
            body.is_cut = first.endswith("{") and not last.startswith("}")
            body.is_module = bool(MLIR_MODULE.match(first))
            if body.is_module:
                yield from (f"{first}\n", *_mlir_symbols(_dedented(inside, 2), body), f"{last}\n")
            else:
                body.add(_mlir_symbol(statement) or first.split()[0], statement.rstrip() + "\n")


def _mlir_symbols(text: str, body: Body) -> Iterator[str]:
    for operation in _NEXT_OPERATION.split(text):
        if name := _mlir_symbol(operation):
            body.add(name, operation.rstrip() + "\n")
        elif operation.strip():
            yield "".join(f"  {line}\n" for line in operation.split("\n"))


def _mlir_symbol(operation: str) -> str | None:
    lines = operation.rstrip().split("\n")
    found = _MLIR_SYMBOL.match(lines[0]) or _MLIR_GENERIC_SYMBOL.search(lines[0] + lines[-1])
    return found[1].strip('"') if found else None


def _tvm(text: str, body: Body) -> Iterator[str]:
    """TVMScript; or the text format of TVM before 0.12, whose functions stand at the top."""
    for statement in _statements(text):
        first, _, inside = statement.partition("\n")
        if found := _TVM_FUNCTION.match(first):
            body.is_module = True
            body.add(found[1] or found[2], statement.rstrip() + "\n")
        elif not _TVM_PREAMBLE.match(first):
            body.output += [line for line in statement.split("\n") if line.strip() and "opt_level" not in line]
        elif first.startswith("class "):
            body.is_module = True
            yield from _tvm_members(_dedented(inside, 4), body)
        elif not first.startswith(("#", "@")):
            yield statement


def _tvm_members(text: str, body: Body) -> Iterator[str]:
    decorators = ""
    for member in _statements(text):
        if member.startswith("@"):
            decorators += member
        elif found := _TVM_FUNCTION.match(member):
            body.add(found[1] or found[2], decorators + member.rstrip() + "\n")
            decorators = ""
        elif member.strip() != "pass":
            yield member


def _statements(text: str) -> Iterator[str]:
    """Each unindented line, with the indented ones and the closing bracket that follow it."""
    at = 0
    while at < len(text):
        end = found.end() if (found := _AFTER_OPERATION.search(text, at)) else len(text)
        yield text[at:end]
        at = end


def _dedented(text: str, width: int) -> str:
    return ("\n" + text).replace("\n" + " " * width, "\n")[1:]


_READERS: dict[str, Callable[[str, Body], Iterator[str]]] = {"llvm": _llvm, "mlir": _mlir, "tvmscript": _tvm}
