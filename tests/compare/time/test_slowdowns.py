"""Real runs, whose times are then set in the database, so that no test depends on the machine's speed."""

import itertools
import json
import sqlite3
import time

import numpy as np
import pytest
import tvm
from programs import WEIGHTS, X, layer, machine, module_pass, scale_function
from tvm import relax

import tracer
from tracer.api.runs import reader_of
from tracer.store.read.call_times import timed_calls

MS = 10**6


def set_times(run, factors=(1,), **milliseconds):
    """A kernel takes a millisecond unless it is named. The program's calls take turns at the `factors`."""
    with sqlite3.connect("log_files/debug.db") as connection:

        def calls(parent):
            query = "SELECT id, text, started FROM entries WHERE run = ? AND parent = ? AND kind = 'call' ORDER BY id"
            return connection.execute(query, [run.id, parent]).fetchall()

        def set_time(entry, name, started, factor):
            inner = [set_time(*each, factor) for each in calls(entry)]
            length = sum(inner) or int(milliseconds.get(name, 1) * factor * MS)
            query = "UPDATE entries SET ended = ?, fields = '{}' WHERE run = ? AND id = ?"
            connection.execute(query, [started + length, run.id, entry])
            return length

        for call, factor in zip(calls(0), itertools.cycle(factors), strict=False):
            set_time(*call, factor)
        connection.execute("UPDATE entries SET fields = json_set(fields, '$.cpu_seconds', 0.01) WHERE kind = 'pass'")
    return tracer.open().run(run.id)


def set_field(run, text, name, value):
    with sqlite3.connect("log_files/debug.db") as connection:
        query = "UPDATE entries SET fields = json_set(fields, ?, json(?)) WHERE run = ? AND text = ?"
        connection.execute(query, [f"$.{name}", json.dumps(value), run.id, text])
    return tracer.open().run(run.id)


def graph(steps=lambda schedule: None, fuse=False, calls=6, target="llvm", **parts):
    def schedule_matmul(module):
        module, schedule = module.clone(), tvm.s_tir.Schedule(module["matmul"])
        steps(schedule)
        module["matmul"] = schedule.mod["main"]
        return module

    module = relax.transform.AnnotateTIROpPattern()(relax.transform.LegalizeOps()(layer(**parts)))
    module = relax.transform.FuseTIR()(relax.transform.FuseOps(2 * fuse)(module))
    module = module if fuse else module_pass("MySchedules", schedule_matmul)(module)
    main = relax.VirtualMachine(tvm.compile(module, tvm.target.Target(target)), tvm.cpu())["main"]
    for _ in range(calls):
        main(tvm.runtime.tensor(X))


def vectorized(schedule):
    _, column, reduction = schedule.get_loops("matmul")
    schedule.reorder(reduction, column)
    schedule.vectorize(column)


def parallel(schedule):
    schedule.parallel(schedule.get_loops("matmul")[0])


def reordered(schedule):
    schedule.reorder(*reversed(schedule.get_loops("matmul")))


def tiled(schedule):
    schedule.unroll(schedule.split(schedule.get_loops("matmul")[1], [2, 4])[1])


def staged(schedule):
    schedule.cache_read("matmul", 0, "global")


@pytest.mark.parametrize(
    ("quick", "slow", "pass_name", "cause"),
    [
        ({"steps": vectorized}, {}, "MySchedules", "a loop lost vector width: 8 lanes became 1"),
        ({"steps": parallel}, {}, "MySchedules", "a loop lost its threads"),
        ({}, {"steps": reordered}, "MySchedules", "its loops run in another order"),
        (
            {"steps": tiled},
            {},
            "MySchedules",
            "its busiest loops are tiled differently: 2 x 2 x 4 x 4 became 2 x 8 x 4",
        ),
        ({"steps": tiled}, {}, "MySchedules", "a loop is no longer unrolled"),
        ({}, {"steps": staged}, "MySchedules", "an extra copy inside the kernel"),
        ({"fuse": True}, {}, "FuseOps", "no longer fused: 1 call of a kernel became 2"),
        ({}, {"target": {"kind": "llvm", "opt-level": 0}}, "tirx.BindTarget", "another target: its opt-level changed"),
    ],
)
def test_a_slower_kernel_is_named_with_its_pass_and_its_cause(record, quick, slow, pass_name, cause):
    a, b = set_times(record(lambda: graph(**quick))), set_times(record(lambda: graph(**slow)), matmul=7)
    found = tracer.diff(a, b).as_dict()["time"]
    assert (found["kernel"], found["pass"]) == ("matmul", pass_name) and cause in found["causes"]
    assert (found["a"], found["b"]) == pytest.approx((0.001, 0.008 if "fuse" in quick else 0.007))


def test_a_pass_that_was_given_another_model_is_not_left_as_the_cause(record):
    a, b = (record(lambda each: graph(weights=each), np.ones((4, columns), "float32")) for columns in (8, 64))
    found = tracer.diff(set_times(a), set_times(b, matmul=8)).time
    assert found.causes == ["other work: 64 stores became 512", "main, which calls it, differs earlier: from the start"]


def test_the_exit_status_of_only_time(project, record):
    quick = set_times(record(graph, vectorized))
    set_times(record(graph), matmul=1.05)
    set_times(record(graph), matmul=3)
    set_times(record(lambda: graph(calls=2)), matmul=3)
    set_times(record(graph), factors=[1, 2.5, 1.7, 4, 3])
    printed = [
        project.tracer("diff", quick.id, other, "--only", "time", status=status).stdout
        for other, status in [(2, 0), (3, 1), (4, 3), (5, 3)]
    ]
    assert printed[0].startswith("run 2 takes the same time as run 1, within their noise")
    assert "main: 2.0 ms -> 4.0 ms a call, 2.0 times as slow" in printed[1]
    assert "tracer diff 1 3 --pass MySchedules --function matmul" in printed[1]
    assert "2 measurements cannot show noise. Call it five times or more" in printed[2]
    assert "quiet" in printed[3]
    assert project.tracer("diff", "3", "1", "--only", "time", status=1).stdout.startswith("run 1 is faster than run 3")
    project.tracer("diff", "1", "4", "--only", "time", "--bisect", status=125)


def test_the_same_code_on_a_slower_machine_is_no_alarm(record):
    a, b = set_times(record(graph)), set_times(record(graph), factors=[3])
    result = tracer.diff(a, b)
    assert result.same and result.time is None and "so the machine or the inputs' values differ" in str(result)
    assert tracer.diff(a, b, only="time").same is None


def test_a_changed_kernel_that_moves_with_all_the_others_is_not_accused(record):
    a, b = set_times(record(graph, vectorized)), set_times(record(graph), factors=[3])
    result = tracer.diff(a, b, only="time")
    assert (result.same, result.time) == (None, None) and "do not account for that" in str(result)


def test_a_call_that_waited_for_a_processor_is_not_accused(record):
    def scale(target):
        kernel = tvm.compile(scale_function(), tvm.target.Target(target))
        for _ in range(6):
            kernel(*(tvm.runtime.tensor(np.ones(shape, "float32")) for shape in [(4, 4), 4, (4, 4)]))

    a = set_field(set_times(record(scale, "llvm"), main=10), "main", "cpu_seconds", 0.01)
    b = set_times(record(scale, {"kind": "llvm", "opt-level": 0}), main=30)
    assert tracer.diff(a, set_field(b, "main", "cpu_seconds", 0.03)).time.kernel == "main"
    result = tracer.diff(a, set_field(b, "main", "cpu_seconds", 0.01))
    assert result.time is None and "waited for a processor" in str(result)


def test_larger_inputs_are_named_as_the_cause(record):
    def scale(rows):
        kernel = tvm.compile(function, "llvm")
        for _ in range(6):
            kernel(*(tvm.runtime.tensor(np.ones(shape, "float32")) for shape in [(rows, 4), 4, (rows, 4)]))

    function = scale_function(rows=tvm.te.var("rows"))
    found = tracer.diff(set_times(record(scale, 4)), set_times(record(scale, 64), main=9), only="time").time
    assert (
        found.pass_name is None and "the inputs differ: A was float32[4, 4], and is float32[64, 4]" in found.causes[0]
    )


def small_and_large_calls(target, small_calls, large_calls):
    kernel = tvm.compile(scale_function(rows=tvm.te.var("rows")), tvm.target.Target(target))
    for rows in [64, *[4] * small_calls] * large_calls:
        kernel(*(tvm.runtime.tensor(np.ones(shape, "float32")) for shape in [(rows, 4), 4, (rows, 4)]))


@pytest.mark.parametrize(("large_calls", "same"), [(6, False), (2, None)])
def test_small_calls_do_not_hide_that_the_large_ones_are_slower(record, large_calls, same):
    a = set_times(record(small_and_large_calls, "llvm", 8, large_calls), factors=[10, *[1] * 8])
    slow = {"kind": "llvm", "opt-level": 0}
    b = set_times(record(small_and_large_calls, slow, 8, large_calls), factors=[500, *[1] * 8])
    result = tracer.diff(a, b, only="time")
    assert result.same is same
    assert ("main on float32[64, 4], " if same is False else "main on other shapes") in str(result)


@pytest.mark.parametrize(("prefill", "same"), [(20, True), (400, None)])
def test_one_slow_prefill_among_growing_steps_is_not_taken_for_a_stray(record, prefill, same):
    def decode():
        for rows in [500, *range(1, 30)]:
            kernel(*(tvm.runtime.tensor(np.ones(shape, "float32")) for shape in [(rows, 4), 4, (rows, 4)]))

    kernel = tvm.compile(scale_function(rows=tvm.te.var("rows")), "llvm")
    a, b = (set_times(record(decode), factors=[first, *[1] * 29]) for first in (20, prefill))
    assert tracer.diff(a, b, only="time").same is same


def test_the_sample_of_a_long_loop_has_its_rare_shapes(record):
    calls = timed_calls(reader_of(record(small_and_large_calls, "llvm", 700, 6)))["main"]
    assert sum(each.types[0] == "float32[64, 4]" for each in calls) == 6 and len(calls) < 2000


def test_each_use_of_the_evaluator_is_compared_with_its_own(record):
    def timed(target):
        arrays = [tvm.runtime.tensor(np.ones(shape, "float32")) for shape in [(4, 4), 4, (4, 4)]]
        for each in ("llvm", "llvm", target):
            tvm.compile(scale_function(), tvm.target.Target(each)).jit().time_evaluator("main", tvm.cpu())(*arrays)

    a, b = (set_times(record(timed, target)) for target in ("llvm", {"kind": "llvm", "opt-level": 0}))
    with sqlite3.connect("log_files/debug.db") as connection:
        calls = connection.execute("SELECT run, id FROM entries WHERE kind = 'call' ORDER BY run, started").fetchall()
        for seconds, call in zip([0.001] * 5 + [0.05], calls, strict=True):
            query = "UPDATE entries SET fields = ? WHERE run = ? AND id = ?"
            connection.execute(query, [json.dumps({"measured": [seconds] * 5}), *call])
    result = tracer.diff(*map(tracer.open().run, [a.id, b.id]), only="time")
    assert result.time.ratio == pytest.approx(50) and "timing 3 of 3: 1.0 ms -> 50.0 ms" in str(result)


def test_a_change_of_the_slow_calls_alone_is_not_called_the_same(record):
    a = set_times(record(lambda: graph(vectorized, calls=12)), factors=[1, 1, 2])
    b = set_times(record(lambda: graph(calls=12)), factors=[1, 1, 30])
    result = tracer.diff(a, b, only="time")
    assert result.same is None and "its quick calls agree" in str(result)


def test_a_saved_function_has_the_pass_that_changed_its_kernels(record):
    def timed(fuse):
        module = relax.transform.AnnotateTIROpPattern()(relax.transform.LegalizeOps()(layer()))
        saving = machine(relax.transform.FuseTIR()(relax.transform.FuseOps(2 * fuse)(module)))
        saving.save_function("main", "saved", tvm.runtime.tensor(X))
        saving.time_evaluator("saved", tvm.cpu(), repeat=5)()

    runs = [(record(timed, True), 0.001), (record(timed, False), 0.005)]
    a, b = (set_field(set_field(run, "saved", "cpu_seconds", 0), "saved", "measured", [x] * 5) for run, x in runs)
    assert tracer.diff(a, b, only="time").time.pass_name == "FuseOps"


def test_the_evaluators_own_results_are_kept_and_used(project, record):
    results = []

    def timed(columns):
        evaluator = machine(layer(WEIGHTS[:, :columns].copy())).time_evaluator("main", tvm.cpu(), number=2, repeat=5)
        results.append(evaluator(tvm.runtime.tensor(X)).results)

    a, b = record(timed, 4), record(timed, 8)
    (cost,) = a.stats().kernels or a.stats().functions
    assert (cost.count, cost.seconds) == (5, pytest.approx(sum(results[0])))
    a, b = (set_field(run, "main", "measured", [seconds] * 5) for run, seconds in [(a, 0.001), (b, 0.0053)])
    assert tracer.diff(a, b, only="time").time.ratio == pytest.approx(5.3)
    shown = project.tracer("show", "2").stdout
    assert "5.3 ms a call, the median of 5" in shown and "cpu_seconds" not in shown
    assert " 5.30 " in project.tracer("stats", "1", "2").stdout


def test_processor_time_leaves_out_a_wait(record):
    run = record(lambda: module_pass("Waits", lambda module: time.sleep(0.3) or module)(layer()))
    (cost,) = run.stats().passes
    assert cost.own_seconds - cost.cpu_seconds >= 0.29


def test_a_slower_compile_names_the_step_and_the_pass_that_made_its_input_larger(record):
    def unrolled(module):
        schedule = tvm.s_tir.Schedule(module)
        for loop in schedule.get_loops("C"):
            schedule.unroll(loop)
        return schedule.mod

    def build(is_unrolled):
        module = tvm.IRModule({"main": scale_function(rows=64)})
        tvm.compile(unrolled(module) if is_unrolled else module, "llvm")

    a, b = set_times(record(build, False)), set_times(record(build, True))
    a, b = (set_field(run, "llvm", "cpu_seconds", 0.1) for run in (a, b))
    assert tracer.diff(a, b, only="time").same
    result = tracer.diff(a, set_field(b, "llvm", "cpu_seconds", 2.0), only="time")
    found = result.as_dict()["compile_time"]
    assert (result.same, found["step"], found["grown_by"]) == (False, "llvm code generation", "tirx.UnrollLoop")
    assert "run 2 compiles slower than run 1" in str(result)


COPY = """
    import tvm
    from tvm import te

    A = te.placeholder((2,))
    tvm.compile(te.create_prim_func([A, te.compute((2,), lambda i: A[i])]), "llvm")
"""


def test_the_time_of_reading_an_edit_is_no_slower_compile(project):
    plain = project.run(COPY)
    ir, code = project.write("ir", plain.ir(after="FlattenBuffer")), project.write("code", plain.code())
    edited = tracer.run("program.py", replace={"FlattenBuffer": ir, "code": code})
    a, b = set_times(plain), set_times(edited)
    for step in ("tirx.FlattenBuffer", "llvm"):
        b = set_field(b, step, "cpu_seconds", 5.0)
    assert tracer.diff(a, b).compile_time is None
    assert tracer.diff(a, set_field(b, "tirx.RemoveNoOp", "cpu_seconds", 5.0)).compile_time.step == "tirx.RemoveNoOp"


def test_a_run_of_the_sanitizer_is_not_timed(project):
    plain = project.run(COPY)
    tracer.sanitize("program.py")
    result = tracer.diff(plain, set_field(project.last(), "llvm", "cpu_seconds", 5.0), only="time")
    assert result.same is None and "the work of blame or of the sanitizer" in str(result)
