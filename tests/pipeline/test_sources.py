from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tvm
from harness import refusal
from programs import WEIGHTS, X, graph, layer, normal, save_model
from tvm import relax
from tvm_versions import HAS_SOURCE_LINES

from tracer import pipeline

KERNELS = """
    @I.ir_module
    class Module:
        @T.prim_func(s_tir=True)
        def scale(factor: T.float32, A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
            for i in range(4):
                B[i] = A[i] * 2 * factor
"""


@pytest.mark.parametrize("backend", ["llvm", "sync_cc", "interpret"])
def test_a_tvmscript_file_of_kernels(project, backend):
    routine = pipeline.compile(project.write("kernels.py", KERNELS), backend=backend)
    np.testing.assert_array_equal(routine(np.float32(3), A=X[0]), X[0] * 6)
    assert refusal(routine, 3, X).endswith("scale at kernels.py:4." if HAS_SOURCE_LINES else "signature of scale.")
    assert "factor of scale must be one number" in refusal(routine, "3", X[0])


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_what_tvm_prints_compiles(start, line_end):
    text = graph(lambda a, b: relax.Tuple([a + b, a * b]), a=(3,), b=(3,)).script()
    Path("printed.py").write_bytes((start + text.replace("\n", line_end)).encode())
    total, product = pipeline.compile("printed.py")(b=[1, 2, 3], a=[4, 5, 6])
    assert (total.tolist(), product.tolist()) == ([5, 7, 9], [4, 10, 18])


def test_what_tvm_prints_of_a_symbolic_size_compiles():
    Path("printed.py").write_text(graph(lambda a: a + a, a=(tvm.tirx.Var("n", "int64"), 4)).script())
    np.testing.assert_array_equal(pipeline.compile("printed.py")(X), X + X)


def test_a_number_that_its_type_cannot_hold_is_refused(project):
    routine = pipeline.compile(project.write("kernels.py", KERNELS.replace("T.float32,", "T.int32,")))
    np.testing.assert_array_equal(routine(-3, X[0]), X[0] * -6)
    assert "factor of scale must be a number that int32 holds, and is 4294967296" in refusal(routine, 2**32, X[0])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = 1", "defines no module"),
        ("x = 1\ndef (", "bad.py:2"),
        ("\n\nT.absent", "bad.py:3"),
        ("@T.prim_func\ndef f():\n    T.evaluate(0)\n    T.evaluate(absent)", "bad.py:4: Undefined variable: absent"),
        (layer().script(), "show_meta=True"),
        (None, "No such file"),
    ],
)
def test_a_bad_tvmscript_file(project, text, words):
    if text:
        Path("bad.py").write_text(text)
    assert words in refusal(pipeline.compile, "bad.py")


@pytest.mark.parametrize("backend", ["llvm", "multicore_cc", "interpret"])
def test_an_onnx_model_with_external_weights_and_a_free_size(backend):
    Path("models").mkdir()
    model = onnx.load(save_model("plain.onnx"))
    onnx.save(model, "models/split.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    routine = pipeline.compile("models/split.onnx", backend=backend)
    for batch in (1, 5):
        inputs = {"x": normal(batch, 4), "mask": np.ones((batch, 8), "int64")}
        expected = onnxruntime.InferenceSession("plain.onnx").run(None, inputs)[0]
        np.testing.assert_allclose(routine(**inputs), expected, atol=1e-5)
    assert "batch of main is 2 in axis 0 of mask, and must be 5" in refusal(routine, inputs["x"], inputs["mask"][:2])
    assert "the input x of models/split.onnx" in refusal(routine, normal(5, 3), inputs["mask"])


def sum_model(sizes):
    a, b, total = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sizes) for name in ("a", "self", "c")
    )
    node = onnx.helper.make_node("Add", ["a", "self"], ["c"])
    return onnx.helper.make_model(onnx.helper.make_graph([node], "sum", [a, b], [total]))


@pytest.mark.parametrize("free", [None, -1])
def test_sizes_without_a_name_are_free(free):
    routine = pipeline.compile(sum_model([free, free]))
    np.testing.assert_array_equal(routine(X, self=X), X + X)
    assert "is 1 in axis 0 of self, and must be 2" in refusal(routine, X, X[:1])


@pytest.mark.parametrize("shapes", [[(2, 4)], *({"a": each} for each in [4, "24", (None, 4), (-1, 4), (2.0, 4)])])
def test_bad_shapes(shapes):
    assert "such as" in refusal(pipeline.compile, sum_model(["m", "n"]), shapes=shapes)


def test_a_model_that_does_not_give_its_ranks():
    assert "how many axes its input a has" in refusal(pipeline.compile, sum_model(None))
    np.testing.assert_array_equal(
        pipeline.compile(sum_model(None), shapes={"a": X.shape, "self": X.shape})(X, X), X + X
    )


@pytest.mark.parametrize("backend", ["llvm", "interpret"])
def test_tuples_shapes_and_a_graph_with_no_kernel(backend):
    module = tvm.script.from_source("""
@R.function
def main(pair: R.Tuple(R.Tensor((2, 4), "float32"), R.Tensor((4, 8), "float32")), size: R.Shape([2])):
    return pair[1], (pair[0],)
""")
    second, (first,) = pipeline.compile(module, backend=backend)((X, WEIGHTS), (2,))
    assert (first.tolist(), second.tolist()) == (X.tolist(), WEIGHTS.tolist())


def test_the_source_is_left_as_it_was():
    module = layer()
    before = module.script()
    pipeline.compile(module, allow_tf32=True, enable_device_only=False)
    assert module.script() == before
