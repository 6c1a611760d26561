"""TVMScript from any version of TVM in one spelling, close to that of 0.27. The text is parsed and never run."""

import ast
import functools
import re
from collections.abc import Iterator

_DECLARATION = re.compile(
    r"\s*(# from .*|\w+ = TypeVar\(.*\)|\w+(, \w+)* = T\.int\d+\([\w=]*\)(, T\.int\d+\([\w=]*\))*)?"
)
_NUMBER = re.compile(r"T\.int\d+\(\d")
_MATCHED_PARAMETER = re.compile(r"    (\w+) = T\.match_buffer\((\w+), (.*)\)")
_WHOLE_SLICE = re.compile(r"(\s*\w+) = (\w+)\[0:T\.int64\((\d+)\)\]")
_SIZES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_BUFFER = re.compile(rf'(\w+)(?:: T\.Buffer| = T\.\w+_buffer)\({_SIZES}(, "\w+")?')
_QUOTED_SIZE = re.compile(r'(?<=[(\[ ])"([^"]+)"(?=[,)\]])')
_SHAPE = re.compile(r"((?:R\.Tensor|T\.Buffer)\(\(|R\.Shape\(\[)((?:[^()\[\]]|\([^()]*\))*.)")
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"\bout_sinfo=": "out_ty=",
        r"\bsinfo_args=": "ty_args=",
        r"\bR\.Object\b": "R.Any",
        r'dtype="void"': "dtype=None",
        rf'(T\.Buffer\({_SIZES}), "float32"': r"\1",
        r'metadata\["(?:tirx|relax\.expr)\.StringImm"\]': 'metadata["ir.StringImm"]',
        r"\bR\.prim_value\(((?:[^()]|\([^()]*\))*)\)": r"\1",
        r"\belem_offset=elem_offset\w*(?=\))": "offset_factor=1",
        # What `MakePackedAPI` writes.
        r'^(\s*assert .*?), \("\w+Error", \[.*': r"\1",
        r'T\.handle\("void", "global"\)': "T.handle",
        r'(?:T\.handle\([^()]*\)\.ty|"handle")': '"handle"',
        r"T\.Select(?=\(\w+ == 70, T\.handle_add_byte_offset)": "T.if_then_else",
    }.items()
]
_HAS_BITS_OR_LANES = re.compile(r"T\.(bitwise_|shift_|Ramp)| (<<|>>|[&|^]) |~|\[[^][]*:")
_BIT_OPERATORS: dict[str, ast.operator] = {
    "bitwise_and": ast.BitAnd(),
    "bitwise_or": ast.BitOr(),
    "bitwise_xor": ast.BitXor(),
    "shift_left": ast.LShift(),
    "shift_right": ast.RShift(),
}


def in_common_spelling(lines: list[str]) -> list[str]:
    """Without imports, blank lines, the declarations of sizes, and the messages of assertions."""
    kept = [line for line in lines if _NUMBER.search(line) or not _DECLARATION.fullmatch(line)]
    return list(map(_respelled, _with_views_declared(_with_buffers_as_parameters(kept))))


def statement_in(line: str) -> ast.stmt | None:
    """The line may open a block."""
    text = line.strip()
    try:
        return ast.parse(f"{text} ..." if text.endswith(":") else text).body[0]
    except (SyntaxError, ValueError, IndexError, RecursionError, MemoryError):
        return None


def _with_buffers_as_parameters(lines: list[str]) -> list[str]:
    """TVM 0.25 takes a handle for each buffer of a symbolic size, and matches it with the buffer in the body."""
    result: list[str] = []
    signature = None
    for line in lines:
        if line.startswith("def "):
            signature = len(result)
        elif signature is not None and (matched := _MATCHED_PARAMETER.fullmatch(line)):
            buffer, handle, rest = matched.groups()
            start, found, end = re.split(rf"(\b{handle}: T\.handle\b|$)", result[signature], maxsplit=1)
            if found:
                result[signature] = f"{start}{buffer}: T.Buffer({rest}){end}"
                continue
        result.append(line)
    return result


def _with_views_declared(lines: list[str]) -> Iterator[str]:
    """TVM 0.25 prints some views of a whole buffer as slices."""
    types: dict[str, str] = {}
    for line in lines:
        if (view := _WHOLE_SLICE.fullmatch(line)) and view[2] in types:
            line = f"{view[1]} = T.decl_buffer(({view[3]},){types[view[2]]}, data={view[2]}.data)"
        if "uffer(" in line:
            types |= {name: dtype.replace(', "float32"', "") for name, dtype in _BUFFER.findall(line)}
        yield line


@functools.lru_cache(maxsize=1 << 14)
def _respelled(line: str) -> str:
    if line.lstrip().startswith("def "):
        line = _SHAPE.sub(lambda shape: shape[1] + _QUOTED_SIZE.sub(r"\1", f" {shape[2]}")[1:], line)
    for pattern, replacement in _RESPELLINGS:
        line = pattern.sub(replacement, line)
    if _HAS_BITS_OR_LANES.search(line) and (statement := statement_in(line)):
        try:
            text = ast.unparse(_Operators().visit(statement)).partition("\n")[0]
        except RecursionError:
            return line
        return line[: len(line) - len(line.lstrip())] + text.replace("'", '"')
    return line


class _Operators(ast.NodeTransformer):
    """Before 0.27, operations on bits print as calls. From 0.27 on, the lanes of a load do."""

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        match node.slice:
            case ast.Call(ast.Attribute(_, "Ramp"), [first, ast.Constant(1), ast.Constant(int(lanes))]):
                node.slice = ast.Slice(first, _plus(first, lanes))
            case ast.Slice(ast.expr() as first, ast.BinOp(start, ast.Add(), ast.Constant(int(lanes))), None):
                node.slice = ast.Slice(first, _plus(start, lanes))
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Attribute(ast.Name("T"), "bitwise_not"), [operand]):
                return ast.UnaryOp(ast.Invert(), operand)
            case ast.Call(ast.Attribute(ast.Name("T"), name), [left, right]) if name in _BIT_OPERATORS:
                return ast.BinOp(left, _BIT_OPERATORS[name], right)
        return node


def _plus(index: ast.expr, number: int) -> ast.expr:
    match index:
        case ast.Constant(int(start)):
            return ast.Constant(start + number)
        case ast.BinOp(rest, ast.Add(), ast.Constant(int(start))):
            return ast.BinOp(rest, ast.Add(), ast.Constant(start + number))
    return ast.BinOp(index, ast.Add(), ast.Constant(number))
