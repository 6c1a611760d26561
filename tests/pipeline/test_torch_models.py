"""Programs that `torch.export` has made, as sources of the pipeline and of the commands."""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from tracer import TracerError, pipeline
from tracer.pipeline.model_inputs import model_inputs
from tracer.pipeline.sources import read_model
from tracer.settings.schema import DEFAULTS

X = torch.arange(6.0).reshape(2, 3)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 4)

    def forward(self, x):
        return self.linear(x).relu(), x.sum(1)


class Pool(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.avg_pool2d(x, 2, divisor_override=1)


class Scale(torch.nn.Module):
    def forward(self, x, factor):
        return x * factor


@pytest.fixture
def net(project):
    net = Net()
    rows = torch.export.Dim("rows", max=8)
    torch.export.save(torch.export.export(net, (X,), dynamic_shapes=[{0: rows}]), "net.pt2")
    return net


def test_a_saved_program_runs_on_its_examples(project, with_torch, net):
    done = project.tracer("run", "net.pt2")
    assert done.stdout == "output0: float32[2, 4]\noutput1: float32[2]\n" and "Warning" not in done.stderr
    x, first, _ = map(np.asarray, project.last().tensors())
    assert x.tolist() == X.tolist()
    np.testing.assert_allclose(first, net(X)[0].detach(), rtol=1e-5, atol=1e-6)


def test_blame_names_the_node_of_a_saved_program(project, with_torch):
    torch.export.save(torch.export.export(torch.nn.Sequential(Pool()), (torch.ones(1, 1, 2, 2),)), "pool.pt2")
    verdict = project.json("blame", "pool.pt2", status=1)
    assert (verdict["stage"], verdict["expected"], verdict["actual"]) == ("importer", 4.0, 1.0)
    assert [(node["module"], node["file"]) for node in verdict["nodes"]] == [("0", __file__)]
    assert "| PyTorch |" in Path(verdict["reproducer"]).with_name("README.md").read_text()


def test_a_free_size_takes_other_shapes_within_its_range(net):
    model = read_model("net.pt2")
    [x] = model_inputs(model, ["x=5,3"], [], DEFAULTS).values()
    first, _ = pipeline.compile(model, shapes={"x": x.shape})(x)
    np.testing.assert_allclose(first, net(torch.from_numpy(x))[0].detach(), rtol=1e-5, atol=1e-6)
    with pytest.raises(TracerError, match=r"sizes from 0 to 8 in axis 0 of x, so its shape cannot be \[9, 3\]"):
        model_inputs(model, ["x=9,3"], [], DEFAULTS)
    with pytest.raises(TracerError, match=r"so its shape cannot be \[2, 4\]"):
        model_inputs(model, ["x=2,4"], [], DEFAULTS)


def test_files_that_are_no_exported_program(net, capfd):
    Path("cut.pt2").write_bytes(Path("net.pt2").read_bytes()[:1000])
    torch.save(net.state_dict(), "weights.pt2")
    with zipfile.ZipFile("other.pt2", "w") as archive:
        archive.writestr("a.txt", "a")
    torch.export.save(torch.export.export(Scale(), (X, 2)), "number.pt2")
    for name, message in [
        ("cut", "is cut short"),
        ("weights", "cannot load weights.pt2"),
        ("other", "cannot load other.pt2"),
        ("number", "the input factor of number.pt2 is not a tensor"),
    ]:
        with pytest.raises(TracerError, match=message):
            read_model(f"{name}.pt2")
    assert capfd.readouterr().err == ""


def test_without_pytorch(net, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(TracerError, match="pip install torch"):
        read_model("net.pt2")


def test_the_commands_refuse_a_bad_file(project, with_torch):
    project.write("text.pt2", "no")
    assert "not an exported PyTorch program" in project.refusal("blame", "text.pt2")
    assert "torch.export.save" in project.refusal("run", "weights.pth")
