import numpy as np
import onnxruntime
import pytest
from programs import X, save_model

import tracer

SHAPES = ["--shape", "x=2,4", "--shape", "mask=2,8"]


def test_a_model_runs_on_inputs_from_the_seed_or_from_files(project):
    session = onnxruntime.InferenceSession(save_model("model.onnx"))
    np.save("x.npy", np.asfortranarray(X))
    inputs = []
    for options in (SHAPES, SHAPES, [*SHAPES, "--fixed-state-for-init=1"], ["--input=x=x.npy", "--shape=mask=2x8"]):
        assert project.tracer("run", "model.onnx", *options).stdout == "y: float32[2, 8]\n"
        x, mask, y = map(np.asarray, project.last().tensors())
        assert set(mask.flat) == {0, 1}
        np.testing.assert_allclose(y, session.run(None, {"x": x, "mask": mask})[0], rtol=1e-5, atol=1e-6)
        inputs.append(x.tolist())
    assert inputs[0] == inputs[1] != inputs[2]
    assert inputs[3] == X.tolist()
    assert project.json("diff", 1, 2)["same"] is True
    assert project.json("diff", 1, 3, status=1)["value"]["buffer"] == "x"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["text.onnx"], "text.onnx is not an ONNX model"),
        (["modle.onnx"], "Did you mean model.onnx?"),
        (
            ["odd.onnx", *SHAPES],
            "does not support: Frobnicate (node last_node). Export the model with these only: ",
        ),
        (["model.onnx"], "mask is int64[batch, 8]. Fix them, for example with --shape x=1,4 --shape mask=1,8"),
        (["model.onnx", "--shape", "y=1"], "no input 'y' in model.onnx. Choose from: x, mask."),
        (["model.onnx", "--shape", "x=2,5"], "x of model.onnx is float32[batch, 4], so its shape cannot be [2, 5]"),
        (["model.onnx", "--shape", "x=two"], "sizes are whole numbers"),
        (
            ["model.onnx", "--shape", "x=2,4", "--shape", "mask=3,8"],
            "batch is 2 in the shape of x, but 3 in that of mask",
        ),
        (["model.onnx", "--input", "x=text.onnx"], "not a whole .npy file"),
    ],
    ids=str,
)
def test_a_refused_model_gets_one_line_and_leaves_no_run(project, arguments, words):
    save_model("model.onnx")
    save_model("odd.onnx", "Frobnicate", domain="custom")
    project.write("text.onnx", "this is no model")
    project.run("")
    assert words in project.refusal("run", *arguments)
    assert [run.id for run in tracer.open().runs()] == [1]
