"""The other examples are in the transcripts of the docs."""

import pytest
from harness import ROOT


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("matmul_stores", "10.5 [('C', (2, 3), 6.5), ('A', (2, 2), 8.0), ('B', (2, 3), 0.5)]\n"),
        ("onnx_model", "[0] [0.87]\n[1 2] [0.87 0.91]\n"),
        ("custom_pass", "+             B[v_i] = A[v_i] * T.float32(0.25)\n"),
        ("half_precision", "layer2 is the first to be off by 1%"),
    ],
)
def test_an_example(project, name, printed):
    done = project.python(ROOT / f"examples/{name}.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert printed in done.stdout


def test_a_script_is_dumped_and_imported(project):
    done = project.python(ROOT / "examples/dump_ir.py", "dump", ROOT / "examples/permuted_chain.py")
    assert done.stdout == "right\n"
    project.tracer("import", "dump")
    assert project.last().passes()[0].name == "AdjustMatmulOrder"
