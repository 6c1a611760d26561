"""Faults in the parts of TVM that are no pass."""

from pathlib import Path

import numpy as np
from tvm import IRModule, te, topi

from tracer.diagnosis.collect.literal_kernels import LiteralKernel
from tracer.pipeline.interpreter import Interpreter


def line_at(verdict, project):
    return (project.folder / "program.py").read_text().splitlines()[int(verdict["place"].rpartition(":")[2]) - 1]


def test_a_literal_kernel_computes_what_numpy_does():
    x = te.placeholder((te.var("n"), 5), "float32", "x")
    k = te.reduce_axis((1, 5), "k")
    later_sum = te.compute((x.shape[0],), lambda i: te.sum(x[i, k], k, where=k != 2), "x")
    kernel = LiteralKernel({}, [x, later_sum, topi.argmax(topi.abs(x), 1), topi.nn.softmax(x)])
    values = np.random.default_rng(0).standard_normal((3, 5), "float32")
    results = np.empty(3, "float32"), np.empty(3, "int32"), np.empty((3, 5), "float32")
    Interpreter(IRModule({"main": kernel.function})).call("main", values, *results)
    expected = values[:, [1, 3, 4]].sum(1), abs(values).argmax(1), np.exp(values) / np.exp(values).sum(1, keepdims=True)
    for result, right in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, right, rtol=1e-5)


def test_create_prim_func_raises(blame, project):
    verdict = blame("""
    a = te.placeholder((4,), "int32", "A")
    te.create_prim_func([a, te.compute((4,), lambda i: a[i] + 1500000000 + 1200000000, "B")])
    """)
    assert (verdict["stage"], verdict["culprit"], verdict["failure"]) == (
        "function",
        "te.create_prim_func",
        "exception",
    )
    assert "create_prim_func" in line_at(verdict, project)
    assert "lambda i: A[i] + 1500000000 + 1200000000" in Path(verdict["reproducer"]).read_text()


def test_create_prim_func_simplifies_a_nan_away(blame):
    verdict = blame("""
    a, k = te.placeholder((1, 2), "float32", "A"), te.reduce_axis((0, 2), "k")
    kernel = te.create_prim_func([a, te.compute((1,), lambda i: te.sum(a[i, k] - a[i, k], k), "B")])
    call_kernel(kernel, np.float32([[1, np.inf]]), normal(1))
    """)
    assert (verdict["culprit"], verdict["expected"], verdict["actual"]) == ("te.create_prim_func", "nan", 0)
    assert verdict["reproducer"]


def test_a_fault_in_a_tensor_expression_has_its_line(blame, project):
    verdict = blame("""
    a, k = te.placeholder((4,), "float32", "A"), te.reduce_axis((0, 40), "k")
    square = te.compute((4,), lambda i: a[i] * a[i], "square")
    total = te.compute((1,), lambda i: te.sum(square[k], k), "total")
    call_kernel(te.create_prim_func([a, total]), normal(4), normal(1))
    """)
    assert verdict["stage"] == "runtime"
    assert line_at(verdict, project).startswith("total =")
    assert verdict["reproducer"]


def test_an_exception_under_tvms_frames_names_the_function(blame):
    verdict = blame("graph(lambda emit, x, y: emit(R.add(x, y)), normal(2), normal(3))")
    assert verdict["ended_in"] == "relax.BlockBuilder.emit"
    assert blame("te.compute((2,), lambda i: 1 // 0)")["ended_in"] == "the program's own code"
    assert blame("import tvm.testing; tvm.testing.assert_allclose(1, 2)")["ended_in"] == "the program's own code"


def test_the_operator_that_nothing_lowered_is_named(blame):
    verdict = blame("""
    x = normal(2, 3)
    call(graph(lambda emit, x: R.nn.relu(x), x), x, relax_pipeline=tvm.transform.Sequential([]))
    """)
    assert verdict["summary"] == "VM code generation raises on main"
    assert verdict["details"][0] == "no pass has lowered relax.nn.relu"


def test_a_size_that_no_parameter_defines_is_the_programs_fault(blame):
    verdict = blame("""
    builder, x = relax.BlockBuilder(), relax.Var("x", R.Tensor((2 * tirx.Var("n", "int64"),), "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(x + x))
    call(builder.get(), normal(4))
    """)
    assert verdict["stage"] == "runtime"
    assert "nothing defines it" in verdict["details"][0]
