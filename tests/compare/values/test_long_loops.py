"""Diffs of runs whose calls lie in blocks."""

import contextlib
import random
import shutil
import threading

import numpy as np
import pytest
import tvm
from harness import ROOT
from loops import START, loop, setting, stepper
from programs import scale_function

import tracer
from tracer.compare.values import long_loops

CALLS = 6000


@pytest.fixture(params=["in memory", "streamed"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(long_loops, "_MOST_CALLS_IN_MEMORY", 10**9 if request.param == "in memory" else 0)


@pytest.mark.parametrize("at", [1, 2, 4321, CALLS])
def test_a_changed_weight_is_found_in_any_call(at):
    found = tracer.diff(loop(CALLS), loop(CALLS, setting(at, 2, 7)))
    value = found.value
    assert (value.step.number, value.buffer, value.index, value.a, value.b) == (at, "w", (2,), 1, 7)
    assert found.differing["tensors"] >= min(3 * (CALLS - at) + 2, 500)


def test_equal_runs_have_every_call_compared_whatever_each_kept():
    found = tracer.diff(loop(CALLS), loop(CALLS, max_run_tensor_bytes=0))
    assert found.same and (found.compared["call"], found.compared["tensor"]) == (CALLS, 3 * CALLS)


def test_a_difference_in_hashed_values_says_how_to_keep_them(project):
    def both(**settings):
        return [loop(CALLS, before, max_run_tensor_bytes=0, **settings) for before in (setting(0, 0, 0), change)]

    change = setting(CALLS, 2, 7)
    a, b = both()
    text = project.tracer("diff", status=1).stdout
    assert (
        f"step {CALLS} of main" in text and "hashed and not kept" in text and f"--record-in-full=main:{CALLS}" in text
    )
    loose = tracer.diff(a, b, diff_atol=100)
    assert loose.same is None and f"--record-in-full=main:{CALLS}" in loose.not_compared[0]
    value = tracer.diff(*both(record_in_full=f"main:{CALLS}")).value
    assert (value.buffer, value.index, value.a, value.b, value.is_hashed) == ("w", (2,), 1, 7, False)


def test_a_difference_beyond_the_tolerance_is_found_after_thousands_within_it():
    def drifting(number, w):
        w[0] = 1 + (number == 5) + 100 * (number == 2500)

    assert tracer.diff(loop(2600), loop(2600, drifting), diff_atol=2).value.step.number == 2500


def calls_on(record, inputs):
    def work():
        for x, w in inputs:
            step(tvm.runtime.tensor(START + x), tvm.runtime.tensor(START * w))

    step = stepper()
    return record(work, never_capture_stdout=True)


@pytest.mark.parametrize("seed", range(8))
def test_calls_that_are_added_moved_or_changed(record, either_way, seed):
    generator = random.Random(seed)
    a = [(x, 1) for x in range(400)]
    b, is_changed, extra, is_moved = list(a), seed & 1, seed & 2, seed & 4
    if is_changed:
        changed = generator.randrange(200, 400)
        b[changed] = (changed, 2)
    if is_moved:
        b[20:100] = generator.sample(b[20:100], 80)
    for _ in range(extra):
        b.insert(generator.randrange(150), (generator.random(), 1))
    found = tracer.diff(calls_on(record, a), calls_on(record, b))
    assert found.same == (False if is_changed else None if extra else True)
    assert found.not_compared == ["2 more calls of main in run 2"][:extra]
    assert any("another" in note for note in found.notes) == bool(is_moved)
    if is_changed:
        assert (found.value.step.number, found.value.buffer, found.differing["tensors"]) == (
            changed + extra + 1,
            "w",
            2,
        )


def test_a_failed_call_keeps_its_tensors_to_itself(record, either_way):
    def work(wrong):
        for number in range(1, 701):
            with contextlib.suppress(Exception):
                x = np.full(1, wrong, START.dtype) if number == 600 else START + number
                step(tvm.runtime.tensor(x), tvm.runtime.tensor(START))

    step = stepper()
    found = tracer.diff(record(work, 1), record(work, 2), only="values")
    assert [each.step.number for each in found.tensors] == [600]


def test_threads_agree_whichever_of_them_kept_its_values(record, either_way):
    def calls(first):
        for number in range(first, first + 300):
            step(tvm.runtime.tensor(START + number), tvm.runtime.tensor(START))

    def work(*firsts):
        for first in firsts:
            (thread := threading.Thread(target=calls, args=[first])).start()
            thread.join()

    step = stepper()
    a, b = (record(work, *firsts, max_run_tensor_bytes=0) for firsts in [(0, 1000), (1000, 0)])
    assert tracer.diff(a, b, only="values").same


def test_a_kernel_that_is_called_in_a_loop_has_steps(record):
    def work(changed):
        for number in range(1, 301):
            arrays = [np.full(shape, number + 0.5 * (number == changed), "float32") for shape in [(4, 4), 4, (4, 4)]]
            kernel(*map(tvm.runtime.tensor, arrays))

    kernel = tvm.compile(scale_function(), "llvm")
    assert "first differ in step 280 of main" in str(tracer.diff(record(work, 0), record(work, 280)))


@pytest.mark.parametrize("budget", [0, 2**30])
def test_a_run_of_format_1_diffs_rightly_against_a_new_one(either_way, budget):
    """The fixture holds `loop(150, weights=2000)` with a budget of 10 kB, and then with 1 kB for each tensor."""
    whole, sampled = tracer.open(shutil.copy(ROOT / "tests/store/fixtures/format-1-loop.db", "old.db")).runs()
    same, changed = (loop(150, setting(at, 3, 2), 2000, max_run_tensor_bytes=budget) for at in (0, 140))
    assert tracer.diff(whole, same, only="values").same and tracer.diff(same, whole, only="values").same
    assert tracer.diff(sampled, same, only="values").same
    value = tracer.diff(whole, changed, only="values").value
    assert (value.step.number, value.buffer, value.is_hashed) == (140, "w", not budget)
    found = tracer.diff(sampled, changed, only="values")
    assert found.value.step.number == 140 and bool(found.not_compared) == (not budget)
    assert np.asarray(whole.tensors()[1]).sum() == 2000
