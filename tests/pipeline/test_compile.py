import numpy as np
import onnx
import onnxruntime
import pytest
import tvm
from programs import WEIGHTS, X, layer, save_model, scale_function
from tvm import te

import tracer
from tracer import pipeline

A, B = np.arange(16, dtype="float32").reshape(4, 4), np.arange(4, dtype="float32")
MASK = np.arange(16).reshape(2, 8) % 2


def test_a_relax_module():
    routine = pipeline.compile(layer())
    np.testing.assert_array_equal(routine(X), np.maximum(X @ WEIGHTS, 0))
    np.testing.assert_array_equal(routine(x=X), routine(X))
    assert "fused_matmul_relu" in routine.code()


@pytest.mark.parametrize("wrap", [lambda function: function, lambda function: tvm.IRModule({"scale": function})])
def test_a_tir_function_makes_its_output_or_fills_one(wrap):
    routine, out = pipeline.compile(wrap(scale_function())), np.zeros_like(A)
    np.testing.assert_array_equal(routine(A.T, B), A.T * B)
    routine(A, B, out)
    np.testing.assert_array_equal(out, A * B)


def test_te_tensors_with_a_free_size_and_two_outputs():
    n = te.var("n")
    a = te.placeholder((n,), name="A")
    twice, repeated = te.compute((n,), lambda i: 2 * a[i]), te.compute((2 * n,), lambda i: a[i // 2])
    for source in ([a, twice, repeated], [twice, repeated]):
        first, second = pipeline.compile(source)(B)
        assert (first.tolist(), second.tolist()) == ((2 * B).tolist(), B.repeat(2).tolist())


@pytest.mark.parametrize("shapes", [None, {"x": (2, 4), "mask": (2, 8)}])
def test_an_onnx_model_agrees_with_onnxruntime(shapes):
    path = save_model("model.onnx", "Tanh")
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": X, "mask": MASK})
    actual = pipeline.compile(path if shapes else onnx.load(path), shapes=shapes)(mask=MASK, x=X)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: pipeline.compile(layer(), backend="lvm"), "Did you mean llvm?"),
        (lambda: pipeline.compile(3), "cannot compile a int"),
        (lambda: pipeline.compile("absent.onnx"), "cannot read the model absent.onnx"),
        (lambda: pipeline.compile(layer())(X.T), "x of main must be float32[2, 4], and is float32[4, 2]"),
        (lambda: pipeline.compile(layer())(X.astype("float64")), "and is float64[2, 4]"),
        (lambda: pipeline.compile(layer())(), "takes each of (x) once, and got 0"),
        (lambda: pipeline.compile(layer())(y=X), "no argument 'y'"),
    ],
)
def test_bad_input(attempt, words):
    with pytest.raises(tracer.TracerError) as raised:
        attempt()
    assert words in str(raised.value)
