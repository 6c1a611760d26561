"""A pass of your own in the pipeline: it turns a division by a constant into a multiplication."""

import numpy as np
import tvm_ffi
from tvm import te, tirx

import tracer
from tracer import pipeline


@tirx.transform.prim_func_pass(opt_level=0, name="MultiplyByReciprocal")
def multiply_by_reciprocal(function, module, context):
    def rewrite(quotient):
        is_constant = isinstance(quotient.b, tirx.FloatImm)
        return quotient.a * (1 / quotient.b.value) if is_constant else quotient

    return function.with_body(tvm_ffi.structural_map(function.body, [(tirx.Div, rewrite)]))


stages = pipeline.stages()
stages["schedule"].insert(0, multiply_by_reciprocal)

A = te.placeholder((4,), name="A")
with tracer.record() as run:
    quarter = pipeline.compile(te.compute((4,), lambda i: A[i] / 4, name="B"), stages=stages)
    print(quarter(np.array([4, 8, 12, 16], "float32")))

print(run.ir(after="MultiplyByReciprocal", diff=True))
