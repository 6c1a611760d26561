"""Faults that a lenient judge lets pass, and programs in which a hasty one accuses the wrong party."""

import pytest
from tvm_versions import HAS_SOURCE_LINES

NUDGE = """
@tirx.transform.prim_func_pass(opt_level=0, name="Nudge")
def nudge(function, *_):
    return rewritten(function, tirx.Mul, lambda node: node * T.float32(1.00002) if "float" in str(node.ty) else node)
"""
LIFTED = """
@relax.expr_functor.mutator
class Untransposer(relax.PyExprMutator):
    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        return R.abs(call.args[0]) if getattr(call.op, "name", "") == "relax.permute_dims" else call

@relax.transform.function_pass(opt_level=0, name="Untranspose")
def untranspose(function, module, _):
    return Untransposer(module).visit_expr(function)

x, w, b = normal(2, 4), normal(4, 4), normal(4)
model = graph(lambda emit, x, w, b: R.matmul(x, R.permute_dims(w)) + b, x, w, b)
model = relax.transform.LegalizeOps()(FIRST(model))
model["main"] = model["main"].with_attr("num_input", 1)
x, w, b = map(tvm.runtime.tensor, (x, w, b))
model = relax.transform.LiftTransformParams()(model)
model = relax.transform.BundleModelParams()(model) if IS_BUNDLED else model
machine = relax.VirtualMachine(tvm.compile(model, "llvm"), tvm.cpu())
weights = machine["main_transform_params"]([[w, b]] if IS_BUNDLED else [w, b])
machine["main"](x, *([weights] if IS_BUNDLED else weights))
"""
INTEGERS = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((2,), "{0}"), B: T.Buffer((2,), "{0}"), C: T.Buffer((2,), "int64")):
    for i in range(2):
        C[i] = T.Cast("int64", {1})
call_kernel(main, np.array([4, 70000], "{0}"), np.array([2, {2}], "{0}"), np.zeros(2, "int64"))
"""


@pytest.mark.parametrize("order", ["nudge(legalise(fast(model)))", "legalise(fast(nudge(legalise_products(model))))"])
def test_fast_math_excuses_no_other_pass(blame, order):
    verdict = blame(NUDGE, f"""
    legalise, fast = relax.transform.LegalizeOps(), relax.transform.FastMathTransform()
    legalise_products = relax.transform.LegalizeOps(skip_ops=["relax.tanh"])
    x = normal(64)
    model = graph(lambda emit, x: R.tanh(x) * x, x)
    call({order}, x)
    """)  # fmt: skip
    assert verdict["pass"] == "Nudge"


def test_a_float16_sum_that_stalls_is_no_drift(blame):
    verdict = blame("""
    x = np.ones((2, 5000), "float16")
    call(graph(lambda emit, x: R.sum(x, 1), x), x)
    """)
    assert (verdict["pass"], verdict["expected"], verdict["actual"]) == ("LegalizeOps", 5000, 2048)


def test_a_step_that_hides_in_the_tolerance_of_half_precision_is_not_cleared(blame):
    verdict = blame("""
    @tirx.transform.prim_func_pass(opt_level=0, name="Nudge")
    def nudge(function, *_):
        return rewritten(function, tirx.Mul, lambda node: node * T.float16(1.02))
    x, w = normal(4, 256, dtype="float16"), normal(256, 4, dtype="float16")
    call(nudge(relax.transform.LegalizeOps()(graph(lambda emit, x, w: R.matmul(x, w), x, w))), x, w)
    """)
    assert verdict["outcome"] == "unknown"
    assert verdict["not_evaluated"][0].startswith("whether Nudge only rounds")


def test_a_result_of_another_type(blame):
    verdict = blame("""
    @tvm.transform.module_pass(opt_level=0, name="DropCast")
    def drop_cast(module, _):
        return graph(lambda emit, x: R.abs(x), x)
    x = np.float16([1, -2])
    call(drop_cast(graph(lambda emit, x: R.astype(R.abs(x), "float32"), x)), x)
    """)
    assert (verdict["pass"], verdict["details"][0]) == ("DropCast", "output has the type float16, not float32")


def test_a_result_that_is_right_by_luck(blame):
    verdict = blame("""
    @tirx.transform.prim_func_pass(opt_level=0, name="Overrun")
    def overrun(function, *_):
        longer = lambda loop: tirx.For(loop.loop_var, loop.min, loop.extent + 1, loop.kind, loop.body)
        return rewritten(function, tirx.For, longer)
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((3,), "float32"), B: T.Buffer((3,), "float32")):
        for i in range(3):
            B[i] = A[i]
    call_kernel(overrun(tvm.IRModule({"main": main})), normal(3), normal(3))
    """)
    assert (verdict["pass"], verdict["details"][0]) == ("Overrun", "the result was right this time, but only by luck")


def test_a_product_over_an_empty_axis_is_never_cleared(blame):
    verdict = blame("""
    @R.function
    def main(x: R.Tensor((2, "n"), "float32"), w: R.Tensor(("n", 2), "float32")):
        return R.matmul(x, w)
    call(tvm.IRModule({"main": main}), normal(2, 0), normal(0, 2))
    """)
    assert verdict["stage"] == "pass"
    assert "never written" in " ".join(verdict["details"])


@pytest.mark.parametrize("is_bundled", [False, True])
def test_steps_are_judged_across_lifted_weights(blame, is_bundled):
    program = LIFTED.replace("IS_BUNDLED", str(is_bundled))
    assert blame(program.replace("FIRST", ""))["summary"] == "nothing is wrong in 2 calls"
    assert blame(program.replace("FIRST", "untranspose"))["pass"] == "Untranspose"


@pytest.mark.parametrize(
    ("dtype", "expression", "second", "event"),
    [
        ("int32", "A[i] * B[i]", 70000, "computes 70000 * 70000, which overflows int32"),
        ("int32", "A[i] << B[i]", 40, "shifts 70000 by 40 bits"),
        ("int32", "B[i] != 0 and T.truncdiv(A[i], B[i]) > 1", 0, "divides by B[1], which is 0"),
    ],
)
def test_what_is_undefined_is_the_fault_of_the_line_that_does_it(blame, project, dtype, expression, second, event):
    verdict = blame(INTEGERS.format(dtype, expression, second))
    assert verdict["stage"] == "runtime"
    assert event in verdict["details"][0]
    if not HAS_SOURCE_LINES:
        return
    line = int(verdict["place"].rpartition(":")[2])
    assert expression in (project.folder / "program.py").read_text().splitlines()[line - 1]


def test_a_cast_that_does_not_fit_is_the_programs_fault(blame):
    verdict = blame("""
    x = np.float32([1, 300])
    call(graph(lambda emit, x: R.astype(x, "uint8"), x), x)
    """)
    assert verdict["stage"] == "runtime"
    assert "casts 300.0 to uint8" in verdict["details"][0]


def test_an_unsigned_sum_may_wrap_though_tvm_tells_llvm_otherwise(blame):
    verdict = blame(INTEGERS.format("uint32", "A[i] + B[i] < A[i]", 2**32 - 1))
    assert (verdict["stage"], verdict["workaround"]) == ("codegen", "give the target {'opt-level': 0}")
    assert "overflows uint32" in verdict["details"][1]


def test_a_loop_that_must_not_be_vectorized_is_the_programs_fault(blame):
    verdict = blame("""
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((8,), "float32")):
        for i in T.vectorized(7):
            A[i + 1] = A[i] + A[i + 1]
    call_kernel(main, normal(8))
    """)
    assert verdict["stage"] == "runtime"
    assert "marks the loop over i as vectorized" in verdict["details"][0]


def test_a_schedule_step_is_not_blamed_for_believing_a_block(blame):
    verdict = blame("""
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
        P = T.sblock_alloc_buffer((8,), "float32")
        for i in range(8):
            with T.sblock("P"):
                v = T.axis.spatial(8, i)
                P[v] = A[v]
        for i in range(8):
            with T.sblock("B"):
                v = T.axis.spatial(8, i)
                T.reads(P[v])
                T.writes(B[v])
                B[v] = P[7 - v]
    schedule = s_tir.Schedule(main)
    schedule.compute_at("P", schedule.get_loops("B")[0])
    call_kernel(schedule.mod, normal(8), normal(8))
    """)
    assert verdict["stage"] == "runtime"
    assert "uses P[7] in the block B, outside the regions" in " ".join(verdict["details"])


def test_a_lowering_that_changes_the_type_of_an_open_operator(blame):
    verdict = blame("""
    x = np.int32([1, 2, 4])
    call(graph(lambda emit, x: R.mean(x, keepdims=True), x), x)
    """)
    assert (verdict["pass"], verdict["details"][0]) == ("LegalizeOps", "output has the type int64, not int32")


def test_a_late_pass_on_a_graph_whose_kernels_it_leaves_alone(blame):
    verdict = blame("""
    @I.ir_module
    class Model:
        @T.prim_func(s_tir=True)
        def gap(A: T.Buffer((2,), "float32"), B: T.Buffer((2,), "float32"), C: T.Buffer((2,), "float32")):
            for i in range(2):
                C[i] = A[i] - B[i]
        @R.function
        def main(x: R.Tensor((2,), "float32"), y: R.Tensor((2,), "float32")):
            return R.call_tir(Model.gap, (x, y), x.ty)
    @relax.transform.function_pass(opt_level=0, name="Swap")
    def swap(function, *_):
        return relax.Function(list(function.params)[::-1], function.body, function.ret_ty, attrs=function.attrs)
    call(swap(relax.transform.AnnotateTIROpPattern()(Model)), normal(2), normal(2))
    """)
    assert verdict["pass"] == "Swap"


def test_running_out_of_time_is_no_verdict(blame):
    verdict = blame("""
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((1,), "float32")):
        for i in range(10**8):
            A[0] = A[0] * T.float32(0.5) + T.float32(1)
    call_kernel(main, normal(1))
    """, timeout=4)  # fmt: skip
    assert (verdict["outcome"], verdict["failure"]) == ("unknown", None)
    assert "within the timeout of 4 s" in verdict["not_evaluated"][0]
