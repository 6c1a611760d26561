"""Making a function hand out the tensors that it would keep to itself."""

from typing import Any, NamedTuple

import tvm
from tvm import relax

from tracer.adapter.kernels import distinct_names
from tracer.adapter.versions import ir, making
from tracer.pipeline.signatures import Parameter, Signature, signature_of
from tracer.pipeline.sources import entry_name

_NAMES = "tracer.intermediates"


class Intermediates(NamedTuple):
    """The names of what the pass has kept, and the parameters that it has added for them."""

    names: list[str]
    parameters: list[Parameter]

    @classmethod
    def of(cls, module: Any, original: Signature) -> "Intermediates | None":
        if (names := module and module.get_attr(_NAMES)) is None:
            return None
        now = signature_of(original.name, module[original.name], "")
        added = [each._replace(is_output=True) for each in now.parameters[len(original.parameters) :]]
        return cls(list(map(str, names)), added)


def keep_intermediates() -> Any:
    """A graph then returns `(result, intermediates)`, and a kernel takes them as further parameters."""

    def transform(module: Any, _: Any) -> Any:
        name = entry_name(module)
        expose = _as_results if isinstance(module[name], relax.Function) else _as_parameters
        function, kept = expose(module[name])
        builder = relax.BlockBuilder(module)
        builder.update_func(module.get_global_var(name), function)
        return builder.get().with_attr(_NAMES, distinct_names(kept))

    return tvm.transform.module_pass(transform, opt_level=0, name="KeepIntermediates")


def _as_results(function: Any) -> tuple[Any, list[Any]]:
    blocks, kept = [], []
    for block in function.body.blocks:
        tensors = [each.var for each in block.bindings if isinstance(ir.type_of(each.var), ir.TensorType)]
        exits = {
            each: relax.Var(ir.name_of(each), ir.type_of(each))
            for each in tensors
            if isinstance(each, relax.DataflowVar)
        }
        kept += [exits.get(each, each) for each in tensors]
        blocks.append(type(block)([*block.bindings, *(relax.VarBinding(new, old) for old, new in exits.items())]))
    body = relax.SeqExpr(blocks, relax.Tuple([function.body.body, relax.Tuple(kept)]))
    body = relax.BlockBuilder().normalize(body)
    return relax.Function(function.params, body, None, function.is_pure, function.attrs), kept


def _as_parameters(function: Any) -> tuple[Any, list[Any]]:
    if not isinstance(function.body, ir.SBlockRealize):
        return function, []
    root = function.body.block
    kept = [buffer for buffer in root.alloc_buffers if buffer.scope() == "global"]
    others = [buffer for buffer in root.alloc_buffers if buffer.scope() != "global"]
    parts = root.name_hint, root.body, root.init, others, root.match_buffers, root.annotations
    body = ir.SBlockRealize([], True, ir.SBlock([], root.reads, root.writes, *parts))
    return making.kernel([*ir.parameters(function), *kept], body, function), kept
