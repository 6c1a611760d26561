"""Three layers in float32 and in float16, and the first one that leaves the tolerance."""

import numpy as np
from tvm import relax

import tracer
from tracer import pipeline

random = np.random.default_rng(0)
builder = relax.BlockBuilder()
x = relax.Var("x", relax.TensorType((4, 32), "float32"))
with builder.function("main", [x]):
    with builder.dataflow():
        y = x
        # The second layer's weights are too small for float16 to hold well.
        for name, scale in [("layer1", 1), ("layer2", 1e-7), ("layer3", 1e3)]:
            weights = relax.const(random.uniform(0, scale, (32, 32)), "float32")
            y = builder.emit(relax.op.matmul(y, weights), name)
        y = builder.emit_output(y)
    builder.emit_func_output(y)

inputs = random.uniform(0, 1, (4, 32)).astype("float32")
runs = []
for precision in ("single", "half"):
    with tracer.record(label=precision, log_level=2, default_prec=precision) as run:
        pipeline.compile(builder.get())(inputs)
    runs.append(run)

value = tracer.diff(*runs, diff_rtol=0.01).value
print(f"{value.graph_value} is the first to be off by 1%: {value.a:.4g} in float32, {value.b:.4g} in float16")
