from pathlib import Path

import pytest

MODEL = """
import onnx.parser
from tvm.relax.frontend.onnx import from_onnx, onnx_frontend

def model_of(text):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')
    for node in model.graph.node:
        node.name = f"makes_{node.output[0]}"
    return model

x = np.float32([[1, 2], [3, 5]])
model = model_of("(float[2, 2] x) => (float[2, 2] y) { a = Neg(x) b = Sub(a, x) y = Relu(b) }")
"""
CONVERT = (
    "\nonnx_frontend.Sub._impl_v1 = onnx_frontend.Sub._impl_v7 = classmethod(lambda cls, builder, inputs, *_: {})\n"
)


def test_a_right_import(blame):
    verdict = blame(MODEL, "call(from_onnx(model), x)")
    assert (verdict["outcome"], verdict["details"], verdict["not_evaluated"]) == ("nothing_wrong", [], [])


def test_the_first_node_that_is_wrong(blame):
    verdict = blame(MODEL, CONVERT.format("inputs[1] - inputs[0]"), "call(from_onnx(model), x)")
    assert (verdict["stage"], verdict["culprit"], verdict["pass"]) == ("importer", "makes_b", None)
    assert (verdict["output"], verdict["index"], verdict["expected"], verdict["actual"]) == ("y", [0, 0], 0.0, 2.0)
    assert verdict["reproducer"] is None, "the fault is this script's, and a stock importer has none"


def test_the_reproducer_has_only_that_node(blame):
    verdict = blame(MODEL, """
    text = "(float[1, 1, 3, 3] x) => (float[1, 1, 4, 4] y) <float[4] s = {1, 1, 1.6, 1.6}>"
    model = model_of(text + '{ a = Neg(x) b = Resize<mode="linear">(a, , s) y = Abs(b) }')
    call(from_onnx(model), normal(1, 1, 3, 3))
    """)  # fmt: skip
    assert verdict["culprit"] == "makes_b"
    assert verdict["not_evaluated"] == []
    script = Path(verdict["reproducer"]).read_text()
    assert script.count("make_node(") == script.count('make_node("Resize"') == 1


def test_references_that_disagree(blame):
    """NumPy takes NaN for the greatest number, and onnxruntime passes over it."""
    verdict = blame(MODEL, """
    model = model_of("(float[3] x) => (int64[1] y) { y = ArgMax(x) }")
    call(from_onnx(model), np.float32([1, np.nan, 2]))
    """)  # fmt: skip
    assert (verdict["outcome"], verdict["stage"]) == ("unknown", None)
    assert verdict["details"][0].startswith("onnxruntime and ONNX's reference evaluator disagree")


def test_an_import_that_raises(blame):
    verdict = blame(MODEL, CONVERT.format("1 / 0"), "from_onnx(model)")
    assert (verdict["failure"], verdict["stage"], verdict["culprit"]) == ("exception", "importer", "makes_b")
    assert verdict["error"].startswith("ZeroDivisionError")


def test_an_importer_without_a_reference_is_not_judged(blame):
    """TensorFlow is not installed, so a graph stands in for what its importer would make."""
    verdict = blame("""
    from tracer.adapter import importers

    x = normal(3)
    module = importers._import("from_tflite", lambda _: graph(lambda emit, x: relax.op.abs(x), x), object())
    call(module, x)
    """)  # fmt: skip
    assert verdict["outcome"] == "unknown"
    assert verdict["not_evaluated"] == ["the TFLite importer, since blame has no reference for its models"]


def test_a_sequence_is_right(blame):
    verdict = blame(MODEL, """
    text = "(float[2, 2] x) => (seq(float[2, 2]) y) { a = Relu(x) b = Neg(x) y = SequenceConstruct(a, b) }"
    call(from_onnx(model_of(text)), x)
    """)  # fmt: skip
    assert verdict["outcome"] == "nothing_wrong"


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax", "Hardmax"])
def test_an_old_softmax_takes_all_later_axes_as_one(blame, operator):
    verdict = blame(MODEL, f"""
    model = model_of("(float[1, 2, 3] x) => (float[1, 2, 3] y) {{ y = {operator}<axis=1>(x) }}")
    model.opset_import[0].version, model.ir_version = 11, onnx.IR_VERSION
    call(from_onnx(model), normal(1, 2, 3))
    """)  # fmt: skip
    assert verdict["outcome"] == "nothing_wrong"


def test_references_that_disagree_elsewhere_still_name_a_wrong_node(blame):
    verdict = blame(MODEL, CONVERT.format("inputs[1] - inputs[0]"), """
    text = "(float[3] x, float[3] z) => (int64[1] at, float[3] y) { at = ArgMax(x) a = Neg(z) y = Sub(a, z) }"
    call(from_onnx(model_of(text)), np.float32([1, np.nan, 2]), normal(3))
    """)  # fmt: skip
    assert (verdict["stage"], verdict["culprit"]) == ("importer", "makes_y")


def test_one_output_of_several_has_the_wrong_shape(blame):
    verdict = blame(MODEL, """
    text = "(float[2, 2] x, float[2] g) => (float[2, 2] y, float[2, 1] mean) { y, mean = LayerNormalization(x, g) }"
    call(from_onnx(model_of(text)), x, normal(2))
    """)  # fmt: skip
    assert [node["op"] for node in verdict["nodes"]] == ["LayerNormalization"]
    assert "its output mean has the shape [], not [2, 1]" in verdict["details"][1]


@pytest.mark.parametrize(("sizes", "culprit"), [([2, 3, 4], None), ([2, 1, 4], "makes_y")])
def test_a_shape_that_depends_on_values(blame, sizes, culprit):
    verdict = blame(MODEL, f"""
    model = model_of("(float[3, 1] x, int64[3] to) => (float[2, 3, 4] y) {{ y = Expand(x, to) }}")
    call(relax.transform.DecomposeOpsForInference()(from_onnx(model)), normal(3, 1), np.array({sizes}))
    """)  # fmt: skip
    assert (verdict["outcome"], verdict["culprit"]) == ("culprit" if culprit else "nothing_wrong", culprit)


def test_a_model_without_kernels(blame):
    verdict = blame(MODEL, """
    from tracer import pipeline
    pipeline.compile(model_of("(float[2, 2] x) => (int64 y) { y = Size(x) }"))(x)
    """)  # fmt: skip
    assert verdict["outcome"] == "nothing_wrong"


def test_an_invalid_model_is_not_the_importers_fault(blame):
    verdict = blame(MODEL, 'from_onnx(model_of("(float[2, 3] x) => (float[2, 3] y) { y = MatMul(x, x) }"))')
    assert (verdict["outcome"], verdict["stage"]) == ("unknown", None)
    assert verdict["details"][0].startswith("ONNX's own check refuses the model")


def test_a_right_result_that_tvm_does_not_define_accuses_nobody(blame):
    verdict = blame(MODEL, """
    call(from_onnx(model_of("(int32[2] x) => (int32[2] y) { a = Mul(x, x) y = Neg(a) }")), np.int32([3, 2**17 + 1]))
    """)  # fmt: skip
    assert (verdict["outcome"], [node["name"] for node in verdict["nodes"]]) == ("unknown", ["makes_a"])


@pytest.mark.parametrize(
    "text",
    [
        "(float[1, 1, 4] x) => (int64[1, 1, 3] at) { a = Neg(x) y, at = MaxPool<kernel_shape=[2]>(a) }",
        "(float[n, 2] x) => (int64[2] z) { a = Shape(x) y = Abs(a) z = Neg(y) }",
    ],
)
def test_an_import_that_raises_between_two_converters(blame, text):
    verdict = blame(MODEL, f"from_onnx(model_of({text!r}))")
    assert (verdict["stage"], verdict["culprit"]) == ("importer", "makes_y")


def test_the_evaluator_is_no_reference_for_an_old_broadcast(blame):
    """Both it and TVM pass over `axis`, so they agree on a wrong result."""
    verdict = blame(MODEL, """
    model = model_of("(float[2, 2] x, float[2] b) => (float[2, 2] y) { y = Add<broadcast=1, axis=0>(x, b) }")
    model.opset_import[0].version = 6
    call(from_onnx(model), x, normal(2))
    """)  # fmt: skip
    assert verdict["outcome"] == "unknown" and "broadcasts only as later opsets do" in verdict["not_evaluated"][0]


def test_an_import_that_raises_inside_a_branch(blame):
    verdict = blame(MODEL, CONVERT.format("1 / 0"), """
    branches = "then_branch = a () => (float[2] p) { p = Sub(x, x) }, else_branch = b () => (float[2] q) { q = Neg(x) }"
    from_onnx(model_of(f"(bool c, float[2] x) => (float[2] y) {{ y = If<{branches}>(c) }}"))
    """)  # fmt: skip
    assert (verdict["culprit"], verdict["details"][0]) == ("makes_y", "it was converting p, in a branch of that node")


def test_an_import_that_raises_on_a_model_whose_input_is_a_sequence(blame):
    verdict = blame(MODEL, CONVERT.format("1 / 0"), """
    from_onnx(model_of("(seq(float[2]) s, float[2] x) => (float[2] y) { y = Sub(x, x) }"))
    """)  # fmt: skip
    assert (verdict["failure"], verdict["stage"]) == ("exception", "importer")
