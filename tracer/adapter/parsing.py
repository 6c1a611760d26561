"""Parsing the text of one function, with the constants and the other functions that it refers to."""

import ast
import re
import types
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm.script.ir_builder import IRBuilder
from tvm.script.parser.core.entry import _default_globals

from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import SKIP, find_all, walk
from tracer.store.format.scripts import parsable

METADATA = re.compile(r'metadata\["([\w.]+)"\]\[(\d+)\]')
Metadata = Mapping[str, Sequence[Any]]

_MODULE = "module_"
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*(?![\w=])")
_VIEW = re.compile(r"(\w+) = T\.decl_buffer\(.*\bdata=(\w+)[,)]")
_DIAGNOSTIC = re.compile(r"error: (.*?)\n --> .*?:(\d+):", re.DOTALL)


class ParseError(Exception):
    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(" ".join(reason.split())[:300].rstrip("."))
        self.line = line


class FunctionText(NamedTuple):
    """`source` has the function on the lines that it has in its file, and `body` has nothing else."""

    source: str
    body: str

    @property
    def is_kernel(self) -> bool:
        return self.body.startswith("@T.")

    @property
    def is_tvmscript(self) -> bool:
        return self.body.startswith("@")

    def statements(self, functions: Collection[str]) -> str:
        """The same for two texts that differ only in layout and comments."""
        return ast.dump(ast.parse(parsable(self.body, functions, _MODULE)))


def functions_in(text: str) -> dict[str, FunctionText]:
    """Those at the top of a file, or in a class there. The kernels come first, since the graphs need their types."""
    try:
        tree = ast.parse(text)
    except SyntaxError as error:
        raise ParseError(error.msg, error.lineno) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise ParseError(str(error) or "it is nested too deeply") from None
    lines, found = text.split("\n"), {}
    sizes = [each for each in tree.body if isinstance(each, ast.Assign)]
    for outer in tree.body:
        for node in outer.body if isinstance(outer, ast.ClassDef) else [outer]:
            if isinstance(node, ast.FunctionDef):
                if node.name in found:
                    raise ParseError(f"{node.name} is defined twice", node.lineno)
                first = min([node.lineno, *(each.lineno for each in node.decorator_list)]) - 1
                # Not `textwrap.dedent`, since a comment may begin further left.
                body = re.sub(rf"(?m)^[ \t]{{,{node.col_offset}}}", "", "\n".join(lines[first : node.end_lineno]))
                body = _without_class(body, outer.name) if isinstance(outer, ast.ClassDef) else body
                before = [""] * first
                for each in (each for each in sizes if each.lineno <= first):
                    before[each.lineno - 1] = ast.unparse(each)
                found[node.name] = FunctionText("\n".join([*before, body, ""]), body)
    return dict(sorted(found.items(), key=lambda pair: not pair[1].is_kernel))


def parse(text: FunctionText, functions: Mapping[str, Any], metadata: Metadata) -> Any:
    """`functions` has the global variable for each name."""
    source = text.source.removesuffix(f"{text.body}\n") + parsable(text.body, functions, _MODULE) + "\n"
    names = _default_globals() | {_MODULE: types.SimpleNamespace(**functions), "metadata": metadata}
    try:
        function = tvm.script.from_source(source, names, check_well_formed=False)
    except Exception as error:
        found = _DIAGNOSTIC.search(str(error))
        raise (ParseError(found[1], int(found[2])) if found else ParseError(str(error))) from None
    if not ir.HAS_ONE_KIND_OF_VARIABLE and text.is_kernel:
        _restore_pointer_names(function, text.body)
    return function


def _restore_pointer_names(kernel: Any, body: str) -> None:
    """The parser names a pointer after each buffer that views it. tilelang passes a kernel's arguments by name."""
    pointers = dict(_VIEW.findall(body))
    for buffer in (each.buffer for each in find_all(kernel.body, tvm.tirx.DeclBuffer)):
        if buffer.name in pointers:
            IRBuilder.name(pointers[buffer.name], buffer.data)


def obstacle(name: str, printed: str, functions: Mapping[str, Any], metadata: Metadata) -> ParseError | None:
    """Why TVM cannot read back what it has printed of a function, if it cannot."""
    try:
        again = str(parse(functions_in(printed)[name], functions, metadata).script(name=name))
    except ParseError as error:
        return error
    except KeyError:
        return ParseError("it is no function of TIR or Relax")
    return None if _essence(again) == _essence(printed) else ParseError("it reads the text as another function")


def _essence(text: str) -> list[str]:
    """The parser gives variables other names, and the bounds of regions other types."""
    lines = (line.strip() for line in parsable(text, (), "").split("\n"))
    return [_NAME.sub("", line) for line in lines if line and not line.startswith(("#", "T.reads(", "T.writes("))]


def metadata_of(function: Any, text: str) -> Metadata:
    """What the function's text shows only as `metadata[…]`. TVM numbers those objects as it meets them."""
    found: dict[str, dict[int, Any]] = {key: {} for key, _ in METADATA.findall(text)}

    def visit(node: Any) -> Any:
        key = "ffi.Tensor" if isinstance(node, tvm_ffi.Tensor) else type(node).__tvm_ffi_type_info__.type_key
        if key in found and _is_left_out(node):
            found[key].setdefault(node.__chandle__(), node)
        return SKIP if isinstance(node, ir.GenericConst) else None

    def visit_message(assertion: Any) -> None:  # TVM's own walk leaves it out.
        for part in assertion.message_parts:
            visit(part)

    if found:
        kinds = (ir.GenericConst, ir.StringImm, tvm.runtime.Tensor)
        walk(function, [(kinds, visit), (tvm.tirx.AssertStmt, visit_message)], parents_first=True)
    return {key: list(nodes.values()) for key, nodes in found.items()}


def _is_left_out(node: Any) -> bool:
    if isinstance(node, ir.StringImm):
        return "\n" in node.value
    return isinstance(node, tvm_ffi.Tensor) or METADATA.search(str(node.script())) is not None


def _without_class(body: str, name: str) -> str:
    """The lines stay where they are."""
    for alias in re.findall(rf"^ +(\w+) = {name}$", body, re.MULTILINE):
        body = re.sub(rf"^ +{alias} = {name}$", "", body, flags=re.MULTILINE)
        body = re.sub(rf"(?<![\w.]){alias}\.", f"{_MODULE}.", body)
    return re.sub(rf"(?<![\w.\"]){name}\.", f"{_MODULE}.", body)
