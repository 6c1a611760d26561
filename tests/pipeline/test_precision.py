import numpy as np
import pytest
from harness import texts
from programs import graph, layer, normal, product
from tvm import relax, te, tirx

import tracer
from tracer import pipeline


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("single", "float32"), ("half", "float16"), ("bfloat16", "bfloat16"), ("double", "float64")],
)
def test_a_tensor_without_a_type_gets_the_default(precision, dtype):
    routine = pipeline.compile(graph(lambda x: x + x, x=((3,), None)), default_prec=precision)
    result = routine([1, 2, 3])
    assert (result.dtype.name, result.tolist()) == (dtype, [2, 4, 6])


def test_half_runs_a_float32_graph_in_mixed_precision():
    x, weights = normal(2, 4), normal(4, 8)
    result = pipeline.compile(layer(weights), default_prec="half")(x)
    rounded_x, rounded_weights = (each.astype("float16").astype("float32") for each in (x, weights))
    assert result.dtype == "float32"
    np.testing.assert_array_equal(result, np.maximum(rounded_x @ rounded_weights, 0).astype("float16"))


def as_tf32(array):
    """Eleven significant bits, with ties away from zero."""
    fraction, exponent = np.frexp(array.astype("float64"))
    return np.ldexp(np.trunc(fraction * 2**11 + np.sign(fraction) / 2) / 2**11, exponent).astype("float32")


@pytest.mark.parametrize("backend", ["llvm", "sync_cc", "interpret"])
@pytest.mark.parametrize("source", [product(6, 3, 1), graph(relax.op.matmul, a=(6, 1), b=(1, 3))])
def test_tf32(backend, source):
    a, b = np.array([[1 + 2**-11], [-1 - 2**-11], [1 + 2**-12], [np.pi], [np.inf], [np.nan]], "float32"), normal(1, 3)
    with tracer.record() as run:
        result = pipeline.compile(source, backend=backend, allow_tf32=True)(a, b)
    np.testing.assert_array_equal(result, as_tf32(a) * as_tf32(b))
    assert "main" in next(each.changed for each in run.passes() if each.name == "RoundToTF32")


HALVES = te.placeholder((4,), "float16", "A")


@pytest.mark.parametrize(
    ("source", "settings", "words"),
    [
        (
            graph(lambda x: x * relax.const(20000, "float16"), x=((4,), "float16")),
            {},
            "uses 20000 as a float16 constant",
        ),
        (graph(lambda x: x * relax.const(-200, "float16"), x=((4,), "float16")), {}, None),
        (
            graph(lambda x: x * relax.const(-200, "float16"), x=((4,), "float16")),
            {"check_half_prec_constants_cutoff": 100},
            "uses -200",
        ),
        (layer(np.full((4, 8), 1e5, "float32")), {"default_prec": "half"}, "uses 100000"),
        (layer(np.full((4, 8), 1e5, "float32")), {}, None),
        (te.compute((4,), lambda i: HALVES[i] + tirx.const(30000, "float16"), name="B"), {}, "constant, in B"),
        (te.compute((), lambda: te.max(HALVES[k := te.reduce_axis((0, 4))], k)), {}, None),
    ],
)
def test_large_half_constants(source, settings, words, capfd):
    with tracer.record() as run:
        pipeline.lower(source, stop_after="legalize", **settings)
    notes, printed = texts(run, "note"), capfd.readouterr().err
    assert (words in notes[0] and words in printed) if words else (notes, printed) == ([], "")
