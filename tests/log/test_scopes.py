import asyncio
import os
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import paths, texts

import tracer

log = tracer.get_logger()


def test_with_no_run_nothing_happens():
    with tracer.scope("idle"):
        assert log.info("lost") is None
    assert tracer.scope(lambda: 3)() == 3
    assert os.listdir() == []


def test_scopes_nest_and_keep_their_place():
    with tracer.record() as run, tracer.scope("epoch", number=1):
        log.bind(step=2).warning("loss is %s", "high", value=0.25)
    scope, event = run.entries()
    assert (scope.kind, scope.text, scope.fields, scope.depth, scope.status) == (
        "scope",
        "epoch",
        {"number": 1},
        1,
        "ok",
    )
    assert (event.text, event.level, event.fields, event.parent) == (
        "loss is high",
        "warning",
        {"step": 2, "value": 0.25},
        scope.id,
    )
    assert (event.file, event.line) == (__file__, scope.line + 1)


def test_a_decorator_records_arguments_result_and_exception():
    @tracer.scope
    def divide(a, b=2):
        return a / b

    with tracer.record() as run:
        divide(3)
        with pytest.raises(ZeroDivisionError) as raised:
            divide(1, b=0)
    good, bad, error = run.entries()
    assert (good.fields, good.status) == ({"a": 3, "b": 2, "result": 1.5}, "ok")
    assert (bad.fields, bad.status, error.text, error.parent) == (
        {"a": 1, "b": 0},
        "failed",
        "ZeroDivisionError: division by zero",
        bad.id,
    )
    assert {frame.filename for frame in traceback.extract_tb(raised.tb)} == {__file__}


def test_threads_and_pools_work_under_the_scope_that_gave_them_work():
    def work(name):
        with tracer.scope(name):
            log.info("done")

    with tracer.record() as run, ThreadPoolExecutor(1) as pool:
        for name in "ab":
            with tracer.scope(name):
                pool.submit(work, "pooled").result()
                thread = threading.Thread(target=work, args=["thread"])
                thread.start()
                thread.join()
    assert paths(run, "log") == ["a/pooled/done", "a/thread/done", "b/pooled/done", "b/thread/done"]


def test_tasks_that_interleave_keep_their_own_scopes():
    shared = tracer.scope("shared")

    @tracer.scope("task")
    async def task(name):
        with shared:
            await asyncio.sleep(0)
            await log.ainfo(name)
            await asyncio.sleep(0)
        return name

    async def main():
        with tracer.scope("all"):
            await asyncio.gather(task("a"), task("b"))

    with tracer.record() as run:
        asyncio.run(main())
    assert paths(run, "log") == ["all/task/shared/a", "all/task/shared/b"]
    assert [entry.fields for entry in run.entries() if entry.text == "task"] == [
        {"name": name, "result": name} for name in "ab"
    ]


def test_generators_may_end_their_scopes_in_any_order():
    def steps(name):
        with tracer.scope(name):
            yield

    with tracer.record() as run:
        first, second = steps("first"), steps("second")
        next(first), next(second)
        list(first), list(second)
        log.info("after")
    assert paths(run, "log") == ["after"]
    assert {entry.status for entry in run.entries() if entry.kind == "scope"} == {"ok"}


CHILDREN = """
    import contextlib, multiprocessing, os, subprocess, sys, tracer

    def work(name):
        with tracer.scope("inner"):
            tracer.get_logger().info(name)

    if __name__ == "__main__":
        with tracer.record() if "own" in sys.argv else contextlib.nullcontext():
            for method in ("fork", "spawn", "forkserver"):
                with tracer.scope(method):
                    process = multiprocessing.get_context(method).Process(target=work, args=[method])
                    process.start()
                    process.join()
            with tracer.scope("subprocess"):
                subprocess.run([sys.executable, "-c", "import program; program.work('plain')"])
                subprocess.run([sys.executable, "-c", "import program; program.work('env')"], env=dict(os.environ))
"""


@pytest.mark.parametrize("command", [["-m", "tracer", "run", "program.py"], ["program.py", "own"]])
def test_child_processes_work_under_the_scope_that_started_them(project, command):
    project.write("program.py", CHILDREN)
    assert project.python(*command).returncode == 0
    run = project.last()
    expected = [f"{method}/inner/{method}" for method in ("fork", "spawn", "forkserver")]
    assert paths(run, "log") == [*expected, "subprocess/inner/plain", "subprocess/inner/env"]
    assert len({entry.process for entry in run.entries()}) == 6
    assert texts(run, "note") == []
