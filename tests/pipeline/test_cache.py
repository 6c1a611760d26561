import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import texts, wait_until
from programs import WEIGHTS, X, layer, product, save_model

import tracer
from tracer import pipeline

SCRIPT = """
    import sys
    import numpy as np
    from tvm import te
    from tracer import pipeline

    a = te.placeholder((4,), name="A")
    print(pipeline.compile(te.compute((4,), lambda i: a[i] * 3), use_cache=True)(np.ones(4, "float32"))[0])
"""


def build(source, **settings):
    with tracer.record(use_cache=True, **settings) as run:
        result = pipeline.compile(source)(X)
    return run, result


def is_hit(run):
    return any(note.startswith("from the cache") for note in texts(run, "note"))


def entries():
    return sorted(path.parent.parent.name for path in Path("build_files/cache").glob("*/*/library.so"))


@pytest.mark.parametrize("backend", ["llvm", "sync_cc"])
def test_a_hit_has_the_result_the_ir_the_code_and_the_routine_logs(backend):
    settings = {"backend": backend, "log_level": 2, "debug_log_from_routines": True}
    first, _ = build(layer(), **settings)
    second, result = build(layer(), **settings)
    np.testing.assert_array_equal(result, np.maximum(X @ WEIGHTS, 0))
    assert not is_hit(first) and f"from the cache: run {first.id} of debug.db built this" in texts(second, "note")[0]
    assert second.ir(after="FuseOps") == first.ir(after="FuseOps") and second.code() == first.code()
    assert list(second.stores()) and tracer.diff(first, second).same


def test_a_hit_shows_its_ir_in_another_database_and_runs_no_pass(monkeypatch):
    first, _ = build(layer(), log_dir="elsewhere")
    expected = first.ir(after="LegalizeOps")
    shutil.rmtree("elsewhere")
    with monkeypatch.context() as patch:
        patch.delattr("tvm.transform.Pass.__call__")
        second, _ = build(layer())
    assert second.ir(after="LegalizeOps") == expected
    assert "fused_matmul_relu" in pipeline.compile(layer(), use_cache=True).stages["fusion"].script()


def test_a_build_that_no_run_saw_is_made_again_for_the_record():
    pipeline.compile(layer(), use_cache=True)
    assert [is_hit(build(layer())[0]) for _ in range(2)] == [False, True]


def test_weights_and_settings_are_in_the_key():
    build(layer())
    assert is_hit(build(layer(), trace_calls=True, check_args=False)[0])
    assert not is_hit(build(layer(), allow_tf32=True)[0])
    np.testing.assert_array_equal(build(layer(WEIGHTS + 1))[1], np.maximum(X @ (WEIGHTS + 1), 0))


def test_an_edited_model_is_built_again():
    for weights in (WEIGHTS, WEIGHTS * 2, WEIGHTS):
        routine = pipeline.compile(save_model("model.onnx", weights=weights), use_cache=True)
        np.testing.assert_array_equal(routine(X, np.ones((2, 8), "int64")), X @ weights)
    assert len(entries()) == 2


@pytest.mark.parametrize(("naming", "folders"), [("hash", 3), ("name", 2), ("unique", 2), ("single", 1)])
def test_folder_names(naming, folders):
    for source in (product(2, 2, 2), product(3, 3, 3), save_model("model.onnx")):
        pipeline.compile(source, use_cache=True, cache=naming)
    assert len(entries()) == folders
    assert (entries() == ["main", "model"]) == (naming == "name")


def test_other_peoples_files_stay():
    theirs = [Path("build_files/cache/single", name) for name in ("notes.txt", f"{'a' * 32}/data")]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    pipeline.compile(product(2, 2, 2), use_cache=True, cache="single")
    assert all(path.exists() for path in theirs)


@pytest.mark.parametrize("name", ["library.so", "contents.zst"])
def test_a_damaged_entry_is_built_again(name):
    build(layer())
    (path,) = Path("build_files/cache").glob(f"*/*/{name}")
    path.write_bytes(path.read_bytes()[:1000])
    assert [is_hit(build(layer())[0]) for _ in range(2)] == [False, True]


def test_own_stages_bypass_the_cache(capfd):
    pipeline.compile(layer(), use_cache=True, stages=pipeline.stages())
    assert "the cache is not used" in capfd.readouterr().err and not entries()


def test_concurrent_builds_after_a_kill_in_the_middle_of_storing(project):
    project.write("build.py", SCRIPT)
    project.write(
        "stall.py", "import pathlib, time\npathlib.Path.write_bytes = lambda *_: time.sleep(99)\nimport build"
    )
    stalled = project.start(sys.executable, "stall.py")
    wait_until(lambda: list(Path().glob("build_files/cache/.partial*/new/library.so")))
    stalled.send_signal(signal.SIGKILL)
    stalled.wait()
    builders = [project.start(sys.executable, "build.py", stdout=-1) for _ in range(3)]
    assert [each.communicate()[0] for each in builders] == ["3.0\n"] * 3
    assert len(entries()) == len(list(Path("build_files/cache").iterdir())) == 1
