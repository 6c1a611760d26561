import numpy as np
import pytest
import tvm
from decoders import APPEND, VIEW, compile_in_a_run, decode
from harness import texts
from programs import machine
from tvm.script import relax as R

import tracer


@pytest.fixture(autouse=True)
def compiled(record):
    compile_in_a_run(record)


@pytest.mark.parametrize("settings", [{}, {"log_level": 2, "debug_log_from_routines": True}])
def test_equal_runs_with_a_cache_are_the_same_and_have_one_note(record, settings):
    a, b = (record(decode, [4, 9], **settings) for _ in "ab")
    result = tracer.diff(a, b)
    assert (result.same, result.notes) == (True, texts(b, "note"))
    (note,) = result.notes
    assert note.startswith("output.0 of _initialize_effect") and "content is not recorded" in note


def test_what_python_reads_from_a_cache_is_compared(record):
    def reading(value):
        def read(_, caches):
            tvm.get_global_func(APPEND)(caches[0], tvm.runtime.tensor(np.float32([[0, value]])))
            tvm.get_global_func(VIEW)(caches[0])

        return record(decode, [4], read)

    assert tracer.diff(reading(1), reading(1)).same
    found = tracer.diff(reading(1), reading(2)).value
    assert (found.kernel, found.index, found.a, found.b) == (VIEW, (1, 1), 1, 2)


def test_a_read_that_cannot_be_seen_is_a_gap(project):
    script = f"""
        import tvm, tracer
        view = tvm.get_global_func("{VIEW}")
        with tracer.record():
            pass
    """
    project.python(project.write("early.py", script))
    assert "view was fetched before the first run" in texts(project.last(), "note")[0]


def test_a_cache_whose_reader_has_no_result_and_any_other_object_are_gaps(record):
    @R.function
    def main(thing: R.Any):
        return R.const(1, "int32")

    def timed(_, caches):
        machine(tvm.IRModule({"main": main})).time_evaluator("main", tvm.cpu(), number=1)(caches[0])

    def with_a_map():
        function = machine(tvm.IRModule({"main": main}))["main"]
        return [function({"key": 1}) for _ in range(2)]

    for program in [lambda: decode([4], timed), with_a_map]:
        run = record(program)
        result = tracer.diff(run, run)
        assert result.same is None and "main's thing is a" in result.not_compared[0]
        assert sum("main's thing" in note for note in texts(run, "note")) == 1


def test_diff_names_the_step_then_the_layer_then_the_element(project, record):
    def spoiling(value):
        def spoil(number, caches):
            if number == 2:
                for cache, row in zip(caches, [[1, 1], [1, value]], strict=True):
                    tvm.get_global_func(APPEND)(cache, tvm.runtime.tensor(np.float32([row])))
                return 1
            return None

        return record(decode, [4, 9, 16, 25], spoil, log_level=2)

    runs = spoiling(3), spoiling(5)
    lines = project.tracer("diff", status=1).stdout.splitlines()
    assert "first differ in step 3 of decode, layers.1.keys" in lines[2] and "[2, 1]: 3.00 -> 5.00" in lines[3]
    found = project.json("diff", status=1)
    assert found["step"]["number"] == 3
    calls = {(each.call, each.kernel) for each in runs[1].tensors()}
    assert {(each["call"], each["kernel"]) for each in found["tensors"]} <= calls
