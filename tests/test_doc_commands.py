"""The `sh` blocks of the docs, run by a shell among files of the names that they use."""

import os
import re
import sys
import tomllib
from pathlib import Path

import onnx
import pytest
from harness import ROOT, need
from manual import blocks, pages_with

import tracer

# These install, or never end.
NOT_RUN = ("make ", "pip ", "python -m venv ", "tracer watch ")
TESTED_ELSEWHERE = ("docs/commands.md", "docs/versions.md")
SCRIPT = """
    import numpy as np
    from tvm import relax
    from tracer import pipeline

    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((2, 2), "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            y = builder.emit_output(relax.op.nn.relu(relax.op.matmul(x, relax.const(np.full((2, 2), 3, "float32")))))
        builder.emit_func_output(y)
    pipeline.compile(builder.get())(np.ones((2, 2), "float32"))
"""
MODEL = '<ir_version: 8, opset_import: ["" : 17]> m (float[b, n] input_ids) => (float[b, n] y) { y = Relu(input_ids) }'
LLVM = "define i32 @main(i32 %x) {\n  %a = add i32 %x, %x\n  ret i32 %a\n}\n"


def readme(project):
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")
    project.write("dump.ll", "*** IR Dump After InstCombinePass on main ***\n" + LLVM)
    return {1: re.escape("C[2, 3]{=0.00} = 6.00")}


def diff_page(project):
    need("git")
    for _ in range(3):
        with tracer.record(db="old.db"):
            pass
    project.run(SCRIPT, "--label=baseline")
    project.tracer("run", "program.py")
    git = ["git", "-c", "user.name=tracer", "-c", "user.email=tracer@example.org"]
    project.call(*git, "init")
    for message, script in [
        ("first", SCRIPT),
        ("harmless", SCRIPT + "    # Idle"),
        ("guilty", SCRIPT.replace("3,", "4,")),
    ]:
        project.write("model.py", script)
        project.call(*git, "add", "model.py")
        project.call(*git, "commit", "-m", message)
    project.call(*git, "bisect", "start", "HEAD", "HEAD~2")
    return {0: "same", 1: r"is the first bad commit.*guilty"}


def other_tools(project):
    need("opt")
    project.write("a.ll", LLVM)
    return {0: "shl i32 %x, 1"}


def pipeline_page(project):
    need("gdb")
    project.write("script.py", SCRIPT)
    return {0: "Breakpoint 1, "}


def reports(project):
    for _ in range(7):
        with tracer.record(), tracer.scope("relu"):
            pass
    return {0: "removed from run 7: 1 scope"}


def snapshots(project):
    project.write("build_model.py", "print('built')")
    project.tracer("run", "--label=baseline", "build_model.py")
    return {0: r"debug-2-1\.db.*run 1.*built"}


# Each sets the scene for a page, and says what its blocks must print, by their number.
SCENES = {
    "README.md": readme,
    "docs/diff.md": diff_page,
    "docs/other-tools.md": other_tools,
    "docs/pipeline.md": pipeline_page,
    "docs/reports.md": reports,
    "docs/snapshots.md": snapshots,
}


@pytest.mark.parametrize("page", [page for page in pages_with("sh") if page not in TESTED_ELSEWHERE])
def test_the_commands_on_a_page_work(project, page):
    (project.folder / "examples").symlink_to(ROOT / "examples")
    expected = SCENES[page](project)
    environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for number, block in enumerate(blocks(page, "sh")):
        lines = [line for line in block.splitlines() if not line.startswith(NOT_RUN)]
        # The status 1 is how a diff says that runs differ.
        script = [f"{{ {line}\n}} || test $? = 1" if line.startswith("tracer diff") else line for line in lines]
        done = project.call("bash", "-ec", "\n".join(script), env=environment, input="")
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
        assert re.search(expected.get(number, ""), done.stdout, re.DOTALL), done.stdout


def test_the_list_to_install_by_hand_is_all_but_tvm():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["runtime"]
    names = [re.match(r"[\w-]+", each)[0] for each in required]
    assert f"pip install {' '.join(names)}\n" in blocks("docs/commands.md", "sh")[0]
