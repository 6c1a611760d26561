"""A model written with relax.frontend.nn."""

from tvm.relax.frontend import nn

from blame_programs import with_builder


def _wrapped(name, operator):
    def call(*arguments):
        return nn.wrap_nested(operator(*(getattr(each, "_expr", each) for each in arguments)), name)

    return call


def _linear(x, weight):
    """As nn.Linear has it, with a transposition that LiftTransformParams can lift."""
    return nn.matmul(x, nn.permute_dims(nn.permute_dims(weight)))


# Where nn has no operator, its users wrap Relax's.
_OPERATORS = {
    **{name: _wrapped(name, each) for name, each in with_builder.OPERATORS.items()},
    **{name: getattr(nn, name) for name in "add subtract multiply divide maximum minimum greater sqrt".split()},
    **{name: getattr(nn, name) for name in "relu gelu silu tanh sigmoid softmax".split()},
    "constant": lambda values: nn.Tensor(_expr=with_builder.OPERATORS["constant"](values)),
    "matmul": _linear,
    "transpose": nn.permute_dims,
    "sum": lambda x: nn.sum(x, -1),
    "swap_halves": lambda x, _: nn.concat(list(nn.split(x, 2, 1))[::-1], 1),
    "layer_norm": lambda x, scale, shift: nn.layer_norm(x, x.shape[-1], scale, shift),
    "rms_norm": lambda x, scale: nn.rms_norm(x, scale, -1),
    "group_norm": lambda x, scale, shift: nn.group_norm(x, 2, scale, shift),
    "conv2d": lambda x, weight, groups: nn.conv2d(x, weight, padding=1, groups=groups),
}


def from_nn(model):
    names = [f"weight{at}" for at in range(len(model.weights))]

    class Network(nn.Module):
        def __init__(self):
            for name, values in zip(names, model.values[1:], strict=True):
                setattr(self, name, nn.Parameter(values.shape, model.dtype))

        def main(self, x):
            return model.evaluate(_OPERATORS, [x, *(getattr(self, name) for name in names)])

    shape = with_builder.declared_shapes(model, "n")[0]
    return Network().export_tvm({"main": {"x": nn.spec.Tensor(shape, model.dtype)}})[0]
