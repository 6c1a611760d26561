"""The kinds of nodes that differ between versions, and how to read them.

A class here may be a union of TVM's, so it is for `isinstance` and for the rules of a traversal.
"""

import functools
from typing import Any

import tvm
import tvm.s_tir
from tvm import relax, tirx

from tracer.adapter.versions.names import Absent, node_class, optional

# Up to 0.25, TIR and Relax each have their own variables, calls and types, and a buffer is no variable.
HAS_ONE_KIND_OF_VARIABLE = optional("ir.Var") is not Absent

Expr = node_class("ir.Expr", "ir.BaseExpr|tirx.Buffer")
Var = node_class("ir.Var", "tirx.Var|relax.Var|tirx.Buffer")
Call = node_class("ir.Call", "tirx.Call|relax.Call")
GenericConst = node_class("ir.GenericConst", "relax.Constant|relax.DataTypeImm", gap="ir")
StringImm = node_class("ir.StringImm", "tirx.StringImm|relax.StringImm")
TensorLoad = node_class("ir.TensorLoad", "tirx.BufferLoad")
SBlock = node_class("s_tir.SBlock", "tirx.SBlock")
SBlockRealize = node_class("s_tir.SBlockRealize", "tirx.SBlockRealize")
BufferType = node_class("tirx.BufferType", "tirx.Buffer")
TensorType = node_class("relax.TensorStructInfo", "relax.TensorType")
ShapeType = node_class("relax.ShapeStructInfo", "relax.ShapeType")
TupleType = node_class("relax.TupleStructInfo", "ir.TupleType")
PrimType = node_class("relax.PrimStructInfo|ir.PrimType", "ir.PrimType")
PrimValue: Any = Absent if HAS_ONE_KIND_OF_VARIABLE else optional("relax.PrimValue")  # A number, in Relax.
ProducerLoad = optional("tirx.ProducerLoad")

# What the printer calls a constant that it leaves out: metadata["…"][0].
CONSTANT_KEY = "ir.GenericConst" if optional("ir.GenericConst") is not Absent else "relax.expr.Constant"

_KINDS = {
    "BufferLoad": "TensorLoad",
    "Constant": "GenericConst",
    "DataTypeImm": "GenericConst",
    "SizeVar": "Var",
    "Buffer": "Var",
    **{f"{each}StructInfo": f"{each}Type" for each in ("Tensor", "Shape", "Tuple", "Prim", "Func")},
}
_KINDS_OF_CALLS = {
    "tirx.bitwise_and": "BitwiseAnd",
    "tirx.bitwise_or": "BitwiseOr",
    "tirx.bitwise_xor": "BitwiseXor",
    "tirx.bitwise_not": "BitwiseNot",
    "tirx.shift_left": "LShift",
    "tirx.shift_right": "RShift",
}
_HAS_BITWISE_NODES = optional("tirx.LShift") is not Absent
LOADED_FIELD = "source" if optional("ir.TensorLoad") is not Absent else "buffer"
_Constant, _RelaxExpr = optional("relax.Constant"), optional("ir.RelaxExpr")


def kind_of(node: Any) -> str:
    """The name of a node's class in TVM 0.27."""
    kind = type(node).__name__
    if kind == "Call" and not _HAS_BITWISE_NODES:
        return _KINDS_OF_CALLS.get(getattr(node.op, "name", ""), kind)
    return _KINDS.get(kind, kind)


def operands(node: Any) -> list[Any]:
    """Of a unary or binary operation. Before 0.27, those on bits are calls."""
    if isinstance(node, Call):
        return list(node.args)
    return [node.a, node.b] if hasattr(node, "b") else [node.a]


def name_of(variable: Any) -> str:
    return str.__str__(variable.name_hint if isinstance(variable, _RelaxExpr) else variable.name)


def type_of(node: Any) -> Any:
    """Of an expression, a variable, a buffer or a `MatchCast`. None if it has not been inferred yet."""
    if HAS_ONE_KIND_OF_VARIABLE:
        return None if type(declared := node.ty) is tvm.ir.Type and declared.is_missing() else declared
    if isinstance(node, tirx.Buffer):
        return node
    if isinstance(node, relax.MatchCast):
        return node.struct_info
    return node.struct_info_ if isinstance(node, _RelaxExpr) else _number_type(node.dtype)


@functools.cache
def _number_type(dtype: str) -> Any:
    return tvm.ir.PrimType(dtype)


def dtype_in(declared: Any) -> str:
    """The type of a number, or of the elements of a buffer or tensor. Empty for any other type, or one left open."""
    dtype = getattr(declared, "dtype", None)
    name = str(getattr(dtype, "dtype", dtype) or "")  # From 0.26 on, that of a tensor or buffer is a type itself.
    return "" if name in ("handle", "void") else name


def dtype_of(node: Any) -> str:
    return dtype_in(type_of(node))


def is_number(node: Any) -> bool:
    """Whether it is a scalar or a vector."""
    return isinstance(declared := type_of(node), PrimType) and bool(dtype_in(declared))


def is_buffer(node: Any) -> bool:
    return isinstance(type_of(node), BufferType)


def buffer_of(node: Any) -> Any:
    """Of a load or a region."""
    return getattr(node, LOADED_FIELD)


def is_masked(access: Any) -> bool:
    """Before 0.27, a load or store may have a predicate that leaves out some of its lanes."""
    return LOADED_FIELD == "buffer" and access.predicate is not None


def data_variable(buffer: Any) -> Any:
    """On 0.25, the pointer that a buffer shares with its views. Later versions have none, and give None."""
    return None if HAS_ONE_KIND_OF_VARIABLE else buffer.data


def pointer_in(declaration: Any) -> Any:
    """The memory of which a `DeclBuffer` makes a view."""
    return declaration.data if HAS_ONE_KIND_OF_VARIABLE else declaration.buffer.data


def is_view_of(declaration: Any, buffer: Any) -> bool:
    pointer = pointer_in(declaration)
    if HAS_ONE_KIND_OF_VARIABLE:
        return isinstance(pointer, Call) and len(pointer.args) == 1 and bool(buffer.same_as(pointer.args[0]))
    return is_buffer(buffer) and bool(buffer.data.same_as(pointer))


def dtype_pointed_at(pointer: Any) -> str:
    """Of a variable. Empty if its type does not say."""
    declared = pointer.ty if HAS_ONE_KIND_OF_VARIABLE else pointer.type_annotation
    return dtype_in(getattr(declared, "element_type", None))


def has_tile_operations() -> bool:
    """Whether tilelang is loaded. It loads its TVM first, so this is no constant."""
    return tvm.get_global_func("tl.ir.GetStmtSpan", allow_missing=True) is not None


def place_of(statement: Any) -> tuple[str, int] | None:
    """The file and line in which it was written. tilelang's TVM hides a statement's span from Python."""
    read = tvm.get_global_func("tl.ir.GetStmtSpan", allow_missing=True)
    span = read(statement) if read else getattr(statement, "span", None)
    source = getattr(span, "source_name", None)
    return None if span is None or source is None else (str.__str__(source.name), int(span.line))


def parameters(function: Any) -> list[Any]:
    """A kernel's buffers stand for their handles."""
    if HAS_ONE_KIND_OF_VARIABLE or not isinstance(function, tirx.PrimFunc):
        return list(function.params)
    buffers = function.buffer_map
    return [buffers.get(each, each) for each in function.params]


def value_of(constant: Any) -> Any:
    """The tensor or the type in a `GenericConst`."""
    return constant.data if isinstance(constant, _Constant) else constant.value


def unwrapped(argument: Any) -> Any:
    """An argument of a Relax call, with a number as the TIR expression that it is from 0.26 on."""
    return argument.value if isinstance(argument, PrimValue) else argument


def type_arguments(call: Any) -> Any:
    return call.ty_args if HAS_ONE_KIND_OF_VARIABLE else call.sinfo_args


def result_type(graph: Any) -> Any:
    return graph.ret_ty if HAS_ONE_KIND_OF_VARIABLE else graph.ret_struct_info


def tensor_read(node: Any) -> tuple[Any, list[Any]] | None:
    """The tensor and the indices, if this reads an element of a tensor expression."""
    if isinstance(node, ProducerLoad):
        return node.producer, list(node.indices)
    is_read = isinstance(node, Call) and getattr(node.op, "name", "") == "te.tensor_load"
    return (node.args[0], list(node.args)[1:]) if is_read else None
