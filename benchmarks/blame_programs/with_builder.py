"""A model written with a BlockBuilder: in Relax's operators, or partly in TOPI's."""

from tvm import relax, tirx, topi

R = relax.op
OPERATORS = {
    **{name: getattr(R, name) for name in "add subtract multiply divide floor_divide matmul maximum minimum".split()},
    **{name: getattr(R, name) for name in "greater where sqrt tanh sigmoid erf".split()},
    **{name: getattr(R.nn, name) for name in "relu gelu silu softmax log_softmax".split()},
    "constant": lambda values: relax.const(values, values.dtype.name),
    "transpose": R.permute_dims,
    "leaky_relu": R.nn.leakyrelu,
    "sum": lambda x: R.sum(x, -1),
    "max": lambda x: R.max(x, -1),
    "mean": lambda x: R.mean(x, 1, True),
    "variance": lambda x: R.variance(x, 1, True),
    "swap_halves": lambda x, _: R.concat([relax.BlockBuilder.current().emit(R.split(x, 2, 1))[at] for at in (1, 0)], 1),
    "layer_norm": lambda x, scale, shift: R.nn.layer_norm(x, scale, shift, -1),
    "rms_norm": lambda x, scale: R.nn.rms_norm(x, scale, -1),
    "group_norm": lambda x, scale, shift: R.nn.group_norm(x, scale, shift, 2, 1, [2, 3]),
    "conv2d": lambda x, weight, groups: R.nn.conv2d(x, weight, padding=1, groups=groups),
    "max_pool": lambda x: R.nn.max_pool2d(x, 3, padding=1),
    "average_pool": lambda x: R.nn.avg_pool2d(x, 3, padding=1),
}
_IN_TOPI = {
    **{name: getattr(topi, name) for name in "add subtract multiply maximum tanh sigmoid transpose".split()},
    "matmul": topi.nn.matmul,
    "relu": topi.nn.relu,
    "softmax": topi.nn.softmax,
    "sum": lambda x: topi.sum(x, -1),
}


def declared_shapes(model, rows):
    """Of the parameters. `rows` stands for the first size of a dynamic input."""
    first, *others = (each.shape for each in model.values)
    return [(rows, *first[1:]) if model.is_dynamic else first, *others]


def from_builder(model, operators=OPERATORS):
    builder, shapes = relax.BlockBuilder(), declared_shapes(model, tirx.Var("n", "int64"))
    parameters = [relax.Var(f"x{at}", relax.TensorType(each, model.dtype)) for at, each in enumerate(shapes, 1)]
    with builder.function("main", parameters):
        with builder.dataflow():
            result = builder.emit_output(model.evaluate(operators, parameters, builder.emit))
        builder.emit_func_output(result)
    return builder.get()


def from_topi(model):
    def through_te(compute):
        return lambda *arguments: relax.BlockBuilder.current().call_te(compute, *arguments)

    return from_builder(model, OPERATORS | {name: through_te(each) for name, each in _IN_TOPI.items()})
