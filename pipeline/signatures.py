"""What a routine takes, and where each part of that was declared."""

from typing import Any, Literal, NamedTuple

from tvm import relax, tirx

from tracer.adapter.kernels import distinct_names, written_parameters
from tracer.adapter.versions import ir
from tracer.pipeline.nodes import operators_in
from tracer.probes.console.summary import place_of

ALIGNMENT = 64  # Of a tensor's memory, in bytes. Generated code assumes it, and faults without it.


class Parameter(NamedTuple):
    """`shape` holds TVM expressions. `variable` is a scalar's own, which other parameters' sizes may use."""

    name: str
    form: Literal["tensor", "tuple", "shape", "scalar", "object"]
    origin: str
    dtype: str = ""
    shape: list[Any] | None = None
    fields: tuple["Parameter", ...] = ()
    variable: Any = None
    is_output: bool = False
    is_strided: bool = False

    def __str__(self) -> str:
        sizes = "" if self.shape is None else f"[{', '.join(map(size_text, self.shape))}]"
        return f"{self.dtype}{sizes}"


class Signature(NamedTuple):
    """With `spares_inputs`, a call is known to write nothing but the outputs."""

    name: str
    parameters: list[Parameter]
    is_graph: bool
    spares_inputs: bool = True


def size_text(size: Any) -> str:
    return str(size.value if isinstance(size, tirx.IntImm) else size.name if isinstance(size, ir.Var) else size)


def signature_of(name: str, function: Any, default_dtype: str) -> Signature:
    variables = ir.parameters(function)
    named = list(zip(distinct_names(variables), variables, strict=True))

    def origin(parameter: Any) -> str:
        place = place_of(parameter.span) or place_of(function.span)
        return f"{name} at {place}" if place else f"the signature of {name}"

    if isinstance(function, relax.Function):
        parameters = [_of_graph(own, ir.type_of(each), origin(each), default_dtype, each) for own, each in named]
        writes_in_place = any("inplace" in each for each in operators_in(function.body))
        return Signature(name, parameters, True, function.is_pure and not writes_in_place)
    known = written_parameters(function)
    # Where the IR hides what is written, TVM's habit decides: the output comes last.
    written = known or [each is named[-1][1] for _, each in named]
    parameters = [
        _of_kernel(own, each, origin(each), is_written) for (own, each), is_written in zip(named, written, strict=True)
    ]
    return Signature(name, parameters, False, known is not None)


def _of_graph(name: str, kind: Any, origin: str, default_dtype: str, variable: Any = None) -> Parameter:
    if isinstance(kind, ir.TensorType):
        sizes = getattr(kind.shape, "values", None)
        if sizes is None and kind.ndim >= 0:
            sizes = [tirx.Var("?", "int64") for _ in range(kind.ndim)]
        return Parameter(name, "tensor", origin, str(kind.dtype or "") or default_dtype, _listed(sizes))
    if isinstance(kind, ir.TupleType):
        fields = (_of_graph(f"{name}.{at}", each, origin, default_dtype) for at, each in enumerate(kind.fields))
        return Parameter(name, "tuple", origin, fields=tuple(fields))
    if isinstance(kind, ir.ShapeType):
        return Parameter(name, "shape", origin, "a shape ", _listed(kind.values))
    if isinstance(kind, ir.PrimType) and ir.dtype_in(kind):
        return Parameter(name, "scalar", origin, ir.dtype_in(kind), variable=getattr(kind, "value", variable))
    return Parameter(name, "object", origin)


def _of_kernel(name: str, variable: Any, origin: str, is_written: bool) -> Parameter:
    if ir.is_buffer(variable):
        tensor = Parameter(name, "tensor", origin, str(variable.dtype), list(variable.shape))
        return tensor._replace(is_output=is_written, is_strided=bool(len(variable.strides)))
    return _of_graph(name, ir.type_of(variable), origin, "", variable)


def _listed(sizes: Any) -> list[Any] | None:
    return None if sizes is None else list(sizes)
