"""A loop of calls whose every value is known: `main(x, w)` gives `x + w[:4]`, in two kernels."""

import functools

import numpy as np
import tvm
from programs import graph
from tvm import relax

import tracer

START = np.arange(4, dtype="float32")


@functools.cache
def executable(weights):
    with tracer.record(db="compiling.db"):
        module = graph(
            lambda x, w: relax.op.add(x, relax.op.take(w, relax.const(np.arange(4)), mode="clip")), x=(4,), w=(weights,)
        )
        return tvm.compile(module, target="llvm")


def stepper(weights=4):
    return relax.VirtualMachine(executable(weights), tvm.cpu())["main"]


def loop(calls, before=lambda number, w: None, weights=4, **settings):
    """`before` gets the number of each call, from 1, and a view of the weights. The weights start as ones."""
    step, state, w = stepper(weights), tvm.runtime.tensor(START), np.ones(weights, "float32")
    weight = tvm.runtime.tensor(w)
    with tracer.record(**{"never_capture_stdout": True} | settings) as run:
        for number in range(1, calls + 1):
            before(number, writable(weight))
            state = step(state, weight)
    return run


def writable(tensor):
    from tracer.adapter.tensors import as_array

    return as_array(tensor)


def setting(at, index, value):
    """Sets one weight before the call `at`."""

    def before(number, w):
        if number == at:
            w[index] = value

    return before


def outputs(run):
    return [each for each in run.tensors() if each.role == "output"]
