"""Calls after a function's first, which go into the call log."""

import gc
import mmap
import os
import signal
import threading
import time
import weakref

import numpy as np
import pytest
import tvm
import tvm_ffi
import xxhash
from disks import sql
from harness import paths, refusal, texts
from loops import START, loop, outputs, setting, stepper, writable
from programs import graph, machine, scale_function
from tvm import relax

import tracer
from tracer.adapter.calls import call_kernel
from tracer.adapter.kernels import Build
from tracer.adapter.native import compiling, tensor_hasher
from tracer.adapter.versions.ir import TensorType
from tracer.probes.calls import fingerprints
from tracer.probes.calls.written_pages import WrittenPages
from tracer.store.format import records

LARGE = 300_000  # So many weights are watched, and not hashed in each call.
ONES = np.ones(4, "float32")


def calling_back(name, function):
    """A machine whose main(x) calls this Python function, and then negates x."""
    tvm.register_global_func(name, function, override=True)
    builder, x = relax.BlockBuilder(), relax.Var("x", TensorType((4,), "float32"))
    with builder.function("main", [x], attrs={"relax.force_pure": True}):
        builder.emit(relax.Call(relax.ExternFunc(name), [x]))
        builder.emit_func_output(builder.emit(relax.op.negative(x)))
    return machine(builder.get())


def test_each_call_has_its_kernels_its_place_and_its_values():
    run = loop(6000)
    assert sql("SELECT count(*) FROM entries WHERE kind = 'call'") == [(3,)]
    assert paths(run, "call") == ["main", "main/take", "main/add"] * 6000
    assert len({(each.file, each.line, each.status, each.thread) for each in run.entries()}) == 1
    tensors = run.tensors()
    assert [(each.role, each.buffer) for each in tensors[-3:]] == [("input", "x"), ("input", "w"), ("output", "output")]
    expected = [value for n in range(6000) for value in (START + n, ONES, START + n + 1)]
    np.testing.assert_array_equal([each.values for each in tensors], expected)
    assert [each.fingerprint for each in tensors] == list(map(xxhash.xxh3_128_hexdigest, expected))
    assert (tensors[-1].min, tensors[-1].max, tensors[-1].nan) == (6000, 6003, 0)
    assert tracer.open().check() == [] and not os.path.exists("log_files/debug.db-spool")


@pytest.mark.parametrize("lacking", ["llvm", "xxh3"])
def test_it_records_the_same_without_native_code(monkeypatch, lacking):
    usual = loop(400)
    if lacking == "llvm":
        monkeypatch.setattr(compiling, "_module", lambda _: None)
        compiling.native_function.cache_clear()
    else:
        monkeypatch.setattr(tensor_hasher, "_xxh3_address", lambda: 0)
    try:
        plain = loop(400)
    finally:
        compiling.native_function.cache_clear()
    assert paths(plain, "call") == paths(usual, "call") and tracer.diff(usual, plain).same


def test_no_compiler_is_needed(project):
    script = """
        import loops
        assert len(loops.outputs(loops.loop(500))) == 500
    """
    environment = {
        "PATH": "",
        "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], os.environ["PYTHONPATH"] + "/.."]),
    }
    done = project.python(project.write("program.py", script), env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    assert sql("SELECT calls FROM call_blocks") == [(499,)]


def test_past_the_budget_a_call_takes_under_100_bytes_and_says_what_it_lacks():
    loop(1000, db="short.db", max_run_tensor_bytes=4000)
    run = loop(41_000, db="long.db", max_run_tensor_bytes=4000)
    assert os.path.getsize("long.db") - os.path.getsize("short.db") < 100 * 40_000
    assert sql("SELECT count(*) FROM entries", path="long.db") == [(3,)]
    short = tracer.open("short.db").run()
    results = outputs(short)
    assert sum(each.whole for each in results) == 4000 // 16 - 2  # The first x, and w, are kept too.
    assert results[-1].is_hashed and results[-1].hash == xxhash.xxh3_128_hexdigest(START + 1000)
    assert (results[-1].values, results[-1].nan) == (None, None)
    assert "--record-in-full=main:1000" in refusal(np.asarray, results[-1])
    assert run.stats().functions[0].count == 41_000


def test_record_in_full_keeps_the_calls_that_it_names():
    results = outputs(loop(600, max_run_tensor_bytes=0, record_in_full="other:5,main:300,main:500-501"))
    assert [number for number, each in enumerate(results, 1) if each.whole] == [300, 500, 501]
    np.testing.assert_array_equal(results[299], START + 300)


@pytest.mark.parametrize("weights", [4, 2000, LARGE])
@pytest.mark.parametrize("index", [0, -1, "middle"])
def test_a_weight_that_changes_through_a_view_is_seen_in_the_next_call(weights, index):
    index = weights // 2 if index == "middle" else index
    seen = [each for each in loop(12, setting(9, index, 5), weights).tensors() if each.buffer == "w"]
    assert [float(each.values[index]) for each in seen] == [1] * 8 + [5] * 4


def test_large_weights_are_hashed_only_when_their_pages_may_have_changed(monkeypatch):
    if (pages := WrittenPages.open()) is None:
        pytest.skip("this system does not tell which pages were written")
    pages.close()
    sizes, real = [], records.fingerprint_of
    monkeypatch.setattr(records, "fingerprint_of", lambda data: sizes.append(len(data)) or real(data))
    loop(50, weights=LARGE)
    assert sizes.count(4 * LARGE) < 10


@pytest.mark.parametrize("can_watch", [True, False])
def test_a_fingerprint_follows_every_way_to_change_memory(monkeypatch, can_watch):
    monkeypatch.setattr(fingerprints, "_fingerprints", fingerprints._Fingerprints())
    if not can_watch:
        monkeypatch.setattr(WrittenPages, "open", lambda: None)
    size, middle = 8 << 20, slice(1 << 19, (1 << 19) + mmap.PAGESIZE)
    private, shared = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), mmap.mmap(-1, size)
    whole, other = np.frombuffer(private, np.uint8), np.frombuffer(shared, np.uint8)
    whole[:], views = 1, [whole, whole[100:], other]

    def by_a_system_call():
        with open("/dev/urandom", "rb", buffering=0) as file:
            assert file.readinto(whole[middle]) == mmap.PAGESIZE

    def by_another_process():
        if not (child := os.fork()):
            other[middle] = 9
            os._exit(0)
        os.waitpid(child, 0)

    def by_another_thread():
        thread = threading.Thread(target=whole.__setitem__, args=(middle, 4))
        thread.start()
        thread.join()

    def by_discarding():
        private.madvise(mmap.MADV_DONTNEED, middle.start, mmap.PAGESIZE)

    def by_discarding_page_tables():
        private.madvise(mmap.MADV_DONTNEED, -whole.ctypes.data % (2 << 20) + (2 << 20), 2 << 20)

    changes = [by_a_system_call, by_another_process, by_another_thread, by_discarding, by_discarding_page_tables]
    for change in [lambda: None, *changes]:
        change()
        # Of two views that overlap, the one that comes last is watched when the next change is made.
        for view in [*views[::-1], *(each for each in views[::-1] for _ in range(20))]:
            assert fingerprints.fingerprint_of(view) == xxhash.xxh3_128_digest(view), change


def test_tuples_changing_shapes_and_other_types(record):
    def work():
        builder, n = relax.BlockBuilder(), tvm.tirx.Var("n", "int64")
        x, y = relax.Var("x", TensorType((n,), "float32")), relax.Var("y", TensorType((2,), "bfloat16"))
        with builder.function("main", [x, y]):
            builder.emit_func_output(builder.emit(relax.Tuple([builder.emit(relax.op.negative(x)), y])))
        main, y = machine(builder.get())["main"], tvm.runtime.tensor(np.array([1, 2], "bfloat16"))
        for call in range(400):
            main(tvm.runtime.tensor(np.full(1 + call // 3 % 4, call, "float32")), y)

    found = [(each.buffer, each.values.tolist()) for each in record(work).tensors()]
    sizes = [1 + call // 3 % 4 for call in range(400)]
    calls = (
        [("x", [n] * size), ("y", [1, 2]), ("output.0", [-n] * size), ("output.1", [1, 2])]
        for n, size in enumerate(sizes)
    )
    assert found == [each for call in calls for each in call]


@pytest.mark.parametrize("knows_its_ir", [True, False])
def test_a_kernel_that_is_called_directly(record, knows_its_ir):
    def work():
        kernel = tvm.compile(scale_function(), target="llvm").jit()["main"]
        a, b, c = (tvm.runtime.tensor(np.ones(shape, "float32")) for shape in [(4, 4), 4, (4, 4)])
        unknown = Build()
        for call in range(2, 1202):
            writable(b)[:] = call
            kernel(a, b, c) if knows_its_ir else call_kernel(
                unknown, "main", tvm_ffi.Function.__call__, kernel, a, b, c
            )

    tensors = record(work).tensors()
    if not knows_its_ir:
        tensors = [each for each in tensors if each.buffer != "arg0"]
    assert [(each.role, float(each.max)) for each in tensors[-6:]] == [
        *[("input", 1), ("input", 1200), ("output", 1200)],
        *[("input", 1), ("input", 1201), ("output", 1201)],
    ]
    assert len(tensors) == 3600


def test_what_a_late_call_logs_raises_or_calls_goes_under_its_kernel(record):
    def work():
        def callback(x):
            if (number := next(numbers)) == 500:
                tracer.get_logger().info("inside")
            elif number == 600:
                main(x)
            elif number == 700:
                raise ValueError("late")

        numbers, main = iter(range(1, 900)), calling_back("tests.late", callback)["main"]
        for _ in range(800):
            try:
                main(tvm.runtime.tensor(START))
            except ValueError:
                raised.append(True)

    raised = []
    run = record(work)
    assert raised == [True] and tracer.open().check() == []
    assert paths(run, "log", "error") == ["main/tests.late/inside", "main/tests.late/ValueError: late"]
    calls = paths(run, "call")
    assert calls[3 * 599 :][:6] == [
        *["main", "main/tests.late", "main/tests.late/main"],
        *["main/tests.late/main/tests.late", "main/tests.late/main/tir_negative", "main/tir_negative"],
    ]
    assert len(calls) == 3 * 801 - 1
    assert [each.text for each in run.entries() if each.status == "failed"] == ["main", "tests.late"]


def test_a_kernels_time_leaves_out_the_hashing_of_its_tensors(record, monkeypatch):
    def slowly(array):
        time.sleep(0.05)
        return xxhash.xxh3_128_digest(array)

    def work():
        main = calling_back("tests.sleep", lambda _: time.sleep(0.002))["main"]
        for _ in range(4):
            main(tvm.runtime.tensor(START))

    monkeypatch.setattr(tensor_hasher, "_xxh3_address", lambda: 0)
    monkeypatch.setattr(records, "fingerprint_of", slowly)
    calls = [each for each in record(work).entries() if each.kind == "call"]
    for call, kernel, following in zip(calls[::3], calls[1::3], [*calls[3::3], None], strict=True):
        assert call.time <= kernel.time and kernel.time + kernel.seconds <= call.time + call.seconds
        assert kernel.seconds >= 0.002
        assert following is None or following.time - call.time - call.seconds >= 0.1


def test_threads_and_a_forked_child_each_keep_their_calls(record):
    def calls(step):
        state = tvm.runtime.tensor(START)
        for _ in range(500):
            state = step(state, tvm.runtime.tensor(ONES))

    def work():
        threads = [threading.Thread(target=calls, args=(stepper(),), name=f"worker {n}") for n in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        calls(step := stepper())
        if not (child := os.fork()):
            calls(step)
            os._exit(0)
        os.waitpid(child, 0)

    stepper()
    run, results = record(work), {}
    owners = {each.id: (each.process, each.thread) for each in run.entries()}
    for each in outputs(run):
        results.setdefault(owners[each.call], []).append(each.min)
    assert list(results.values()) == [list(range(1, 501))] * 5


def test_an_instrument_that_the_user_sets_later_sees_every_kernel(record):
    def work():
        vm = machine(graph(relax.op.negative, x=(4,)))
        for call in range(8):
            if call == 5:
                vm.set_instrument(lambda _, name, before, *rest: seen.append(name) if before else None)
            vm["main"](tvm.runtime.tensor(START))

    seen = []
    assert len(texts(record(work), "call")) == 16 and sum(not name.startswith("vm.") for name in seen) == 3


def test_the_log_keeps_no_tensor_alive_and_ends_with_its_run():
    step, values = stepper(), np.ones(4, "float32")
    descriptors = len(os.listdir("/dev/fd"))
    with tracer.record(never_capture_stdout=True) as run:
        for _ in range(5):
            step(tvm.runtime.tensor(START), tvm.runtime.tensor(ONES))
        aligned = np.frombuffer(mmap.mmap(-1, 16), "float32")
        aligned[:], alive = values, weakref.ref(aligned)
        step(tvm.runtime.tensor(START), tvm.runtime.from_dlpack(aligned))
        del aligned
        assert alive() is None
    assert len(os.listdir("/dev/fd")) <= descriptors
    gc.collect()
    np.testing.assert_array_equal(step(tvm.runtime.tensor(START), tvm.runtime.tensor(ONES)).numpy(), START + 1)
    assert len(outputs(run)) == 6


@pytest.mark.parametrize("ending", ["SIGSEGV", "SIGKILL"])
def test_a_death_in_a_late_call_names_the_call_and_the_kernel(project, ending):
    script = f"""
        import ctypes, os, signal
        import numpy as np, tvm
        from tvm import relax
        from tracer.adapter.versions.ir import TensorType

        @tvm.register_global_func("die_late")
        def die_late(x):
            if x.numpy()[0] == 7000:
                ctypes.string_at(0) if "{ending}" == "SIGSEGV" else os.kill(os.getpid(), signal.SIGKILL)

        builder, x = relax.BlockBuilder(), relax.Var("x", TensorType((1,), "float32"))
        with builder.function("main", [x], attrs={{"relax.force_pure": True}}):
            y = builder.emit(relax.op.add(x, relax.const(1.0)))
            builder.emit(relax.Call(relax.ExternFunc("die_late"), [y]))
            builder.emit_func_output(y)
        main = relax.VirtualMachine(tvm.compile(builder.get(), "llvm"), tvm.cpu())["main"]
        state = tvm.runtime.tensor(np.zeros(1, "float32"))
        while True:
            state = main(state)
    """
    done = project.tracer("run", project.write("program.py", script), status=128 + getattr(signal, ending))
    assert "it ended inside the call die_late, from program.py:19" in done.stderr
    assert "it ended inside call main > call die_late" in project.tracer("show").stdout
    run = project.last()
    assert [each.min for each in outputs(run)] == list(range(1, 7000))
    assert (run.tensors()[-1].role, run.tensors()[-1].min) == ("input", 6999)
    assert paths(run, "call") == ["main", "main/add", "main/die_late"] * 7000


class OnDevice:
    """Stands for a tensor on a GPU. Whoever asks for its values is counted, and gets those of a host tensor."""

    reads, tensor = 0, tvm.runtime.tensor(START)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        OnDevice.reads += 1
        return self.tensor.__dlpack__()


@pytest.mark.parametrize(("settings", "is_read"), [({}, False), ({"record_in_full": "launch:3"}, True)])
def test_a_tensor_on_a_device_is_read_only_on_request_and_a_launch_is_called_one(project, record, settings, is_read):
    def work():
        for _ in range(1200):
            call_kernel(build, "launch", lambda _: None, OnDevice())

    build, OnDevice.reads = Build(), 0
    run = record(work, **settings)
    assert bool(OnDevice.reads) == is_read and [each.max for each in run.tensors()] == [3] * is_read
    assert all(each.fields["launch_only"] for each in run.entries() if each.kind == "call")
    costs = run.stats()
    assert (costs.kernels, [(each.name, each.count) for each in costs.launches]) == ([], [("launch", 1200)])
    assert "to launch" in project.tracer("show").stdout and "launch on a device" in project.tracer("stats").stdout
    compared = tracer.diff(run, record(work, **settings))
    assert compared.same is None and "on cuda:0 are not recorded" in compared.not_compared[0]
