import json
import sys

import pytest
from tvm_versions import needs_tvm

import tracer

PROGRAM = """
import sys
import tvm
from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def turn(A: T.Buffer((8, 8), "float32"), B: T.Buffer((8, 8), "float32")):
    tile = T.sblock_alloc_buffer((8, 8), "float32", scope="shared")
    for tx in T.thread_binding(64, thread="threadIdx.x"):
        tile[tx // 8, tx % 8] = A[tx // 8, tx % 8]
        B[tx // 8, tx % 8] = tile[tx % 8, tx // 8]

def build(has_barriers):
    with tvm.transform.PassContext(disabled_pass=[] if has_barriers else ["s_tir.ThreadSync"]):
        return tvm.compile(turn, tvm.target.Target({"kind": "cuda", "arch": "sm_80"}))

if __name__ == "__main__":
    build("racy" not in sys.argv)
    print("compiled")
    if "stop" in sys.argv:
        raise RuntimeError("no GPU")
    if "crash" in sys.argv:
        import os
        os._exit(0)
"""


@pytest.fixture
def program(project):
    return project.write("program.py", PROGRAM)


@needs_tvm(26, "the parser keeps no source lines")
def test_a_finding_is_printed_and_stored_though_the_script_stops(project, program):
    done = project.tracer("sanitize", "--json", "program.py", "racy", "stop", status=1)
    (finding,) = json.loads(done.stdout)["findings"]
    expected = {"kind": "race", "kernel": "turn", "buffer": "tile", "index": [0, 1], "pass": "s_tir.ThreadSync"}
    assert finding.items() >= (expected | {"file": str(program), "line": 9, "nodes": []}).items()
    assert [each["thread"] for each in finding["threads"]] == [[1, 0, 0], [8, 0, 0]]
    assert finding["cure"]["before"]["line"] == 10 and "compiled" in done.stderr
    assert [each.fields["finding"] for each in project.last().entries() if "finding" in each.fields] == [finding]


def test_a_clean_program_from_python(project, program):
    report = tracer.sanitize(program)
    assert (report.status, report.summary, report.run) == (0, "no findings in 1 kernel", 1)


@pytest.mark.parametrize(("how", "reason"), [("stop", "would have compiled"), ("crash", "ended before the check")])
def test_what_the_end_of_the_program_hides_is_not_clean(project, program, how, reason):
    assert reason in project.tracer("sanitize", "program.py", how, status=3).stdout


def test_a_kernel_that_a_pool_compiles_is_checked(project, program):
    source = """
        import multiprocessing
        import program

        def build(has_barriers):
            program.build(has_barriers)

        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(build, [True, False])
    """
    report = tracer.sanitize(project.write("pool.py", source))
    assert ([each.buffer for each in report.findings], len(report.checked), report.not_checked) == (["tile"], 2, [])


def test_a_program_with_no_kernel_is_not_clean(project):
    project.write("empty.py", "pass")
    assert "compiled no kernel" in project.tracer("sanitize", "empty.py", status=3).stdout
    project.write("broken.py", "1 / 0")
    assert "nothing was checked" in project.tracer("sanitize", "broken.py", status=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--shape", "n"], "n=100"), (["--shape", "n=-1"], "whole numbers"), (["--timeout", "0"], "cannot be 0")],
)
def test_bad_options_are_refused(project, program, options, message):
    assert message in project.refusal("sanitize", *options, "program.py")


def test_the_fixture_fails_a_test_on_a_finding(project, program):
    project.write(
        "test_kernels.py",
        """
        import pytest
        from program import build

        def test_clean(tracer_sanitize):
            build(True)

        def test_racy(tracer_sanitize):
            build(False)
            pytest.skip("no GPU")

        def test_unchecked():
            build(False)

        @pytest.mark.tracer_sanitize(shapes={"n": 4})
        def test_options(tracer_sanitize):
            build(True)
        """,
    )
    output = project.call(sys.executable, "-m", "pytest", "-q").stdout
    assert "FAILED test_kernels.py::test_racy" in output and "1 failed, 3 passed" in output
    assert "race on tile in turn" in output and "has not checked --shape n" in output
