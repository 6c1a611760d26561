import json
from pathlib import Path

import numpy as np
import pytest
from tvm_versions import respelled

MODEL = """
x, y = np.arange(6, dtype="float32").reshape(2, 3), np.ones((2, 3), "float32")
model = graph(lambda emit, x, y: R.abs(emit(emit(R.exp(emit(R.negative(y), "low")) * x) - y, "gap") + y + y), x, y)
"""
SWAP_IN_GRAPH = """
@relax.expr_functor.mutator
class Swapper(relax.PyExprMutator):
    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        return relax.op.subtract(*swapped(call.args)) if getattr(call.op, "name", "") == OPERATOR else call

OPERATOR = "relax.subtract"

def swapped(pair):
    return pair[1], pair[0]

@relax.transform.function_pass(opt_level=0)
class Tidy:
    def __init__(self, is_on):
        self.is_on = is_on

    def transform_function(self, function, module, context):
        return Swapper(module).visit_expr(function) if self.is_on else function
"""
SWAP_IN_KERNELS = """
@tirx.transform.prim_func_pass(opt_level=0, name="Tidy")
def tidy(function, *_):
    swap = lambda node: node.b - node.a if "float" in str(node.ty) else node
    return function.with_body(tvm_ffi.structural_map(function.body, [(tirx.Sub, swap)]))
"""
SCALE = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
    for i in range(8):
        B[i] = A[i] - A[i] * T.float32(3)
"""


def named(verdict, *keys):
    return tuple(verdict[key] for key in keys or ("failure", "stage", "pass", "function"))


def test_a_pass_of_the_users_own_on_the_graph(blame):
    verdict = blame(MODEL, SWAP_IN_GRAPH, "call(Tidy(True)(model), x, y)")
    assert named(verdict) == ("wrong_result", "pass", "Tidy", "main")
    assert named(verdict, "index", "expected", "actual", "binding") == ([0, 0], 1.0, 3.0, "gap")
    assert verdict["change"] == ["- gap = R.subtract(lv1, x1)", "+ gap = R.subtract(x1, lv1)"]
    assert verdict["workaround"].startswith("leave out Tidy at program.py:")
    script = Path(verdict["reproducer"])
    assert "class Swapper" in script.read_text()
    assert "R.exp" not in script.read_text()


@pytest.mark.parametrize(
    "pipeline",
    [
        "tvm.transform.Sequential([tidy, lowering]), finishing",
        "tvm.transform.Sequential([lowering, tidy]), finishing",
        "lowering, lambda: tvm.transform.Sequential([finishing(), tidy])",
    ],
    ids=["on blocks", "on packed kernels", "last of all"],
)
def test_a_pass_among_those_that_lower_kernels(blame, pipeline):
    register = f"""
    lowering, finishing, for_devices = tirx.get_tir_pipeline("default")
    tirx.register_tir_pipeline("own", lambda: ({pipeline}, for_devices))
    call(model, x, y, tir_pipeline="own")
    """
    verdict = blame(MODEL, SWAP_IN_KERNELS, register)
    assert named(verdict) == ("wrong_result", "pass", "Tidy", "subtract")
    assert verdict["workaround"] == 'compile under tvm.transform.PassContext(disabled_pass=["Tidy"])'
    assert "exp(" not in Path(verdict["reproducer"]).read_text()


def test_a_wrapper_answers_for_its_own_changes_and_not_for_its_parts(blame):
    wrapper = """
    @tvm.transform.module_pass(opt_level=0, name="Wrapper")
    def wrapper(module, _):
        relax.transform.LegalizeOps()(graph(lambda emit, x: R.tanh(x), x))
        module = {}
        return relax.transform.LegalizeOps()(relax.transform.CanonicalizeBindings()(module))
    call(wrapper(model), x, y)
    """
    assert blame(MODEL, SWAP_IN_GRAPH, wrapper.format("Tidy(True)(module)"))["pass"] == "Tidy"
    edit = "tvm.IRModule({'main': Swapper().visit_expr(module['main'])})"
    assert blame(MODEL, SWAP_IN_GRAPH, wrapper.format(edit))["pass"] == "Wrapper"


def test_the_culprit_is_told_from_the_pass_that_exposed_it(blame):
    verdict = blame("""
    x = np.array([1, np.inf], "float32")
    model = graph(lambda emit, x: R.exp(x - x), x)
    call(relax.get_pipeline("zero")(model), x)
    """)
    assert named(verdict, "pass", "function", "exposed_by") == (
        respelled("s_tir.StmtSimplify"),
        "fused_subtract_tir_exp",
        "FuseTIRInner",
    )
    assert named(verdict, "index", "expected", "actual") == ([1], "nan", 1.0)
    simplifiers = dict.fromkeys([respelled("s_tir.StmtSimplify"), "tirx.StmtSimplify"])
    assert json.dumps(list(simplifiers)) in verdict["workaround"]


def test_legalising_is_judged_by_what_the_operator_means(blame):
    verdict = blame("""
    inputs = normal(2, 3, 3), normal(3, 3), normal(3, 3)
    call(graph(lambda emit, *inputs: R.abs(emit(R.nn.layer_norm(*inputs, [2, 1]), "norm")), *inputs), *inputs)
    """)
    assert named(verdict, "pass", "binding", "exposed_by") == ("LegalizeOps", "norm", None)


def test_a_pass_before_weights_are_bound_still_counts(blame):
    verdict = blame(MODEL, SWAP_IN_GRAPH, 'call(relax.transform.BindParams("main", {"x1": y})(Tidy(True)(model)), x)')
    assert named(verdict, "pass", "expected", "actual") == ("Tidy", 1.0, 3.0)


def test_a_schedule_step_on_a_kernel_that_is_put_back_in_its_graph(blame):
    verdict = blame("""
    def dense(a, w):
        k = te.reduce_axis((0, 4), "k")
        dot = te.compute((4, 4), lambda i, j: te.sum(a[i, k] * w[k, j], k), name="dot")
        return te.compute((4, 4), lambda i, j: te.max(dot[i, j] + a[i, j], 0.0), name="relu")
    a, w = normal(4, 4), normal(4, 4)
    model = graph(lambda emit, a, w: relax.BlockBuilder.current().emit_te(dense, emit(R.tanh(a)), w), a, w)
    schedule = s_tir.Schedule(model["dense"])
    schedule.fuse_reduction_epilogue("dot", "relu")
    schedule.unroll(schedule.get_loops(schedule.get_child_blocks(schedule.get_sblock("root"))[0])[0])
    model["dense"] = schedule.mod["main"]
    call(model, a, w)
    """)
    assert named(verdict, "stage", "pass", "culprit", "function") == (
        "schedule",
        None,
        "fuse_reduction_epilogue",
        "dense",
    )
    assert "sch.fuse_reduction_epilogue(" in Path(verdict["reproducer"]).read_text()


def test_code_generation(blame):
    verdict = blame("""
    x = np.array([1, np.nan], "float32")
    model = graph(lambda emit, x: R.astype(R.isnan(R.abs(x)), "int32"), x)
    call(model, x, target={"kind": "llvm", "fast-math": True})
    """)
    assert named(verdict) == ("wrong_result", "codegen", None, "tir_isnan")
    assert named(verdict, "index", "expected", "actual") == ([1], 1, 0)
    assert verdict["workaround"] == "give the target {'fast-math': False}"
    assert verdict["reproducer"]


def test_an_index_out_of_bounds_is_the_programs_own_fault(blame):
    verdict = blame("""
    x, at = normal(4), np.array([1, 5])
    call(graph(lambda emit, x, at: emit(R.take(x, at, 0), "picked"), x, at), x, at)
    """)
    assert named(verdict) == ("wrong_result", "runtime", None, "main")
    assert "picked" in verdict["details"][0]
    assert "x0[5]" in verdict["details"][0]


def test_a_fault_that_only_a_later_call_shows_through_a_reloaded_library(blame):
    verdict = blame(SCALE, SWAP_IN_KERNELS, """
    tvm.compile(tidy(tvm.IRModule({"main": main}))).export_library("scale.so")
    scale = tvm.runtime.load_module("scale.so")["main"]
    for value in (0, 0, 0, 1):
        scale(tvm.runtime.tensor(np.full(8, value, "float32")), tvm.runtime.empty((8,), "float32"))
    """)  # fmt: skip
    assert named(verdict, "pass", "output", "expected", "actual") == ("Tidy", "B", -2.0, 2.0), str(verdict)
    assert "it shows in call 4 of main" in verdict["details"]


def test_a_reference_from_the_user(blame, project):
    program = SCALE, 'call_kernel(main, np.ones(8, "float32"), np.zeros(8, "float32"))'
    np.save(project.folder / "right.npy", np.full(8, -2.0))
    np.save(project.folder / "other.npy", np.full(8, 2.0))
    assert blame(*program, expect="right.npy")["outcome"] == "nothing_wrong"
    verdict = blame(*program, expect="other.npy")
    assert named(verdict, "stage", "output", "expected", "actual") == ("runtime", "B", 2.0, -2.0)


def test_what_cannot_be_evaluated_is_not_judged(blame, project):
    program = """
    tvm.register_global_func("double", lambda x, out: out.copyfrom(x.numpy() * 2), override=True)
    x = np.ones(2, "float32")
    a = te.placeholder((2,), "float32")
    doubled = te.extern((2,), [a], lambda inputs, outputs: tirx.call_packed("double", *inputs, *outputs))
    call_kernel(te.create_prim_func([a, doubled]), x, x * 0)
    """
    verdict = blame(program)
    assert named(verdict, "outcome", "failure", "stage") == ("unknown", None, None)
    assert verdict["not_evaluated"][0].startswith("the interpreter cannot evaluate")
    np.save(project.folder / "right.npy", np.full(2, 3, "float32"))
    verdict = blame(program, expect="right.npy")
    assert named(verdict, "outcome", "failure", "stage", "actual") == ("unknown", "wrong_result", None, 2.0)
    assert verdict["range"][0] == "the module as written"


HIDING = """
@tirx.transform.prim_func_pass(opt_level=0, name="Hide")
def hide(function, *_):
    return function.with_body(tirx.SeqStmt([tirx.Evaluate(tirx.call_extern("int32", "getpid")), function.body]))
"""


def test_steps_that_cannot_be_evaluated_are_compared_by_compiling(blame):
    program = 'call_kernel(tidy(hide(tvm.IRModule({"main": main}))), np.ones(8, "float32"), np.zeros(8, "float32"))'
    verdict = blame(SCALE, SWAP_IN_KERNELS, HIDING, program)
    assert named(verdict) == ("wrong_result", "pass", "Tidy", "main")
    assert "getpid" in verdict["details"][0]


def test_a_fault_that_compiling_cannot_place_gets_a_range(blame):
    verdict = blame(HIDING, """
    a = te.placeholder((2,), "float32")
    kernel = te.create_prim_func([a, te.compute((2,), lambda i: tirx.isnan(a[i]).astype("int32"))])
    target = tvm.target.Target({"kind": "llvm", "fast-math": True})
    call_kernel(hide(tvm.IRModule({"main": kernel})), np.float32([1, np.nan]), np.zeros(2, "int32"), target=target)
    """)  # fmt: skip
    assert named(verdict, "outcome", "failure", "pass", "reproducer") == ("unknown", "wrong_result", None, None)
    assert (verdict["range"][0], verdict["range"][-1]) == ("Hide", "code generation")
    assert "getpid" in verdict["not_evaluated"][0]


RACE = """
import os
os.environ["TVM_NUM_THREADS"] = "2"

def slowly(value):  # So that a row outlasts a time slice, and the threads overlap even on one core.
    value = value.astype("float64")
    for _ in range(4):
        value = T.exp(T.log(value))
    return (value + 0.5).astype("int32")

@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 200000), "int32")):
    for i in range(2):
        for j in range(200000):
            A[i + 1, j] = slowly(A[i, 199999 - j] + 1)

@tirx.transform.prim_func_pass(opt_level=0, name="Spread")
def spread(function, *_):
    threaded = lambda loop: tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.PARALLEL, loop.body)
    return rewritten(function, tirx.For, lambda loop: threaded(loop) if loop.extent.value == 2 else loop)

kernel = tvm.compile(spread(tvm.IRModule({"main": main})), "llvm")["main"]
for _ in range(20):  # The second thread starts with what the first writes last.
    kernel(rows := tvm.runtime.tensor(np.zeros((3, 200000), "int32")))
    if rows.numpy()[2, 0] != 2:
        break
"""


def test_a_race_is_not_the_code_generators_fault(blame):
    verdict = blame(RACE)
    assert named(verdict, "stage", "pass", "workaround") == ("pass", "Spread", "set TVM_NUM_THREADS=1")
    assert named(verdict, "index", "expected", "actual") == ([2, 0], 2, 1)
    assert verdict["reproducer"]
    assert verdict["change"] == [
        "- for i, j in T.grid(2, 200000):",
        "+ for i in T.parallel(2):",
        "+ for j in range(200000):",
    ]


def test_a_race_in_a_program_that_can_run_only_once(blame):
    verdict = blame('open("ran", "x")', RACE, rerun=True)
    assert named(verdict, "pass", "workaround_check") == ("Spread", "kept_inputs")


def test_a_sum_over_nothing_that_is_never_initialised(blame):
    verdict = blame("""
    a = te.placeholder((2, te.var("n")), "float32", "A")
    k = te.reduce_axis((0, a.shape[1]))
    total = te.create_prim_func([a, te.compute((2,), lambda i: te.sum(a[i, k], k), "B")])
    call_kernel(total, normal(2, 0), np.ones(2, "float32"))
    """)
    assert named(verdict, "pass", "expected", "actual") == ("s_tir.LowerInitBlock", 0.0, 1.0)


IN_PLACE = """
a, values = te.placeholder((64,), "float32", "A"), tvm.runtime.tensor(np.arange(64, dtype="float32"))
def kernel(element):
    return tvm.IRModule({"main": te.create_prim_func([a, te.compute((64,), element, "B")])})
"""


def test_one_tensor_for_two_parameters_that_must_not_share_memory(blame):
    verdict = blame(IN_PLACE, 'tvm.compile(kernel(lambda i: a[63 - i] + a[0]))["main"](values, values)')
    assert named(verdict) == ("wrong_result", "runtime", None, "main")
    assert "both A and B" in verdict["details"][0]
    verdict = blame(
        IN_PLACE, SWAP_IN_KERNELS, 'tvm.compile(tidy(kernel(lambda i: a[i] - 1.0)))["main"](values, values)'
    )
    assert verdict["pass"] == "Tidy"


def test_arguments_that_overlap_in_part_are_not_judged(blame):
    verdict = blame(IN_PLACE, """
    room = normal(96)
    both = room[-room.ctypes.data % 64 // 4 :][:80]
    tvm.compile(kernel(lambda i: a[i] + 1.0))["main"](tvm_ffi.from_dlpack(both[:64]), tvm_ffi.from_dlpack(both[16:]))
    """)  # fmt: skip
    assert named(verdict, "outcome", "failure") == ("unknown", None)
    assert verdict["not_evaluated"] == ["the calls of main whose arguments overlap in part"]


def test_a_workaround_for_a_program_that_fails_anyway(blame):
    verdict = blame(MODEL, SWAP_IN_GRAPH, "call(Tidy(True)(model), x, y); exit(4)", rerun=True)
    assert verdict["workaround"].startswith("leave out Tidy")
    assert "the program still fails" in verdict["details"][-1]


def test_the_reproducer_takes_only_the_variables_that_a_pass_uses(blame):
    verdict = blame(SCALE, """
    import onnx as node
    FACTOR, seen = T.float32(2), 0
    @tirx.transform.prim_func_pass(opt_level=0)
    def double(function, *_):
        global seen
        seen += 1
        return rewritten(function, tirx.Sub, lambda node: node * FACTOR)
    call_kernel(double(tvm.IRModule({"main": main})), normal(8), normal(8))
    """)  # fmt: skip
    assert "onnx" not in Path(verdict["reproducer"]).read_text()


def test_a_pass_in_the_pipeline_with_a_c_compiler(blame):
    verdict = blame(SCALE, SWAP_IN_KERNELS, """
    from tracer import pipeline
    stages = pipeline.stages(backend="sync_cc")
    stages["fusion"].append(tidy)
    pipeline.compile(main, stages=stages, backend="sync_cc")(np.ones(8, "float32"))
    """)  # fmt: skip
    assert named(verdict, "pass", "expected", "actual") == ("Tidy", -2.0, 2.0)


def test_a_nan_from_scores_that_underflow_is_no_drift(blame):
    verdict = blame("""
    q, v = np.full((1, 3, 1, 4), 10, "float32"), normal(1, 3, 1, 4)
    attention = graph(lambda emit, q, k, v: R.nn.attention(q, k, v, causal_mask="TopLeft"), q, q, v)
    assert np.isnan(call(attention, q, -q, v).numpy()).any()
    """)
    assert verdict["pass"] == "LegalizeOps"
