from pathlib import Path

import pytest

COPY = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
    for i in range(8):
        B[i] = 100 // A[i]
module, ones = tvm.IRModule({"main": main}), np.ones(8, "int32")
"""


def named(verdict, *keys):
    return tuple(verdict[key] for key in keys or ("failure", "stage", "pass", "function"))


def test_an_exception_in_a_pass_is_narrowed_to_its_binding(blame):
    verdict = blame("""
    x = normal(3, dtype="float16")
    call(graph(lambda emit, x: R.exp(emit(R.clip(R.tanh(x), 0, 7e4), "wide")), x), x)
    """)
    assert named(verdict, "failure", "pass", "function", "binding") == ("exception", "LegalizeOps", "main", "wide")
    assert "tanh" not in Path(verdict["reproducer"]).read_text()


def test_the_pass_that_made_the_ir_ill_formed_is_the_culprit(blame):
    verdict = blame("""
    @tvm.transform.module_pass(opt_level=0, name="Forget")
    def forget(module, _):
        main = module["main"]
        block = relax.DataflowBlock(list(main.body.blocks[0].bindings)[1:])
        body = relax.SeqExpr([block], main.body.body)
        return tvm.IRModule({"main": relax.Function(main.params, body, main.ret_ty, attrs=main.attrs)})
    x = normal(3)
    call(forget(graph(lambda emit, x: R.exp(R.tanh(x)), x)), x)
    """)
    assert named(verdict) == ("exception", "pass", "Forget", "main")
    assert "Forget" not in verdict["ended_in"]
    assert "ill-formed" in verdict["details"][0]
    assert verdict["reproducer"]


def test_a_crash_while_constants_are_folded(blame):
    verdict = blame("""
    x, zero = np.ones(2, "int32"), R.const(np.array([1, 0], "int32"))
    relax.get_pipeline("zero")(graph(lambda emit, x: x + emit(R.floor_divide(R.const(x_), zero), "share"), x_ := x))
    """)
    assert named(verdict, "failure", "pass", "binding", "error") == ("crash", "FoldConstant", "share", "SIGFPE")
    assert "the model itself" in verdict["details"][-1]
    assert verdict["reproducer"]


def test_a_crash_that_the_inputs_cause(blame):
    verdict = blame(COPY, "call_kernel(module, ones - np.eye(8, dtype='int32')[5], ones)")
    assert named(verdict) == ("crash", "runtime", None, "main")
    assert "divides by A[5], which is 0" in verdict["details"][0]
    assert verdict["reproducer"]


def test_a_crash_that_a_pass_causes(blame):
    verdict = blame(COPY, """
    @tirx.transform.prim_func_pass(opt_level=0, name="Shift")
    def shift(function, *_):
        return rewritten(function, tirx.FloorDiv, lambda node: node.a // (node.b - 1))
    call_kernel(shift(module), ones, ones)
    """)  # fmt: skip
    assert named(verdict) == ("crash", "pass", "Shift", "main")
    assert verdict["workaround"]
    assert verdict["reproducer"]


def test_arguments_of_the_wrong_shape(blame):
    verdict = blame(COPY, "call_kernel(module, ones[:4], ones)")
    assert named(verdict) == ("exception", "runtime", None, "main")


def test_a_schedule_step_that_raises(blame):
    verdict = blame("""
    a = te.placeholder((4,), "float32", "A")
    s_tir.Schedule(te.create_prim_func([a, te.compute((4,), lambda i: a[i] + 1, "B")])).compute_inline("B")
    """)
    assert named(verdict, "failure", "stage", "culprit") == ("exception", "schedule", "compute_inline")
    assert verdict["reproducer"]


def test_a_pass_that_never_ends(blame):
    verdict = blame(COPY, """
    @tvm.transform.module_pass(opt_level=0, name="Ponder")
    def ponder(module, _):
        import time
        time.sleep(1000)
    ponder(module)
    """, timeout=4)  # fmt: skip
    assert named(verdict) == ("hang", "pass", "Ponder", "main")


def test_a_loop_that_a_pass_has_made_endless(blame):
    verdict = blame("""
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((1,), "float32")):
        while A[0] > T.float32(0):
            A[0] = A[0] - T.float32(1)
    @tirx.transform.prim_func_pass(opt_level=0, name="Flip")
    def flip(function, *_):
        return rewritten(function, tirx.Sub, lambda node: node.a + node.b)
    call_kernel(flip(tvm.IRModule({"main": main})), np.float32([3]), target={"kind": "llvm", "opt-level": 0})
    """, timeout=5)  # fmt: skip
    assert named(verdict) == ("hang", "pass", "Flip", "main")


def test_a_kernel_that_is_only_slow_is_nobodys_fault(blame):
    verdict = blame("""
    a = te.placeholder((1,), "float32", "A")
    i, j = te.reduce_axis((0, 10**6)), te.reduce_axis((0, 10**6))
    call_kernel(te.create_prim_func([a, te.compute((1,), lambda _: te.sum(a[0], [i, j]))]), normal(1), normal(1))
    """, timeout=4)  # fmt: skip
    assert named(verdict, "outcome", "failure", "stage") == ("unknown", "hang", None)
    assert "may only be slow" in verdict["details"][-1]


@pytest.mark.parametrize(
    ("sequel", "symptom"),
    [
        ("call_kernel(module, result.numpy(), ones)", "SIGFPE"),
        ("result.numpy().all() or __import__('os').abort()", "SIGABRT"),
    ],
)
def test_a_crash_that_comes_from_the_wrong_result_of_an_earlier_call(blame, sequel, symptom):
    verdict = blame(COPY, """
    @tirx.transform.prim_func_pass(opt_level=0, name="Flip")
    def flip(function, *_):
        return rewritten(function, tirx.FloorDiv, lambda node: node.b // node.a)
    tvm.compile(flip(module))["main"](tvm.runtime.tensor(ones), result := tvm.runtime.tensor(ones))
    """, sequel)  # fmt: skip
    assert named(verdict) == ("wrong_result", "pass", "Flip", "main")
    assert verdict["details"][-1].startswith(f"later in the run: {symptom}")
    assert verdict["workaround"]


def test_an_exception_that_the_program_caught_is_told_from_the_one_that_ended_it(blame):
    verdict = blame(COPY, """
    try:
        s_tir.Schedule(module).compute_inline("root")
    except Exception:
        pass
    undefined
    """)  # fmt: skip
    assert verdict["details"][-1].startswith("the program caught that, and ended with NameError")


def test_a_call_that_is_meant_to_be_refused(blame):
    verdict = blame(COPY, """
    import unittest
    call_kernel(module, ones, ones)
    unittest.TestCase().assertRaises(Exception, call_kernel, module, ones[:4], ones)
    exit(1)
    """)  # fmt: skip
    assert named(verdict, "outcome", "error") == ("unknown", "exit status 1")
    assert verdict["details"][-1].startswith("the program caught an exception from the call of main")


def test_the_pass_that_blew_the_ir_up(blame):
    verdict = blame("""
    import time
    a = te.placeholder((100, 100), "float32", "A")
    schedule = s_tir.Schedule(te.create_prim_func([a, te.compute((100, 100), lambda i, j: a[j, i] + 1, "B")]))
    for loop in schedule.get_loops("B"):
        schedule.unroll(loop)
    generate = tvm.get_global_func("target.build.llvm")
    slow = lambda module, target: time.sleep(1000 * (len(module.script()) > 1e5)) or generate(module, target)
    tvm.register_global_func("target.build.llvm", slow, override=True)
    call_kernel(schedule.mod, normal(100, 100), normal(100, 100))
    """, timeout=8)  # fmt: skip
    assert named(verdict) == ("hang", "pass", "tirx.UnrollLoop", "main")
    assert verdict["details"][0].endswith("from 2 loads, stores and bindings to 20,000")
    assert verdict["exposed_by"] == "unroll"
