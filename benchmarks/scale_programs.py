"""The programs that scale.py measures: `NAME SIZE [changed]`."""

import sys

import numpy as np

import tracer

name, size, is_changed = sys.argv[1], int(sys.argv[2]), len(sys.argv) > 3
rng = np.random.default_rng(0)


def layers():
    import tvm
    from tvm import relax
    from tvm.relax import op

    def dense(x, inputs, outputs):
        return op.matmul(x, relax.const(rng.standard_normal((inputs, outputs), "float32") / inputs))

    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((16, 128), "float32"))
    ones = relax.const(np.ones(128, "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            for _ in range(size):
                query, key, value = (builder.emit(dense(x, 128, 128)) for _ in range(3))
                attended = op.matmul(op.nn.softmax(op.matmul(query, op.permute_dims(key))), value)
                x = builder.emit(op.nn.layer_norm(x + dense(attended, 128, 128), ones, ones, -1))
                hidden = (op.nn.relu if is_changed else op.nn.gelu)(dense(x, 128, 512))
                x = builder.emit(op.nn.layer_norm(x + dense(hidden, 512, 128), ones, ones, -1))
            x = builder.emit_output(x)
        builder.emit_func_output(x)
    machine = relax.VirtualMachine(tvm.compile(relax.get_pipeline("zero")(builder.get()), "llvm"), tvm.cpu())
    machine["main"](tvm.runtime.tensor(rng.standard_normal((16, 128), "float32")))


def runs():
    for number in range(size):
        with tracer.record():
            for step in range(100):
                tracer.get_logger().info("step", run=number, step=step)


{"layers": layers, "runs": runs}[name]()
