import shutil
import signal
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import tvm
from harness import texts, wait_until
from programs import WEIGHTS, X, graph, layer, normal, prim_func, product, save_model
from tvm import relax

import tracer
from tracer import pipeline
from tracer.log import state

LARGE = normal(4, 257).round()  # Large enough to be kept apart from the library.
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
    first, built = build(layer(LARGE), **settings)
    second, reused = build(layer(LARGE), **settings)
    np.testing.assert_array_equal([built, reused], [np.maximum(X @ LARGE, 0)] * 2)
    assert not is_hit(first) and f"from the cache: run {first.id} of debug.db built this" in texts(second, "note")[0]
    assert second.ir(after="FuseOps") == first.ir(after="FuseOps") and second.code() == first.code()
    assert list(second.stores()) and tracer.diff(first, second).same
    with tracer.record(**settings) as uncached:
        pipeline.compile(layer(LARGE))(X)
    assert tracer.diff(uncached, second).same and texts(second, "call") == texts(uncached, "call")


def test_a_hit_shows_its_ir_in_another_database_and_runs_no_pass(monkeypatch):
    first, _ = build(layer(), log_dir="elsewhere")
    expected = first.ir(after="LegalizeOps")
    shutil.rmtree("elsewhere")
    with monkeypatch.context() as patch:
        patch.delattr("tvm.transform.Pass.__call__")
        second, _ = build(layer())
    assert second.ir(after="LegalizeOps") == expected
    assert "fused_matmul_relu" in pipeline.compile(layer(), use_cache=True).stages["fusion"].script()


def test_the_stages_of_a_hit_are_those_of_its_pass_context():
    with tvm.transform.PassContext(disabled_pass=["FuseOps"]):
        built, reused = (pipeline.compile(layer(), use_cache=True) for _ in range(2))
    assert "fused" not in reused.stages["fusion"].script() and reused.code() == built.code()


@pytest.mark.parametrize("dtype", ["int8", "bool", "float64", ml_dtypes.bfloat16])
def test_each_routine_keeps_its_own_weights(dtype):
    def compiled(first, second):
        shared = relax.const(tvm.runtime.tensor(first))
        parts = [shared, relax.const(tvm.runtime.tensor(second)), shared]
        return pipeline.compile(graph(lambda x: relax.op.concat([x, *parts]), x=((1,), a.dtype.name)), use_cache=True)

    a, b = ((normal(size) * 2).round().astype(dtype) for size in (1025, 1027))
    routines = [(compiled(*pair), pair) for pair in [(a, b), (b, a)] * 2]
    sizes = [path.stat().st_size for path in Path("build_files/cache").glob("*/*/weights.bin")]
    assert len(sizes) == 2 and all(0 <= size - a.nbytes - b.nbytes < 128 for size in sizes)
    shutil.rmtree("build_files")
    for routine, (first, second) in routines:
        np.testing.assert_array_equal(routine(a[:1]), np.concatenate([a[:1], first, second, first]))


def test_weights_in_branches_in_other_functions_and_in_the_result():
    module = tvm.script.from_source(
        """
@I.ir_module
class Module:
    @R.function
    def shifted(x: R.Tensor((4, 257), "float32")):
        return R.add(x, other)

    @R.function
    def main(x: R.Tensor((4, 257), "float32"), shifts: R.Tensor((), "bool")):
        if shifts:
            y = Module.shifted(x)
        else:
            y = R.multiply(x, weights)
        return y, weights
""",
        {"I": tvm.script.ir, "R": tvm.script.relax, "weights": relax.const(LARGE), "other": relax.const(LARGE + 1)},
    )
    for routine in [pipeline.compile(module, use_cache=True) for _ in range(2)]:
        np.testing.assert_array_equal(routine(LARGE, True), [2 * LARGE + 1, LARGE])
        np.testing.assert_array_equal(routine(LARGE, False), [LARGE * LARGE, LARGE])


def test_a_build_that_no_run_saw_is_made_again_for_the_record():
    pipeline.compile(layer(), use_cache=True)
    assert [is_hit(build(layer())[0]) for _ in range(2)] == [False, True]


def test_weights_and_settings_are_in_the_key():
    build(layer())
    assert is_hit(build(layer(), trace_calls=True, check_args=False)[0])
    assert not is_hit(build(layer(), allow_tf32=True)[0])
    np.testing.assert_array_equal(build(layer(WEIGHTS + 1))[1], np.maximum(X @ (WEIGHTS + 1), 0))


@pytest.mark.parametrize("form", ["file", "external weights", "object"])
def test_an_edited_model_is_built_again(form):
    for weights in (WEIGHTS, WEIGHTS * 2, WEIGHTS):
        model = onnx.load(save_model("model.onnx", weights=weights))
        if form == "external weights":
            Path("data").unlink(missing_ok=True)
            onnx.save(model, "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
        routine = pipeline.compile(model if form == "object" else "model.onnx", use_cache=True)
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


@pytest.mark.parametrize("name", ["library.so", "weights.bin", "contents.zst"])
@pytest.mark.parametrize("damage", ["cut", "one bit", "gone"])
def test_a_damaged_entry_is_built_again(name, damage):
    build(layer(LARGE))
    (path,) = Path("build_files/cache").glob(f"*/*/{name}")
    content = bytearray(path.read_bytes())
    content[1000] ^= 1
    path.unlink() if damage == "gone" else path.write_bytes(content[:1000] if damage == "cut" else content)
    assert [is_hit(build(layer(LARGE))[0]) for _ in range(2)] == [False, True]


def test_what_tvmscript_does_not_print_is_in_the_key():
    source = """
        def main(B: T.Buffer((1,), "int32")):
            B[0] = T.call_extern("int32", "atoi", "\\n{}")
    """
    assert [pipeline.compile(prim_func(source.format(n)), use_cache=True)()[0] for n in (1, 2, 1)] == [1, 2, 1]
    assert len(entries()) == 2


def test_an_external_module_bypasses_the_cache(capfd):
    external = tvm.get_global_func("runtime.CSourceModuleCreate")("int unused;", "c", ["unused"], [])
    pipeline.compile(layer().with_attr("external_mods", [external]), use_cache=True, backend="sync_cc")
    assert "the cache is not used: the module holds" in capfd.readouterr().err and not entries()


def test_an_incomplete_record_is_not_handed_on():
    with tracer.record(use_cache=True):
        state.recorder.spool.count_fault()
        pipeline.compile(layer())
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
