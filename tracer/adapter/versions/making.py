"""Making the nodes whose constructors differ between versions."""

from collections.abc import Sequence
from typing import Any

from tvm import relax, tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.names import Absent, function, optional

set_type = function("relax.expr._update_type", "relax.expr._update_struct_info")
_Return = optional("tirx.Return")


def kernel(parameters: Sequence[Any], body: Any, like: Any = None, attrs: Any = None) -> Any:
    """It has the result type and the span of the kernel `like`, and its attributes unless `attrs` are given."""
    rest = {} if like is None else {"ret_type": like.ret_type, "attrs": like.attrs, "span": like.span}
    return tirx.PrimFunc(list(parameters), body, **(rest if attrs is None else rest | {"attrs": attrs}))


def call_with(call: Any, arguments: Sequence[Any]) -> Any:
    """A Relax call with other arguments, and with no type yet."""
    return relax.Call(call.op, list(arguments), call.attrs, ir.type_arguments(call))


def renamed(variable: Any, name: str) -> Any:
    """A TIR variable of the same type. On 0.25, generated code names a buffer by its pointer, so a buffer stays."""
    if ir.HAS_ONE_KIND_OF_VARIABLE:
        return tirx.Var(name, variable.ty)
    return variable if ir.is_buffer(variable) else tirx.Var(name, variable.type_annotation)


def graph_number(number: Any) -> Any:
    """A TIR expression, as an argument of a Relax call."""
    return number if ir.PrimValue is Absent else ir.PrimValue(number)


def text(value: str) -> Any:
    """As a TIR expression."""
    return optional("ir.StringImm", "tirx.StringImm")(value)


def returning(value: Any) -> Any:
    return tirx.Evaluate(tirx.ret(value)) if _Return is Absent else _Return(value)
