"""Blame on tilelang's kernels: its own faults, planted ones, and right programs."""

import json
import os

import pytest
from harness import ROOT
from tile_kernels import compiled, line_of, product

START = """
    import torch, tilelang, tilelang.language as T
    from tile_kernels import *
    from tilelang import tvm
"""
PLANTED = """
    @tvm.tirx.transform.prim_func_pass(opt_level=0, name="tl.LoopUnswitching")
    def planted(function, module, context):
        if context.config.get("tl.disable_loop_unswitching", False):
            return function
        {}

    tilelang.transform.LoopUnswitching = lambda: planted
    compiled(scaling(2.0))(torch.arange(6.0))
"""


@pytest.fixture
def blame(project):
    os.environ["PYTHONPATH"] = str(ROOT / "tests")

    def blame(source, *options, status=1):
        project.write("program.py", START + source)
        return json.loads(project.tracer("blame", "--json", *options, "program.py", status=status).stdout)

    return blame


def test_right_kernels_are_judged_from_their_source_even_if_cached(blame):
    compiled(product(5, 3, 6))
    source = """
    compiled(product(5, 3, 6))(torch.randn(5, 6), torch.randn(3, 6))
    compiled(statistics)(torch.randn(3, 4), torch.ones(4))
    compiled(scaling(2.0))(torch.randn(7))
    """
    assert blame(source, status=0)["summary"] == "nothing is wrong in 3 calls"


def test_a_pass_that_changes_values(blame, project):
    change = "lambda node: node.a + node.b if node.dtype == 'float32' else node"
    body = f"return function.with_body(tvm.tirx.stmt_functor.ir_transform(function.body, None, {change}, ['tirx.Mul']))"
    verdict = blame(PLANTED.format(body), "--rerun")
    assert (verdict["culprit"], verdict["function"]) == ("tl.LoopUnswitching", "scale")
    assert (verdict["index"], verdict["expected"], verdict["actual"]) == ([0], 0, 2)
    assert verdict["place"].endswith(f"tile_kernels.py:{line_of('scale')}")
    assert '{"tl.disable_loop_unswitching": True}' in verdict["workaround"]
    assert len(list(project.folder.glob("cache/**/*.so"))) == 1, "the rerun has left its kernel in the user's cache"


@pytest.mark.parametrize(
    ("body", "failure"), [("import ctypes; ctypes.string_at(0)", "crash"), ("import time; time.sleep(999)", "hang")]
)
def test_a_pass_that_crashes_or_hangs(blame, body, failure):
    verdict = blame(PLANTED.format(body), f"--timeout={25 if failure == 'hang' else 120}")
    assert (verdict["culprit"], verdict["failure"], verdict["function"]) == ("tl.LoopUnswitching", failure, "scale")


def test_a_pass_that_makes_a_later_one_raise(blame):
    source = """
    @T.prim_func
    def copy(A: T.Tensor((8,), "bfloat16"), B: T.Tensor((8,), "bfloat16")):
        with T.Kernel(1):
            a = T.alloc_local((8,), "bfloat16")
            T.copy(A, a)
            T.copy(a, B)

    compiled(copy)
    """
    verdict = blame(source)
    assert (verdict["culprit"], verdict["ended_in"]) == ("tirx.BF16ComputeLegalize", "the pass tl.MakePackedAPI")
    assert verdict["reproducer"]


def test_generated_code_that_is_wrong(blame, project):
    source = """
    @T.prim_func
    def halve(A: T.Tensor((4,), "uint8"), B: T.Tensor((4,), "uint8")):
        with T.Kernel(4) as i:
            B[i] = (A[i] + T.uint8(10)) >> T.uint8(1)  # C adds in int, so the sum does not wrap.

    compiled(halve)(torch.tensor([0, 2, 250, 4], dtype=torch.uint8))
    """
    verdict = blame(source)
    assert (verdict["stage"], verdict["index"], verdict["expected"], verdict["actual"]) == ("codegen", [2], 2, 130)
    assert "[5, 6, 2, 7]" in (project.folder / verdict["reproducer"]).read_text()


def test_generated_code_that_does_not_compile(blame):
    source = """
    @T.prim_func
    def count(B: T.Tensor((8,), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(8):
                B[i] = i

    compiled(count)
    """
    verdict = blame(source)
    assert verdict["stage"] == "codegen" and '{"tirx.disable_vectorize": True}' in verdict["workaround"]


def test_an_output_that_is_never_cleared(blame):
    source = """
    @T.prim_func
    def total(A: T.Tensor((4,), "float32"), B: T.Tensor((1,), "float32")):
        with T.Kernel(1):
            for i in T.serial(4):
                B[0] += A[i]

    compiled(total)(torch.ones(4))
    """
    verdict = blame(source)
    assert verdict["stage"] == "runtime" and "reads B[0], which was never written" in verdict["details"][0]
    assert verdict["place"].endswith("program.py:9")
