import contextlib
import dataclasses
import subprocess

import numpy as np
import pytest

import tracer

log = tracer.get_logger()


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (["a", "x", "c"], {"a": "b", "b": "x"}),
        (["a", "c"], {"a": "b", "b": None}),
        (["a", "b", "c", "d"], {"a": None, "b": "d"}),
        (["a", "b", "c"], None),
    ],
)
def test_the_first_line_that_differs(record, second, expected):
    a, b = (record(lambda lines: [log.info(line) for line in lines], lines) for lines in (["a", "b", "c"], second))
    assert tracer.diff(a, b).as_dict()["log"] == expected


def test_fields_levels_and_nesting_count(record):
    def work(value=1, level="info", inside=True):
        with tracer.scope("outer"):
            inside and getattr(log, level)("loss", value=value)
        inside or log.info("loss", value=value)

    base = record(work)
    assert tracer.diff(base, record(work, 2)).as_dict()["log"] == {"a": "loss value=1", "b": "loss value=2"}
    assert tracer.diff(base, record(work, 1, "error")).log.b == "[error] loss value=1"
    assert tracer.diff(base, record(work, 1, "info", False)).same is False


def test_a_logged_tensor_differs_at_an_element(record):
    a, b = (record(lambda array: log.info("weights", w=array), np.array(values)) for values in ([1, 2], [1, 5]))
    assert tracer.diff(a, b).as_dict()["value"] == {
        "kernel": "weights",
        "buffer": "w",
        "index": (1,),
        "a": 2,
        "b": 5,
        "nodes": [],
    }


def test_times_addresses_temporary_paths_and_destinations_make_no_difference(project):
    project.write(
        "program.py",
        """
        import datetime, os, sys, tempfile, time, tracer
        with tempfile.TemporaryDirectory(prefix="build") as folder:
            print(datetime.datetime.now(), object(), folder, f"took {time.process_time():.6f} s")
            tracer.get_logger().info("saved", path=folder, elapsed=time.process_time())
        print("to errors", file=sys.stderr)
        os.system("echo native")
        """,
    )
    project.tracer("run", "program.py")
    project.tracer("run", "program.py", stderr=subprocess.STDOUT)
    assert "2 lines differ only in times, addresses or temporary paths" in project.json("diff")["notes"]


@dataclasses.dataclass
class Holder:
    values: object


@pytest.mark.parametrize(
    "wrap", [Holder, lambda array: array.astype(str), lambda array: np.ma.masked_array(np.zeros(5000), array)]
)
def test_the_middle_of_a_wrapped_array_counts(record, wrap):
    a, b = np.zeros((2, 5000))
    b[2500] = 1
    assert tracer.diff(*(record(lambda array: log.info("x", value=wrap(array)), each) for each in (a, b))).same is False


BIG = 2**62


@pytest.mark.parametrize(
    ("a", "b", "within_one"),
    [
        (BIG, BIG + 1, True),
        (f"{10**40}.25", f"{10**40 + 1}.25", True),
        ("1e999", "2e999", False),
        (f"1e{10**20}", f"2e{10**20}", False),
    ],
)
def test_numbers_in_a_line_are_compared_with_all_their_digits(record, a, b, within_one):
    old, new = (record(lambda text: log.info(text), f"count {each}") for each in (a, b))
    assert [tracer.diff(old, new, diff_atol=atol).same for atol in (0.5, 1)] == [False, within_one]


def test_logged_tensors_with_no_counterpart_are_not_the_same(record):
    def work(name, value):
        log.info("start")
        with tracer.scope("step") if name == "inside" else contextlib.nullcontext():
            log.info("x", value=np.array([value]))

    result = tracer.diff(record(work, "inside", 1), record(work, "outside", 2), only="values")
    assert (result.same, result.not_compared) == (None, ["2 logged tensors with no counterpart in the other run"])


@pytest.mark.parametrize("errors", [subprocess.PIPE, subprocess.STDOUT])
def test_the_stream_of_a_printed_line_counts(project, errors):
    for stream in ("stdout", "stderr"):
        project.run(f"import sys; print('done', file=sys.{stream})", stderr=errors)
    assert project.json("diff", status=1)["log"] == {"a": "[stdout] done", "b": "[stderr] done"}


def test_the_stream_of_native_output_counts_where_it_is_known(project):
    for descriptor, errors in [(1, subprocess.PIPE), (2, subprocess.PIPE), (2, subprocess.STDOUT)]:
        project.run(f"import os; os.write({descriptor}, b'done\\n')", stderr=errors)
    assert project.json("diff", 1, 2, status=1)["differing"] == {"lines removed": 1, "lines added": 1}
    assert "without its stream" in project.json("diff", 1, 3)["notes"][0]


def test_a_missing_line_break_counts(project):
    project.run("print('done')")
    project.run("print('done', end='')")
    assert project.json("diff", status=1)["log"] == {"a": "[stdout] done", "b": "[stdout, no line break] done"}
