"""The sanitizer and the interpreter on tilelang's kernels, lowered for a GPU that is not there."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang import tvm

from tracer.diagnosis.sanitizer.watching import Checking
from tracer.pipeline.interpreter import Interpreter

CUDA = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})


def row_sums_of_product(clears=True):
    @T.prim_func
    def main(A: T.Tensor((50, 96), "float16"), B: T.Tensor((64, 96), "float16"), C: T.Tensor((50,), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 32), "float16")
            c, sums = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64,), "float32")
            if clears:
                T.clear(c)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[0, k * 32], a)
                T.copy(B[0, k * 32], b)
                T.gemm(a, b, c, transpose_B=True)
            T.reduce_sum(c, sums, dim=1)
            for i in T.Parallel(64):
                T.atomic_add(C[i], sums[i])

    return main


def lowered(function, instruments=(), **config):
    with tvm.transform.PassContext(instruments=list(instruments), config=config), CUDA:
        tilelang.lower(function, target=CUDA)


def checked(function, **config):
    checking = Checking()
    lowered(function, **config)
    return checking.finish()


def module_after(function, last_pass):
    modules = {None: tvm.IRModule({"main": function})}

    @tvm.instrument.pass_instrument
    class Keep:
        def run_after_pass(self, module, info):
            modules[info.name] = module.clone()

    if last_pass:
        lowered(function, [Keep()])
    return modules[last_pass]


@pytest.mark.parametrize("last_pass", [None, "tl.LayoutInference", "tl.LowerTileOp", "tl.ThreadSync"])
def test_tile_operations_and_their_lowering_give_numpys_result(last_pass):
    a, b = (np.random.default_rng(rows).integers(-2, 3, (rows, 96)).astype("float16") for rows in (50, 64))
    Interpreter(module_after(row_sums_of_product(), last_pass)).call("main", a, b, c := np.ones(50, "float32"))
    np.testing.assert_array_equal(c, 1 + (a.astype("float32") @ b.T).sum(1))


def test_a_scan_and_a_copy_of_tiles():
    @T.prim_func
    def main(A: T.Tensor((4, 32), "float32"), B: T.Tensor((4, 32), "float32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((4, 32), "float32")
            T.copy(A, tile)
            T.cumsum(tile, dim=1, reverse=True)
            T.atomic_add(B, tile)

    a = np.arange(128, dtype="float32").reshape(4, 32)
    Interpreter(tvm.IRModule({"main": main})).call("main", a, b := np.ones_like(a))
    np.testing.assert_array_equal(b, 1 + a[:, ::-1].cumsum(1)[:, ::-1])
    assert checked(main).status == 0


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("name", "shape", "axis"), [("cummax", (100,), 0), ("cumsum", (5, 70), 1), ("cummax", (40, 3), 0)]
)
def test_a_lowered_scan_gives_numpys_result_and_needs_its_barriers(name, shape, axis, reverse):
    @T.prim_func
    def main(A: T.Tensor(shape, "float32"), B: T.Tensor(shape, "float32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared(shape, "float32")
            T.copy(A, tile)
            getattr(T, name)(tile, dim=axis, reverse=reverse)
            T.copy(tile, B)

    a = np.random.default_rng(0).integers(-99, 9, shape).astype("float32")
    Interpreter(module_after(main, "tl.ThreadSync")).call("main", a, b := np.empty_like(a))
    turned = (lambda each: np.flip(each, axis)) if reverse else (lambda each: each)
    np.testing.assert_array_equal(b, turned((np.add if name == "cumsum" else np.maximum).accumulate(turned(a), axis)))
    findings = checked(main, **{"tl.disable_thread_storage_sync": True}).findings
    assert {(each.kind, each.buffer) for each in findings} == {("race", "tile")}


def test_a_pipelined_product_is_clean_only_with_its_barriers():
    assert checked(row_sums_of_product()).status == 0
    findings = checked(row_sums_of_product(), **{"tl.disable_thread_storage_sync": True}).findings
    assert {(each.kind, each.pass_name) for each in findings} == {("race", "tl.ThreadSync")}
    assert {"a", "b"} <= {each.buffer for each in findings}


def test_an_accumulator_that_is_not_cleared_is_the_sources_fault():
    (finding,) = checked(row_sums_of_product(clears=False)).findings
    assert (finding.kind, finding.buffer, finding.origin, finding.file) == ("uninitialised", "c", "source", __file__)
    assert finding.accesses[0].statement.text.startswith("T.gemm(")


def test_an_index_that_strays_into_the_next_shared_buffer():
    @T.prim_func
    def main(A: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            s, t, at = T.alloc_shared((64,), "float32"), T.alloc_shared((64,), "float32"), T.get_thread_binding()
            s[at] = A[at]
            t[at] = A[at]
            A[at] = s[at + 1] + t[at + 1]

    assert sorted((each.buffer, each.index) for each in checked(main).findings) == [("s", [64]), ("t", [64])]
