"""Recording tilelang's compiles and calls, and comparing them."""

import numpy as np
import pytest
import tilelang
import torch
from harness import texts
from tile_kernels import compiled, gemm, line_of, product, scaling, statistics
from tilelang import tvm

import tracer
from tracer.api.runs import reader_of
from tracer.store.read.passes import PassTree
from tracer.viewer.routes import passes as viewer_passes

A = torch.arange(6.0)


def lowered(config=None, instruments=()):
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
    with tvm.transform.PassContext(config=config, instruments=list(instruments)), target:
        return tilelang.lower(gemm, target=target).kernel_source


def test_each_pass_has_its_ir_and_its_lines_of_python(record):
    seen, sources = [], []

    @tvm.instrument.pass_instrument
    class Listener:
        def run_after_pass(self, module, info):
            seen.append(info.name)

    run = record(lambda: sources.append(lowered(instruments=[Listener()])))
    passes = run.passes()
    assert len(passes) == len(seen) > 70
    assert "pass_fn" in seen and "pass_fn" not in {each.name for each in passes}
    assert {(each.file, each.ir_recorded) for each in passes} == {(__file__, True)}
    assert run.code() == sources[0] == lowered()
    assert run.facts["tilelang"] == tilelang.__version__

    mark = f"  # tile_kernels.py:{line_of('load')}"
    texts_of_the_kernel = [run.ir(after=each.id) for each in passes if each.depth == 1 and each.name != "tirx.Filter"]
    assert all(mark in text for text in texts_of_the_kernel)
    assert "T.copy(T.region(A[" in next(line for line in texts_of_the_kernel[0].splitlines() if mark in line)
    assert all(mark in line for line in texts_of_the_kernel[-1].splitlines() if "cp_async(" in line and "A_" in line)
    assert any(line[0] == "-" and mark in line for line in run.ir(after="LowerTileOp", diff=True).splitlines())

    tree = PassTree(reader_of(run))
    assert tree.find("LowerTileOp").children, "it runs passes on functions of its own"
    assert not viewer_passes._is_wrapper(reader_of(run), tree.find("LowerTileOp")), "the viewer would hide it"


def test_diff_of_two_configurations(record):
    plain, again = record(lowered), record(lowered)
    assert tracer.diff(plain, again).same
    found = tracer.diff(plain, record(lowered, {"tl.disable_thread_storage_sync": True})).as_dict()
    assert found["ir"] == {"pass": "tl.ThreadSync", "function": "gemm_kernel"}
    assert found["target"] == [{"name": "tl.disable_thread_storage_sync", "a": None, "b": True}]


def test_diff_of_two_edits(record):
    runs = [record(lambda factor: compiled(scaling(factor))(A), factor) for factor in (2.0, 3.0)]
    assert [(each.buffer, each.role, each.values.tolist()) for each in runs[1].tensors()] == [
        ("A", "input", [0, 1, 2, 3, 4, 5]),
        ("B", "output", [0, 3, 6, 9, 12, 15]),
    ]
    comparison = tracer.diff(*runs)
    found = comparison.as_dict()
    assert (found["ir"], found["ir_source"]["line"]) == ({"pass": None, "function": "scale"}, line_of("scale"))
    assert [found["value"][key] for key in ("buffer", "index", "a", "b")] == ["B", (1,), 2, 3]
    assert "removed" not in {each.effect for each in comparison.passes}


def test_hits_in_the_cache(record):
    def twice():
        compiled(scaling(2.0))
        compiled(scaling(2.0))(A)

    first = record(twice)
    assert texts(first, "note") == ["scale came from tilelang's kernel cache; this run has already recorded it"]
    tilelang.cache._dispatch_map["cython"]._memory_cache.clear()
    second = record(twice)
    assert second.passes() == [] and "TILELANG_DISABLE_CACHE=1" in texts(second, "note")[0]
    assert second.code() == first.code()
    assert second.tensors()[-1].values.tolist() == (A * 2).tolist()
    comparison = tracer.diff(first, second)
    assert comparison.same is None and "kernel cache" in str(comparison.not_compared)


def test_a_kernel_from_before_the_run_and_its_errors(record):
    kernel = compiled(scaling(2.0), out_idx=None)
    with pytest.raises(ValueError) as plain:
        kernel(A)

    def calls():
        with pytest.raises(ValueError) as recorded:
            kernel(A)
        assert str(recorded.value) == str(plain.value)
        kernel.adapter(A, torch.empty(6))

    run = record(calls)
    assert [each.status for each in run.entries() if each.kind == "call"] == ["failed", "ok"]
    assert run.tensors()[-1].values.tolist() == (A * 2).tolist()


def test_routine_logs_equal_numpys(record):
    a, b, x = (torch.randn(shape, generator=torch.manual_seed(0)) for shape in [(5, 6), (3, 6), (3, 4)])

    def calls():
        compiled(product(5, 3, 6))(a, b)
        compiled(statistics)(x, torch.ones(4))

    run = record(calls, log_level=2, debug_log_from_routines=True)
    assert texts(run, "note") == []
    padded = np.vstack([x.numpy(), np.full(4, 7)]).T
    expected = {"C": (a @ b.T).numpy(), "Y": padded - 7, "S": x.numpy().sum(0) + 1}
    for buffer, values in expected.items():
        stores, logged = run.stores(buffer=buffer), np.full(values.shape, np.nan)
        logged[tuple(stores.index.T)] = stores.new
        np.testing.assert_allclose(logged, values, atol=1e-5)
    assert [(each.buffer, each.role) for each in run.tensors() if each.kernel == "statistics"] == [
        *[("X", "input"), ("S", "input")],
        *[("S", "output"), ("Y", "output")],
    ]


def test_each_of_many_calls_is_compared(record):
    kernel = compiled(scaling(2.0))

    def calls(odd_one):
        for number in range(300):
            kernel(A + (number == odd_one))

    plain = record(calls, None)
    outputs = [each for each in plain.tensors() if each.role == "output"]
    assert [each.hash for each in outputs] == [outputs[0].hash] * 300
    assert outputs[0].values.tolist() == (A * 2).tolist()
    assert tracer.diff(plain, record(calls, None)).value is None
    assert tracer.diff(plain, record(calls, 290)).value.buffer == "A"
