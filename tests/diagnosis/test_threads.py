from pathlib import Path

from harness import ROOT

GPU = f"""
import sys
sys.path.append({str(ROOT / "tests")!r})
from gpu_programs import *
"""


def named(verdict):
    return tuple(verdict[key] for key in ("outcome", "stage", "pass", "function"))


def test_a_missing_barrier_is_named_with_no_gpu(blame):
    verdict = blame(GPU, """
    with tvm.transform.PassContext(disabled_pass=["s_tir.ThreadSync"]):
        tvm.compile(gpu_kernel("S[tx] = A[tx]\\nB[tx] = S[63 - tx]"), CUDA)
    raise RuntimeError("no GPU")
    """)  # fmt: skip
    assert named(verdict) == ("culprit", "pass", "s_tir.ThreadSync", "main")
    assert verdict["summary"].startswith("race on S") and "did not run" in verdict["summary"]
    assert "disabled_pass=['s_tir.ThreadSync']" in Path(verdict["reproducer"]).read_text()


def test_a_rule_that_changes_the_result_is_named(blame):
    verdict = blame(GPU, """
    class Careless(dlight.ScheduleRule):
        def apply(self, function, target, tunable):
            return tvm.s_tir.Schedule(gpu_kernel("B[tx] = A[63 - tx]"))

    a = te.placeholder((64,), name="A")
    tvm.compile(by_dlight([a, te.compute((64,), lambda i: a[i], "B")], Careless()), CUDA)
    """)  # fmt: skip
    assert named(verdict) == ("culprit", "pass", "ApplyDefaultSchedule", "main")
    assert (verdict["output"], verdict["wrong_elements"]) == ("B", 64) and "Careless" in verdict["details"][0]


def test_a_pass_on_device_code_is_named_and_a_right_kernel_is_not(blame):
    program = GPU, "tvm.compile(by_dlight(product(16, 16, 8), dlight.gpu.Matmul()), CUDA)"
    verdict = blame(*program)
    assert verdict["outcome"] == "unknown" and "1 GPU kernel showed no fault on seeded arguments" in verdict["details"]
    verdict = blame("""
    from tracer.pipeline.nodes import kernel_pass, rewritten
    def subtract(node):
        return node.a - node.b if "float" in str(node.ty) else node
    faulty = kernel_pass("Subtract", lambda function: rewritten(function, [(tirx.Add, subtract)]))
    original = tirx.transform.LowerWarpMemory
    tirx.transform.LowerWarpMemory = lambda: tvm.transform.Sequential([original(), faulty])
    """, *program)  # fmt: skip
    assert named(verdict) == ("culprit", "pass", "Subtract", "main")


def test_a_gpu_kernel_gets_a_workaround_and_a_reproducer(blame):
    verdict = blame(GPU, """
    @tvm.transform.module_pass(opt_level=0, name="Shift")
    def shift(module, context):
        text = module["main"].script().replace("A[tx]", "A[tx + 1]")
        return tvm.IRModule({"main": tvm.script.from_source(text)})

    tvm.compile(shift(tvm.IRModule({"main": gpu_kernel("B[tx] = A[tx]")})), CUDA)
    """)  # fmt: skip
    assert named(verdict) == ("culprit", "pass", "Shift", "main") and "program.py" in verdict["place"]
    assert verdict["workaround"].startswith("leave out Shift") and verdict["workaround_check"] == "seeded"
    assert named(blame(Path(verdict["reproducer"]).read_text())) == named(verdict)


def test_a_race_on_a_cpu_need_not_show(blame):
    verdict = blame(GPU, """
    kernel = prim_func('''
    def main(A: T.Buffer((4,), "float32"), B: T.Buffer((1,), "float32")):
        for i in T.parallel(4):
            B[0] = B[0] + A[i]
    ''')
    tvm.compile(kernel, "llvm")["main"](*(tvm.runtime.tensor(np.zeros(size, "float32")) for size in (4, 1)))
    """)  # fmt: skip
    assert named(verdict) == ("culprit", "runtime", None, "main") and verdict["summary"].startswith("race on B")
