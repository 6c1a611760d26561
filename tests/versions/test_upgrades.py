"""Two real versions of TVM. `make versions` builds the older ones."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from harness import ROOT
from manual import blocks

MENDED = Path(__file__).with_name("mended")
FAULTS = [
    ("identity_permute", "0.25", "AdjustMatmulOrder", "AdjustMatmulOrder"),
    ("identity_permute", "0.26", "AdjustMatmulOrder", "AdjustMatmulOrder"),
    ("matmul_chain_type", "0.26", "AdjustMatmulOrder", "AdjustMatmulOrder"),
    ("adaptive_pool", "0.26", "LegalizeOps", "LegalizeOps"),
    ("reshaped_storage", "0.25", "StaticPlanBlockMemory", "StaticPlanBlockMemory"),
    ("reshaped_storage", "0.26", "StaticPlanBlockMemory", "StaticPlanBlockMemory"),
    ("remainder_bound", "0.25", "tirx.StmtSimplify", "tirx.StmtSimplify"),
    ("bucketize", "0.25", "DispatchSortScan", "DispatchSortScan"),
    ("empty_product", "0.25", "LegalizeOps", "s_tir.LowerInitBlock"),
]
CORRECT = """
    import numpy as np
    import tvm
    from tvm import relax
    from tvm.script import relax as R

    @R.function
    def main(x: R.Tensor((2, 4), "int32"), w: R.Tensor((4, 4), "int32")):
        y = R.left_shift(R.matmul(x, w), R.const(np.arange(4, dtype="int32")))
        return R.clip(R.bitwise_xor(y, x), 0, 900)

    machine = relax.VirtualMachine(tvm.compile(tvm.IRModule({"main": main}), "llvm"), tvm.cpu())
    x, w = np.arange(8, dtype="int32").reshape(2, 4), np.arange(16, dtype="int32").reshape(4, 4)
    print(machine["main"](tvm.runtime.tensor(x), tvm.runtime.tensor(w)).numpy())
"""


def environment(version):
    if not (folder := ROOT / f"build/tvm-{version}").exists():
        pytest.skip("make versions builds the older TVMs")
    return folder


@pytest.mark.parametrize(("name", "version", "by_diff", "by_blame"), FAULTS)
def test_diff_and_blame_name_the_pass_that_was_mended(project, name, version, by_diff, by_blame):
    program = MENDED / f"{name}.py"
    blamed = project.tracer("blame", "--json", "--python", environment(version), program, status=1)
    assert json.loads(blamed.stdout)["pass"] == by_blame
    project.tracer("run", program)
    assert project.json("diff", status=1)["ir"]["pass"] == by_diff
    suggested = next(line for line in project.tracer("diff", status=1).stdout.splitlines() if line.startswith("next"))
    shown = project.python("-m", "tracer", *suggested.split()[2:])
    assert shown.returncode in (0, 1) and shown.stdout and "only carries" not in shown.stdout


def test_a_correct_program_is_the_same_on_0_26(project):
    project.run(CORRECT, "--python", environment("0.26"), "--log-level=2")
    project.tracer("run", "--log-level=2", "program.py")
    result = project.json("diff")
    assert result["same"] and result["values_agree"] and result["compared"]["pass"] > 70


def test_the_values_of_a_correct_program_come_before_the_differences_of_0_25(project):
    project.run(CORRECT, "--python", environment("0.25"))
    project.tracer("run", "program.py")
    printed = project.tracer("diff", status=1).stdout
    assert printed.startswith("run 2 gives the same values as run 1")
    assert re.search(r"values +agree.*\nIR +first differs after tirx.MakePackedAPI", printed)
    project.tracer("diff", "--only", "values")
    project.tracer("diff", "--pass", "s_tir.StmtSimplify")


def test_the_example_in_the_docs(project):
    (project.folder / "old").symlink_to(environment("0.25"))
    (project.folder / "examples").symlink_to(ROOT / "examples")
    _, *commands = blocks("docs/versions.md", "sh")[0].splitlines()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = project.call("bash", "-c", "\n".join(commands), env={"PATH": path})
    shown = re.search(r"run 2 differs.*?in main", (ROOT / "docs/versions.md").read_text(), re.DOTALL)[0]
    assert done.stdout.startswith(f"wrong\nright\n{shown}")
