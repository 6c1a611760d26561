import gc
import re
import weakref

import numpy as np
import programs
import pytest
import tvm
import tvm_ffi
from harness import need, paths, texts
from programs import WEIGHTS, X, call_graph, call_kernel, layer, machine, scale_function
from tvm import relax

import tracer

A, B = np.arange(16, dtype="float32").reshape(4, 4), np.arange(4, dtype="float32")


def described(run):
    return [(each.kernel, each.role, each.buffer) for each in run.tensors()]


def test_an_entry_function_with_its_kernels_inputs_and_outputs(record):
    run = record(call_graph, layer())
    assert paths(run, "call") == ["main", "main/matmul", "main/relu"]
    assert described(run) == [("main", "input", "x"), ("main", "output", "output")]
    np.testing.assert_array_equal(run.tensors()[1], np.maximum(X @ WEIGHTS, 0))


def test_level_2_adds_each_kernels_tensors(record):
    tensors = [each for each in record(call_graph, layer(), log_level=2).tensors() if each.kernel == "matmul"]
    assert [each.role for each in tensors] == ["input", "input", "output"]
    for tensor, expected in zip(tensors, [X, WEIGHTS, X @ WEIGHTS], strict=True):
        np.testing.assert_array_equal(tensor, expected)


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_direct_call_leaves_out_what_its_output_held_before(record, target):
    run = record(lambda: call_kernel(scale_function(), A, B, np.full((4, 4), np.nan, "float32"), target=target))
    assert described(run) == [("main", "input", "A"), ("main", "input", "B"), ("main", "output", "C")]
    np.testing.assert_array_equal(run.tensors()[2], A * B)


def test_a_library_from_elsewhere_shows_its_outputs_by_changing_them(record):
    need("g++")
    tvm.compile(scale_function(), target="llvm").export_library("scale.so")
    arguments = [tvm.runtime.tensor(each) for each in (A, B, np.zeros_like(A))]
    run = record(lambda: tvm.runtime.load_module("./scale.so")(*arguments))
    assert described(run) == [("main", "input", "arg0"), ("main", "input", "arg1"), ("main", "output", "arg2")]


def test_a_watched_function_is_still_tvms_own():
    with tracer.record():
        function = tvm.compile(scale_function(), target="llvm")["main"]
    assert isinstance(function, tvm_ffi.Function)
    out = tvm.runtime.empty((4, 4))
    tvm_ffi.convert([function])[0](tvm.runtime.tensor(A), tvm.runtime.tensor(B), out)
    np.testing.assert_array_equal(out.numpy(), A * B)


def test_the_users_own_instrument_sees_and_skips_as_before():
    def work():
        seen, vm = [], machine(layer())

        def instrument(function, name, before, result, *args):
            seen.append((name, before, len(args)))
            return relax.VMInstrumentReturnKind.SKIP_RUN if name == "relu" else relax.VMInstrumentReturnKind.NO_OP

        vm.set_instrument(instrument)
        vm["main"](tvm.runtime.tensor(X))
        return seen

    plain = work()
    with tracer.record() as run:
        assert work() == plain
    assert texts(run, "call") == ["main", "matmul"]


def test_the_stateful_interface(record):
    def work():
        vm = machine(layer())
        vm.set_input("main", x=tvm.runtime.tensor(X))
        vm.invoke_stateful("main")

    assert described(record(work)) == [("main", "input", "x"), ("main", "output", "output")]


def test_timed_calls_are_one_entry(record):
    def work():
        vm, x = machine(layer()), tvm.runtime.tensor(X)
        vm["main"](x)
        vm.time_evaluator("main", tvm.cpu(), number=50)(x)
        vm["main"](x)

    assert texts(record(work), "call") == ["main", "matmul", "relu", "main", "main", "matmul", "relu"]


def test_a_call_that_raises_fails_and_the_next_is_not_under_it():
    with tracer.record() as run:
        vm = machine(layer())
        with pytest.raises(Exception, match="match_cast"):
            vm["main"](tvm.runtime.tensor(X[:1]))
        vm["main"](tvm.runtime.tensor(X))
    assert [entry.status for entry in run.entries() if entry.text == "main" and entry.depth == 1] == ["failed", "ok"]


def test_a_machine_is_freed_as_soon_as_it_would_be_unrecorded():
    class Instrument:
        def __call__(self, *args):
            return 0

    gc.disable()
    try:
        with tracer.record():
            vm, instrument = machine(layer()), Instrument()
            vm.set_instrument(instrument)
            vm["main"](tvm.runtime.tensor(X))
            alive = weakref.ref(instrument)
            del vm, instrument
            assert alive() is None
    finally:
        gc.enable()


def test_a_tensor_past_a_limit_keeps_its_hash_summary_and_sample(record):
    big = np.arange(5000, dtype="float32")
    big[[1, 2, 3]] = np.nan, np.inf, -np.inf

    def work():
        tracer.get_logger().info("x", a=big, b=big[:100], c=big[100:200])

    a, b, c = record(work, max_tensor_bytes="1KiB", max_run_tensor_bytes=500).tensors()
    assert [each.whole for each in (a, b, c)] == [False, True, False]
    assert (a.min, a.max, a.nan, a.inf, a.values, len(a.sample), a.sample[-1]) == (0, 4999, 1, 2, None, 1024, 4999)
    assert a.mean == pytest.approx(big[np.isfinite(big)].mean())


def test_llvm_code_is_tvms_own_but_for_addresses():
    with tracer.record() as run:
        source = tvm.compile(layer(), target="llvm").mod.imports[0].inspect_source("ll")
    assert re.sub(r'!"buffer\d+', "", run.code()) == re.sub(r'!"0x[0-9a-f]+', "", source)
    relu = run.code(function="relu")
    assert ("@__tvm_ffi_relu(" in relu, "@relu_compute_(" in relu, "@matmul_compute_(" in relu) == (True, True, False)


def test_c_code_by_function():
    module = relax.transform.AttachGlobalSymbol()(relax.transform.LegalizeOps()(programs.layer()))
    with tracer.record() as run:
        source = tvm.compile(
            tvm.IRModule({name: module[name] for name in ("matmul", "relu")}), target="c"
        ).mod.inspect_source()
    assert run.code() == source
    assert ("__tvm_ffi_relu(" in run.code(function="relu"), "__tvm_ffi_matmul(" in run.code(function="relu")) == (
        True,
        False,
    )
