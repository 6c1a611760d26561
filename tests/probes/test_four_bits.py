import ctypes

import ml_dtypes
import numpy as np
import pytest
import tvm
from harness import texts
from programs import machine
from tvm import relax, te
from viewing import serve  # noqa: F401

import tracer
from tracer.adapter.tensors import address_of
from tracer.adapter.versions.ir import TensorType

BYTES = bytes([0x21, 0xA9, 0xF7, 0x08])


def packed(dtype, shape, data=BYTES):
    tensor = tvm.runtime.empty(shape, dtype)
    ctypes.memmove(address_of(tensor), data, len(data))
    return tensor


def pass_through(tensor):
    x, builder = relax.Var("x", TensorType(tuple(tensor.shape), str(tensor.dtype))), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(x)
    machine(builder.get())["main"](tensor)


@pytest.mark.parametrize(
    ("dtype", "values"), [("int4", [2, 1, -6, -7, -1, 7, 0]), ("uint4", [1, 2, 9, 10, 7, 15, 8])], ids=["int4", "uint4"]
)
def test_integers_are_recorded_and_saved_with_their_type_and_sign(project, record, dtype, values):
    given = record(pass_through, packed(dtype, (7,))).tensors()[0]
    assert (given.dtype, given.values.tolist()) == (dtype, values)
    row = project.tracer("tensors", "--save=all.npz").stdout.splitlines()[1].split()
    assert row[row.index(f"{dtype}[7]") + 1 :][:2] == [str(min(values)), str(max(values))]
    with np.load("all.npz") as saved:
        assert [(each.dtype, each.tolist()) for each in saved.values()] == [(np.int8, values)] * 2


def test_vectors_have_the_lanes_that_a_kernel_reads(record):
    words = te.placeholder((1,), "int4x8", "words")
    wide = te.compute((1,), lambda at: words[at].astype("float32x8"), "wide")
    result = tvm.runtime.empty((1,), "float32x8")
    run = record(lambda: tvm.compile(te.create_prim_func([words, wide]), "llvm")(packed("int4x8", (1,)), result))
    given = run.tensors()[0]
    assert (given.dtype, given.values.tolist()) == ("int4", result.numpy().tolist())


def test_diff_and_the_viewer_show_the_elements(project, record, serve):  # noqa: F811
    floats = (np.array([0.5, each, 6], ml_dtypes.float4_e2m1fn) for each in (-1.5, -2))
    found = tracer.diff(*(record(pass_through, tvm.runtime.tensor(each)) for each in floats)).value
    assert (found.index, found.a, found.b, found.ulp_error) == ((1,), -1.5, -2, 1)
    runs = [record(pass_through, packed("int4", (4,), bytes([0x21, each]))) for each in (0xA9, 0xA7)]
    assert "x[3]: -7 -> 7   (1 of 4 elements)" in project.tracer("diff", status=1).stdout
    cell = serve().ask("cell", run=runs[0].id, tensor=runs[0].tensors()[0].key, at=3)
    assert "-7" in str(cell)


def test_the_stores_of_a_kernel_that_overruns_a_packed_tensor_are_not_logged(record):
    codes = te.placeholder((2,), "int4", "codes")
    wide = te.compute((2,), lambda at: codes[at].astype("float32"), "wide")
    arguments = packed("int4", (2,)), tvm.runtime.empty((2,), "float32")

    def call():
        return tvm.compile(te.create_prim_func([codes, wide]), "llvm")(*arguments)

    (note,) = texts(record(call, log_level=2, debug_log_from_routines=True), "note")
    assert "a tensor of int4 has two elements to a byte" in note
