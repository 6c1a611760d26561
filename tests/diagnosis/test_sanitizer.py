import re

import numpy as np
import pytest
import tvm
from gpu_programs import CUDA, by_dlight, gpu_kernel, pipelined_copy, product, wmma_product
from programs import graph, machine, prim_func
from tvm import relax, te, tirx
from tvm.s_tir import dlight

from tracer.diagnosis.sanitizer.report import Options
from tracer.diagnosis.sanitizer.watching import Checking
from tracer.pipeline.nodes import kernel_pass, operator_name, rewritten

NO_SYNC = {"disabled_pass": ["s_tir.ThreadSync"]}
REVERSE = "S[tx] = A[tx]\nB[tx] = S[63 - tx]"


def checked(program, **options):
    checking = Checking(Options.of(**options))
    try:
        program()
    except BaseException:
        checking.abandon()
        raise
    return checking.finish()


def compiled(source, target=CUDA, context=None, **options):
    """`source` is a kernel, or a function that schedules one."""

    def program():
        with tvm.transform.PassContext(**(context or {})):
            tvm.compile(source if isinstance(source, tirx.PrimFunc) else source(), target)

    return checked(program, **options)


def with_pass_after(monkeypatch, factory, extra):
    original = getattr(tvm.s_tir.transform, factory)
    monkeypatch.setattr(tvm.s_tir.transform, factory, lambda: tvm.transform.Sequential([original(), extra]))


def summary(report):
    return [(each.kind, each.buffer, each.pass_name) for each in report.findings]


def test_a_kernel_that_relies_on_the_added_barrier_is_clean():
    report = compiled(gpu_kernel(REVERSE))
    assert report.status == 0 and [(each.kernel, each.arguments) for each in report.checked] == [("main", "seeded")]


def test_a_missing_barrier_is_put_down_to_the_pass_that_did_not_run():
    (finding,) = compiled(gpu_kernel(REVERSE), context=NO_SYNC).findings
    assert (finding.kind, finding.buffer, finding.pass_name, finding.count) == ("race", "S", "s_tir.ThreadSync", 64)
    writer, reader = (each["thread"][0] for each in finding.threads)
    assert finding.index == [writer] == [63 - reader] and finding.cure.before.text.startswith("B[")
    assert finding.accesses[1].pattern[:2] == [(0, [63]), (1, [62])]


def test_an_author_who_places_the_barriers_owns_the_missing_one():
    body = "for i in range(2):\n S[tx] = A[tx]\n SYNC\n B[tx] = S[63 - tx]"
    (finding,) = compiled(gpu_kernel(body), context=NO_SYNC).findings
    assert (finding.pass_name, finding.origin) == (None, "source") and finding.cure.before.text.startswith("S")


def test_all_findings_are_reported_and_repeats_are_folded():
    body = "for i in T.unroll(3):\n B[0] = A[tx + i]\nif tx < 3:\n SYNC"
    report = compiled(gpu_kernel(body), context=NO_SYNC)
    assert sorted(summary(report), key=str) == [
        ("barrier", None, None),
        ("out_of_bounds", "A", None),
        ("race", "B", None),
    ]
    assert not any(each.cure for each in report.findings)


def test_a_pass_that_drops_barriers_is_named_and_the_cure_is_found(monkeypatch):
    def drop(node):
        return tirx.Evaluate(0) if operator_name(node.value) == "tvm_storage_sync" else node

    with_pass_after(monkeypatch, "InferFragment", kernel_pass("Drop", lambda f: rewritten(f, [(tirx.Evaluate, drop)])))
    report = compiled(lambda: by_dlight(product(32, 32, 32), dlight.gpu.Matmul()))
    assert {(kind, name[0], culprit) for kind, name, culprit in summary(report)} == {
        ("race", each, "Drop") for each in "AB"
    }
    assert all(each.cure for each in report.findings)


def test_a_dropped_wait_is_a_race_with_the_copy(monkeypatch):
    def drop(node):
        return node.body.body if node.attr_key == "async_wait_queue_scope" else node

    context = {"config": {"tirx.use_async_copy": True}}
    assert compiled(pipelined_copy(), context=context).status == 0
    with_pass_after(monkeypatch, "InferFragment", kernel_pass("Drop", lambda f: rewritten(f, [(tirx.AttrStmt, drop)])))
    report = compiled(pipelined_copy(), context=context)
    assert set(summary(report)) == {("race", "S", "Drop")}
    assert any("asynchronous" in each.reason for each in report.findings)


def test_matrix_loads_are_checked_like_other_accesses():
    assert compiled(wmma_product(8)).status == 0
    assert summary(compiled(wmma_product(), context=NO_SYNC)) == [("race", "S", "s_tir.ThreadSync")]
    assert summary(compiled(wmma_product(4))) == [("misaligned", "S", None)]


def test_a_rule_of_dlight_is_named():
    class Careless(dlight.ScheduleRule):
        def apply(self, function, target, tunable):
            return tvm.s_tir.Schedule(gpu_kernel("B[0] = A[tx]"))

    a = te.placeholder((64,), name="A")
    (finding,) = compiled(lambda: by_dlight([a, te.compute((64,), lambda i: a[i], "B")], Careless())).findings
    assert finding.pass_name == "ApplyDefaultSchedule" and "Careless" in finding.cause


def test_an_index_that_strays_from_its_axis_is_found_though_it_stays_in_the_buffer():
    kernel = prim_func("""
        def main(A: T.Buffer((3, 8), "float32"), B: T.Buffer((2, 8), "float32")):
            for i in T.thread_binding(2, thread="blockIdx.x"):
                for j in T.thread_binding(8, thread="threadIdx.x"):
                    B[i, j] = A[i, j + 1]
    """)
    (finding,) = compiled(kernel).findings
    assert (finding.kind, finding.buffer, finding.index) == ("out_of_bounds", "A", [0, 8])


UNGUARDED = """
    def main(a: T.handle, b: T.handle):
        n = T.int32()
        A = T.match_buffer(a, (n,), "float32")
        B = T.match_buffer(b, (n,), "float32")
        {}
        for i in T.thread_binding((n + 31) // 32, thread="blockIdx.x"):
            for j in T.thread_binding(32, thread="threadIdx.x"):
                B[i * 32 + j] = A[0]
"""


def test_symbolic_sizes_are_awkward_unless_given_or_assumed():
    kernel = prim_func(UNGUARDED.format(""))
    assert summary(compiled(kernel)) == [("out_of_bounds", "B", None)]
    assert compiled(kernel, shapes={"n": 64}).status == compiled(kernel, shapes={"A": [96]}).status == 0
    assert compiled(kernel, shapes={"n": 70}).findings[0].index == [70]
    assert compiled(prim_func(UNGUARDED.format("assert n % 32 == 0, 'whole tiles'"))).status == 0
    assert "--shape m" in str(compiled(kernel, shapes={"n": 64, "m": 1}).not_checked[0])


@pytest.mark.parametrize("tile", [256, 1024])
@pytest.mark.parametrize("assumption", ["", "assert n % 32 == 0, 'whole warps'"])
def test_a_symbolic_size_fills_several_blocks_however_large_they_are(tile, assumption):
    def report(index):
        store = f"if i * {tile} + j < n: B[{index}] = A[i * {tile} + j]"
        source = UNGUARDED.replace("31) // 32", f"{tile - 1}) // {tile}").replace("binding(32", f"binding({tile}")
        return compiled(prim_func(source.replace("B[i * 32 + j] = A[0]", store).format(assumption)))

    assert summary(report("j")) == [("race", "B", None)]
    right = report(f"i * {tile} + j")
    assert right.status == 0 and (size := max(each.sizes["n"] for each in right.checked)) > tile
    assert f", {size}; --shape" in str(right)


def test_a_symbolic_size_takes_a_strided_loop_round_twice():
    loop = "for k in T.serial(j, n, step=512): B[j] = A[k + k // 512 * n]"
    source = UNGUARDED.replace("(n + 31) // 32", "1").replace("B[i * 32 + j] = A[0]", loop).format("")
    assert summary(compiled(prim_func(source))) == [("out_of_bounds", "A", None)]


@pytest.mark.parametrize(
    ("body", "status"),
    [("B[tx] = A[I[tx]]", 0), ("B[tx] = A[I[tx] - 5]", 0), ("B[I[tx]] = A[tx]", 3), ("B[tx + 1] = A[I[tx]]", 1)],
)
def test_made_up_indices_cause_no_finding(body, status):
    assert compiled(gpu_kernel(body, more=', I: T.Buffer((64,), "int32")')).status == status


@pytest.mark.parametrize("loop", ['T.thread_binding(8, thread="threadIdx.x")', "T.parallel(8)"])
def test_an_index_that_strays_beside_a_made_up_one_is_found(loop):
    target = "llvm" if "parallel" in loop else CUDA
    (finding,) = compiled(cpu_kernel(f"for i in {loop}: B[0, i] = A[I[0], i + 1]"), target).findings
    assert (finding.kind, finding.buffer, finding.index[1]) == ("out_of_bounds", "A", 8)


@pytest.mark.parametrize("loop", ['T.thread_binding(8, thread="threadIdx.x")', "T.parallel(8)"])
@pytest.mark.parametrize(("threshold", "status"), [(0, 0), (100, 3)])
def test_a_branch_that_seeded_data_never_takes_is_not_clean(loop, threshold, status):
    kernel = cpu_kernel(f"for i in {loop}:\n if A[0, i] > {threshold}:\n  B[1, i] = 7")
    report = compiled(kernel, "llvm" if "parallel" in loop else CUDA)
    assert report.status == status and all("7.0" in each.reason for each in report.not_checked)


def test_a_made_up_divisor_of_zero_does_not_end_the_check():
    assert compiled(gpu_kernel("B[tx] = B[tx] // A[tx]", dtype="int32")).status == 0
    assert summary(compiled(gpu_kernel("B[0] = tx // A[tx]", dtype="int32"))) == [("race", "B", None)]


@pytest.mark.parametrize("shapes", [{"n": [32, 32]}, {"A": [32, 1]}, {"n": 64, "A": [32]}])
def test_a_shape_that_fits_no_kernel_is_listed(shapes):
    report = compiled(prim_func(UNGUARDED.format("assert n % 32 == 0, 'whole tiles'")), shapes=shapes)
    assert report.status == 3 and "can be that" in report.not_checked[0].reason


def test_a_given_size_is_checked_though_the_kernel_is_called():
    kernel = prim_func(re.sub(r'T.thread_binding\((.*), thread=".*"', r"range(\1", UNGUARDED.format("")))
    arrays = [tvm.runtime.tensor(np.zeros(32, "float32")) for _ in range(2)]
    assert checked(lambda: tvm.compile(kernel, "llvm")(*arrays), shapes={"n": 70}).findings[0].index == [70]


def test_what_cannot_be_evaluated_is_not_clean():
    report = compiled(gpu_kernel('B[tx] = T.call_extern("float32", "mystery", A[tx])'))
    assert report.status == 3 and report.checked == [] and "mystery" in report.not_checked[0].reason


def test_a_type_that_cannot_be_made_up_is_not_clean():
    report = compiled(gpu_kernel("B[tx] = A[tx]", more=', Q: T.Buffer((64,), "int4")'))
    assert report.status == 3 and "int4" in report.not_checked[0].reason


def test_a_large_grid_is_sampled_unless_all_blocks_are_asked_for():
    body = "for i in range(64):\n r[0] = A[tx]\nB[bx * 64 + tx] = r[0]"
    kernel = gpu_kernel(body, blocks=8192, size=8192 * 64)
    (sample,), (whole,) = (compiled(kernel, all_blocks=each).checked for each in (False, True))
    assert sample.checked_blocks < sample.blocks == whole.checked_blocks


def test_a_slow_kernel_is_not_checked():
    report = compiled(gpu_kernel("for i in range(100000000):\n B[tx] = A[tx]"), timeout=0.2)
    assert report.status == 3 and "--timeout" in report.not_checked[0].reason


def cpu_kernel(body):
    signature = 'def main(A: T.Buffer((8, 8), "float32"), I: T.Buffer((8,), "int32"), B: T.Buffer((8, 8), "float32")):'
    return prim_func(signature + "".join(f"\n    {line}" for line in body.split("\n")))


def called(kernel, indices):
    arrays = np.zeros((8, 8), "float32"), np.array(indices, "int32"), np.zeros((8, 8), "float32")
    return checked(lambda: tvm.compile(kernel, "llvm")["main"](*map(tvm.runtime.tensor, arrays)))


@pytest.mark.parametrize(
    ("body", "racy"),
    [
        ("for i in T.parallel(8):\n for j in range(8): B[i, j] = B[i, j] + A[j, i]", None),
        ('for i in T.parallel(8):\n t = T.alloc_buffer((1,), "float32")\n t[0] = A[i, 0]\n B[i, 0] = t[0]', None),
        ("for i in T.parallel(8): B[0, 0] = 1", None),
        ("for i in T.parallel(8):\n for j in range(8): B[0, j] = B[0, j] + A[i, j]", "B"),
        ("for i in T.parallel(7): B[i, 0] = B[i + 1, 0]", "B"),
        ("for i in T.parallel(8): B[0, 0] = A[i, 0]", "B"),
        (
            't = T.alloc_buffer((8,), "float32")\nfor i in T.parallel(8):\n t[0] = A[i, 0]\n B[i, 0] = t[0]',
            "t",
        ),
    ],
)
def test_parallel_loops_are_checked_though_the_data_hides_the_race(body, racy):
    report = called(cpu_kernel(body), range(8))
    assert {each[:2] for each in summary(report)} == ({("race", racy)} if racy else set())
    assert report.checked[0].arguments == "real" and not report.not_checked


def test_equal_integers_hide_no_race():
    assert summary(called(cpu_kernel("for i in T.parallel(8): B[0, 0] = I[i]"), [0] * 8)) == [("race", "B", None)]


@pytest.mark.parametrize("loop", ["T.parallel(8)", 'T.thread_binding(8, thread="threadIdx.x")'])
@pytest.mark.parametrize(
    "flag",
    [
        "T.Cast('float32', T.isnan(A[0, i]))",
        "T.if_then_else(A[0, i] > 1e20, 1.0, 0.0)",
        "T.floor(T.abs(A[0, i]) / 255)",
        "T.max(A[0, i], 100)",
        "T.Select(I[i] > 100, 1.0, 0.0)",
        "T.Select(A[0, i] == -1, 1.0, 0.0)",
        "T.Select(A[0, i] != B[1, i], 1.0, 0.0)",
        "T.Select(I[i] == 2147483647, 1.0, 0.0)",
    ],
)
def test_a_flag_that_tame_data_makes_equal_hides_no_race(loop, flag):
    report = compiled(cpu_kernel(f"for i in {loop}: B[0, 0] = {flag}"), "llvm" if "parallel" in loop else CUDA)
    assert summary(report) == [("race", "B", None)]
    agreed = cpu_kernel(f"for i in {loop}: B[0, 0] = {flag.replace('i]', '0]')}")
    assert compiled(agreed, "llvm" if "parallel" in loop else CUDA).status == 0


def test_a_maximum_that_starts_from_minus_infinity_is_not_fed_nan():
    body = "B[0, 0] = T.max(T.max(T.float32('-inf'), A[0, i % 2]), A[0, 1 - i % 2])"
    assert compiled(cpu_kernel(f'for i in T.thread_binding(8, thread="threadIdx.x"): {body}')).status == 0


@pytest.mark.parametrize(("store", "status"), [("B[0, i] = 1", 0), ("B[0, 0] = i", 3)])
def test_a_long_loop_of_other_floats_is_clean_only_if_any_floats_are(store, status):
    def program():
        kernel = tvm.compile(cpu_kernel(f"for i in T.parallel(8):\n if A[0, i] > 100: {store}"), "llvm")
        for step in range(40):
            a, b = np.zeros((2, 8, 8), "float32")
            a[0, step % 8] = 200 + step
            kernel(*map(tvm.runtime.tensor, [a, np.zeros(8, "int32"), b]))

    report = checked(program)
    assert report.status == status and ("not on the floats of 8 calls of main" in str(report)) == (status == 0)


@pytest.mark.parametrize(("index", "status"), [("i * 1024 + j", 0), ("j", 1)])
def test_only_the_tiled_size_of_a_large_array_grows(index, status):
    kernel = prim_func(f"""
        def main(a: T.handle):
            b, m, n = T.int64(), T.int64(), T.int64()
            A = T.match_buffer(a, (b, m, n), "float32")
            for i in T.thread_binding((n + 1023) // 1024, thread="blockIdx.x"):
                for j in T.thread_binding(T.int64(1024), thread="threadIdx.x"):
                    if i * 1024 + j < n:
                        A[b - 1, m - 1, {index}] = i
    """)
    report = compiled(kernel)
    assert report.status == status and report.checked[-1].shapes == {"A": [3, 3, 1047]}


def test_a_flag_of_made_up_integers_is_not_clean():
    flag = gpu_kernel("B[0] = T.if_then_else(A[tx] > 100, 1, 0)", dtype="int32")
    assert compiled(flag).status == 3


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("if A[0, i] > 100: B[0, 0] = B[0, 0] + 1", "race"),
        ("B[0, i] = T.if_then_else(A[0, i] > 100, A[1, i + 1], 0.0)", "out_of_bounds"),
    ],
)
def test_a_later_call_whose_floats_lead_other_threads_into_a_branch_is_checked(body, kind):
    def program():
        kernel = tvm.compile(cpu_kernel(f"for i in T.parallel(8):\n {body}"), "llvm")
        for outliers in ([3], [3, 7]):
            a, b = np.zeros((2, 8, 8), "float32")
            a[0, outliers] = 200
            kernel(*map(tvm.runtime.tensor, [a, np.zeros(8, "int32"), b]))

    assert [each.kind for each in checked(program).findings] == [kind]


def test_a_later_call_whose_floats_take_another_branch_is_checked():
    def program():
        kernel = tvm.compile(cpu_kernel("for i in T.parallel(8):\n if A[0, i] > 0: B[0, 0] = i"), "llvm")
        for value in (0, 0, 1, 2):
            a, b = np.full((8, 8), value, "float32"), np.zeros((8, 8), "float32")
            kernel(*map(tvm.runtime.tensor, [a, np.zeros(8, "int32"), b]))

    report = checked(program)
    assert summary(report) == [("race", "B", None)] and len(report.checked) == 3


def test_branches_on_sizes_and_numbers_are_taken_or_listed():
    quick_path = UNGUARDED.format("").replace("B[i * 32 + j] = A[0]", "if n % 32 == 0: B[i * 32 + j + 1] = A[0]")
    assert compiled(prim_func(quick_path)).findings[0].index == [128]
    flagged = gpu_kernel("if mode == 3: B[tx + 1] = 0", more=", mode: T.int32")
    assert [compiled(flagged, shapes=each).status for each in ({}, {"mode": 2}, {"mode": 3})] == [3, 0, 1]


def test_a_bad_index_in_the_input_is_not_put_down_to_the_pass_that_made_the_kernel():
    table, indices = np.zeros((4, 2), "float32"), np.array([1, 4])
    module = graph(lambda table, at: relax.op.take(table, at, 0), table=((4, 2), "float32"), at=((2,), "int64"))
    report = checked(lambda: machine(module)["main"](*map(tvm.runtime.tensor, [table, indices])))
    (finding,) = report.findings
    assert (finding.index, finding.origin, finding.pass_name) == ([4, 0], "unknown", None)


def test_real_indices_decide():
    scatter = cpu_kernel("for i in T.parallel(8): B[I[i], 0] = B[I[i], 0] + A[i, 0]")
    assert called(scatter, range(8)).status == 0
    (finding,) = called(scatter, [0, 1, 2, 3, 4, 5, 6, 2]).findings
    assert finding.index == [2, 0] and sorted(each["iteration"] for each in finding.threads) == [2, 7]


def test_on_a_cpu_the_check_goes_on_past_a_fault():
    report = compiled(
        cpu_kernel("for i in range(8): B[7, i] = A[7, i + 1]\nfor i in range(8): B[0, i - 1] = 1"), "llvm"
    )
    assert [(each.buffer, each.index) for each in report.findings] == [("A", [7, 8]), ("B", [0, -1])]


def test_a_schedule_step_is_told_from_a_pass():
    def schedule():
        made = tvm.s_tir.Schedule(
            cpu_kernel('for i in range(8):\n with T.sblock("B"):\n  v = T.axis.spatial(8, i)\n  B[0, v // 2] = A[v, 0]')
        )
        made.parallel(*made.get_loops(made.get_sblock("B")))
        return made.mod

    (finding,) = compiled(schedule, "llvm").findings
    assert (finding.origin, finding.pass_name) == ("schedule", None) and "parallel" in finding.cause
