"""Editing a kernel's IR and its generated source."""

import pytest
from harness import ROOT, need

PROGRAM = f"""
    import sys, tilelang, torch
    sys.path.append({str(ROOT / "tests")!r})
    from tile_kernels import compiled, gemm, scaling

    if "cuda" in sys.argv:
        with tilelang.tvm.target.Target(dict(kind="cuda", arch="sm_80")) as target:
            print("// edited" in tilelang.lower(gemm, target=target).kernel_source)
    else:
        print(compiled(scaling(2.0))(torch.arange(3.0)).tolist())
"""


def last_line(done):
    return done.stdout.splitlines()[-1]


@pytest.mark.parametrize(
    ("place", "command", "old", "new"),
    [
        ("code", ["code"], "2.000000e+00f", "5.0f"),
        ("LowerTileOp", ["ir", "--after", "LowerTileOp"], "T.float32(2.0)", "T.float32(5.0)"),
        ("SplitHostDevice", ["ir", "--after", "SplitHostDevice"], "T.float32(2.0)", "T.float32(5.0)"),
    ],
)
def test_an_edit_changes_the_result_and_stays_out_of_the_cache(project, place, command, old, new):
    project.run(PROGRAM)
    text = project.tracer(*command).stdout
    assert old in text
    project.write("edit.txt", text.replace(old, new))
    assert last_line(project.tracer("run", "--replace", f"{place}=edit.txt", "program.py")) == "[0.0, 5.0, 10.0]"
    assert last_line(project.python("program.py")) == "[0.0, 2.0, 4.0]"


def test_edit_checks_the_stage_with_tilelangs_own_parser(project):
    project.run(PROGRAM)
    done = project.tracer("edit", "--after", "LowerTileOp", env={"VISUAL": "sed -i s/2.0/5.0/"}, status=1)
    assert "could not check" not in done.stderr and "[0.0, 5.0, 10.0]" in done.stdout


def test_cuda_is_checked_and_replaced(project):
    need("nvcc")
    project.write("program.py", PROGRAM)
    project.tracer("run", "program.py", "cuda")
    text = project.tracer("code").stdout
    line = 1 + text[: text.index("__syncthreads();")].count("\n")
    command = "run", "--replace", "code=edit.cu", "program.py", "cuda"
    (project.folder / "edit.cu").write_text(text.replace("__syncthreads();", "__syncthreads(); // edited", 1))
    assert last_line(project.tracer(*command)) == "True"
    (project.folder / "edit.cu").write_text(text.replace("__syncthreads();", "synchronise();", 1))
    assert f"edit.cu:{line}: " in project.tracer(*command, status=2).stderr
