from pathlib import Path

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
