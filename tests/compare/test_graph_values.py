"""Values of runs that were fused, typed or scheduled differently."""

import random

import numpy as np
import pytest
import tvm
from disks import sql
from programs import call_kernel, logged, machine, matmul_function, prim_func, scale_function
from tvm import relax

import tracer
from tracer.adapter.versions.ir import TensorType
from tracer.compare.numbers import errors_between
from tracer.compare.rules import Tolerance

op, passes = relax.op, relax.transform
X = np.random.default_rng(0).integers(-3, 4, (4, 4)).astype("float32")


def graph(build):
    builder = relax.BlockBuilder()
    x = relax.Var("x", TensorType((4, 4), "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            result = builder.emit_output(build(x, builder.emit))
        builder.emit_func_output(result)
    return builder.get()


def run(module, *first, fuse=True, x=X):
    steps = [*first, passes.LegalizeOps(), passes.AnnotateTIROpPattern(), passes.FoldConstant()]
    with tracer.record(log_level=2) as recorded:
        module = tvm.transform.Sequential(steps + [passes.FuseOps(), passes.FuseTIR()] * fuse)(module)
        machine(module)["main"](tvm.runtime.tensor(x))
    return recorded


def layers(weights, x, emit):
    """Each layer has two projections, which only their weights tell apart."""
    for number, (left, right) in enumerate(weights):
        both = [emit(op.nn.relu(emit(op.matmul(x, relax.const(each))))) for each in (left, right)]
        x = emit(op.subtract(*both), f"layer{number}")
    return x


def small_integers(seed):
    """Sums of these are exact in any order, and in float16."""
    return np.random.default_rng(seed).integers(-1, 2, (3, 2, 4, 4)).astype("float32")


@pytest.mark.parametrize("seed", range(2))
def test_under_another_fusion_only_a_planted_change_is_found(seed):
    weights = small_integers(seed)
    changed, layer = weights.copy(), random.Random(seed).randrange(1, 3)
    changed[layer] += 1
    fused = run(graph(lambda *arguments: layers(weights, *arguments)))
    plain, other = (run(graph(lambda *arguments, w=w: layers(w, *arguments)), fuse=False) for w in (weights, changed))
    same = tracer.diff(fused, plain, only="values")
    assert (same.same, same.value, same.compared["tensor"]) == (None, None, 3 * 2 + 2)
    assert "9 kernel outputs of run 2 with no counterpart" in same.not_compared[0]
    forward, backward = tracer.diff(fused, other).value, tracer.diff(other, fused).value
    kernels = [each.id for each in other.entries() if each.kind == "call" and each.parent == forward.caller.call]
    assert forward.call in kernels[5 * layer : 5 * (layer + 1)]
    assert (forward.index, forward.a, forward.b) == (backward.index, backward.b, backward.a)


def test_float16_names_the_first_layer_that_leaves_the_tolerance():
    weights = small_integers(0)
    weights[1] *= np.float32(1.0004)  # float16 rounds this to 1.
    module = graph(lambda *arguments: layers(weights, *arguments))
    single, half = run(module), run(module, passes.ToMixedPrecision())
    result = tracer.diff(single, half, diff_rtol=1e-5)
    first = np.maximum(X @ weights[0, 0], 0) - np.maximum(X @ weights[0, 1], 0)
    candidates = [np.maximum(first @ each, 0) for each in weights[1]]
    value = result.value
    assert (value.dtypes, result.ir.pass_name) == (("float32", "float16"), "ToMixedPrecision")
    assert any(value.a == pytest.approx(each[value.index], rel=1e-6) for each in candidates)
    assert value.b == pytest.approx(value.a / 1.0004, rel=1e-6)
    assert tracer.diff(single, half, diff_rtol=1e-3, diff_atol=0.05).value is None


def test_a_value_that_a_rewrite_gave_another_meaning_is_not_compared():
    left, right = small_integers(1)[0]
    twice = run(graph(lambda x, emit: op.matmul(emit(op.matmul(x, relax.const(left))), relax.const(right))))
    once = run(graph(lambda x, _: op.matmul(x, relax.const(left @ right))))
    result = tracer.diff(twice, once, only="values")
    assert (result.same, len(result.not_compared)) == (None, 2)


def test_kernels_of_one_name_that_do_other_jobs_are_not_compared():
    left_first = run(graph(lambda x, emit: op.matmul(emit(op.matmul(x, x)), x)), fuse=False)
    right_first = run(graph(lambda x, emit: op.matmul(x, emit(op.matmul(x, x)))), fuse=False)
    result = tracer.diff(left_first, right_first, only="values")
    assert (result.same, result.compared["tensor"]) == (None, 3)


@pytest.mark.parametrize("seed", range(3))
def test_a_planted_element_is_found_in_the_call_that_has_it(record, seed):
    generator = np.random.default_rng(seed)
    inputs = generator.standard_normal((5, 4, 4), "float32")
    call, *index = generator.integers(0, 4, 3).tolist()
    edited = inputs.copy()
    edited[call, *index] = np.nextafter(inputs[call, *index], np.float32("inf"))

    def work(batches):
        kernel = tvm.compile(scale_function(), target="llvm")
        for batch in batches:
            kernel(*map(tvm.runtime.tensor, (batch, np.full(4, 2, "float32"), np.zeros_like(batch))))

    a, b = record(work, inputs), record(work, [inputs[4], *edited[:4]])
    value, mirrored = tracer.diff(a, b).value, tracer.diff(b, a).value
    assert (value.role, list(value.index), value.differing, value.ulp_error) == ("input", index, 1, 1)
    assert (value.a, value.b) == (mirrored.b, mirrored.a) == (inputs[call, *index], edited[call, *index])
    assert tracer.diff(a, b, diff_rtol=2e-7).same is True


def test_errors_are_as_defined():
    a = np.array([1, np.nan, 100, -0.0, np.inf, 5, -(2.0**-24)], "float16")
    b = np.array([1, np.nan, 101, 0.0, np.inf, np.inf, 2.0**-24], "float16")
    exact, loose = (errors_between(a, b, each) for each in (Tolerance(), Tolerance(1e-3, 0.01)))
    assert exact == (2, 4, 4, 1, 1.0, 2.0, 1 / np.spacing(np.float16(100)), 5)
    assert (loose.first, loose.differing) == (5, 1)
    large = np.array([2**62, 2**62 + 3])
    assert errors_between(large, large[::-1], Tolerance(2))[:5] == (0, 2, 2, 0, 3.0)


def test_a_sample_within_the_tolerance_is_not_the_same(record):
    def work(value):
        a = np.full((2000, 4), value, "float32")
        call_kernel(scale_function(rows=2000), a, np.ones(4, "float32"), np.zeros_like(a))

    a, b = (record(work, value, max_tensor_bytes=16) for value in (1, 1.001))
    loose, tight = (tracer.diff(a, b, diff_atol=each) for each in (0.01, 1e-6))
    assert (loose.same, "beyond its sample" in loose.not_compared[0]) == (None, True)
    assert (tight.same, tight.value.is_sample) == (False, True)


def test_stores_of_another_schedule_are_matched_by_buffer_and_index():
    def reordered():
        schedule = tvm.s_tir.Schedule(matmul_function())
        i, j, k = schedule.get_loops(schedule.get_sblock("C"))
        schedule.reorder(k, j, i)
        return schedule.mod["main"]

    changed = X.copy()
    changed[2, 1] += 1
    plain, _ = logged(matmul_function(), X, X, np.zeros_like(X))
    other, _ = logged(reordered(), X, X, np.zeros_like(X))
    result = tracer.diff(plain, other, only="values")
    assert (result.same, result.compared["store"]) == (True, 16 * 5)
    edited, _ = logged(reordered(), X, changed, np.zeros_like(X))
    output = tracer.diff(plain, edited).tensors[-1]
    assert (output.role, output.differing) == ("output", int((X @ changed != X @ X).sum()))


def test_a_scratch_element_that_ends_up_otherwise_is_found_under_another_order():
    def kernel(loops, last):
        function = prim_func(f"""
            def main(C: T.Buffer((2, 3), "int32")):
                S = T.alloc_buffer((2, 3), "int32")
                for {loops}:
                    S[i, j] = T.Select(i + j == 3, {last}, 1)
                    C[i, j] = T.min(S[i, j], 1)
        """)
        return logged(function, np.zeros((2, 3), "int32"))[0]

    value = tracer.diff(kernel("i, j in T.grid(2, 3)", 5), kernel("j, i in T.grid(3, 2)", 7)).value
    assert (value.role, value.buffer, value.index, value.a, value.b, value.differing) == ("store", "S", (1, 2), 5, 7, 1)


def test_the_store_behind_a_differing_element_is_named():
    def summing(last):
        a = tvm.te.placeholder((4, 4), name="A")
        k = tvm.te.reduce_axis((0, 4), "k")
        total = tvm.te.compute((4,), lambda i: tvm.te.sum(a[i, k] * tvm.tirx.Select(k == 2, last, 1.0), k), name="C")
        return logged(tvm.te.create_prim_func([a, total]), X + 4, np.zeros(4, "float32"))[0]

    value = tracer.diff(summing(1.0), summing(2.0)).value
    assert (value.role, value.index) == ("output", (0,))
    assert [store.new for store in value.stores] == [(X + 4)[0, :3] @ [1, 1, factor] for factor in (1, 2)]


@pytest.mark.parametrize("first", [(), (passes.ToMixedPrecision(),)], ids=["fusion", "precision"])
def test_a_run_without_recorded_graphs_is_compared_through_its_printed_ir(first):
    weights = small_integers(0)
    changed = weights.copy()
    changed[1, 1] += 1
    a, b = (
        run(graph(lambda *given, w=w: layers(w, *given)), *own, fuse=bool(own) or w is weights)
        for w, own in [(weights, ()), (changed, first)]
    )
    recorded = tracer.diff(a, b).as_dict()
    assert sql("SELECT DISTINCT run FROM attachments WHERE role = 'graph' ORDER BY 1") == [(1,), (2,)]
    sql("DELETE FROM attachments WHERE role = 'graph' AND run = 1")
    parsed = tracer.diff(a, b).as_dict()
    assert (parsed["value"], parsed["compared"]) == (recorded["value"], recorded["compared"])
    assert recorded["value"]["a"] != recorded["value"]["b"]
