import contextlib
import textwrap

import numpy as np
import onnx
import onnxruntime
import pytest
import tvm
from programs import WEIGHTS, X, layer, save_model
from tvm import relax
from tvm.relax.backend.cpu_generic import pipeline
from tvm.relax.frontend.onnx import from_onnx

from tracer.pipeline.interpreter import Fault, Interpreter, Unsupported

KERNELS = """
@T.prim_func(s_tir=True, private=True)
def fill(count: T.int64, B: T.Buffer((4,), "float32")):
    for i in range(count):
        B[i] = T.float32(count)

@T.prim_func(s_tir=True, private=True)
def double(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
    for i in range(4):
        B[i] = A[i] * T.float32(2)

@T.prim_func(s_tir=True, private=True)
def increment(A: T.Buffer((4,), "float32")):
    for i in range(4):
        A[i] = A[i] + T.float32(1)
"""
V = np.array([3, -1, 3, 0], "float32")


def module(main, kernels=KERNELS):
    functions = f"{kernels}\n@R.function(pure=False)\n{textwrap.dedent(main).strip()}"
    names = {"I": tvm.script.ir, "R": tvm.script.relax, "T": tvm.script.tirx}
    return tvm.script.from_source(f"@I.ir_module\nclass Module:\n{textwrap.indent(functions, '    ')}", names)


def stages(source):
    """The module after each of the CPU pipeline's passes from LegalizeOps to LowerRuntimeBuiltin."""
    target = tvm.target.Target("llvm")
    with target:
        source = tvm.transform.Sequential(pipeline.library_dispatch_passes(target))(source)
    passes = (
        pipeline.legalize_passes(target) + pipeline.dataflow_lower_passes(target) + pipeline.finalize_passes(target)
    )
    for each in passes:
        source = each(source)
        yield each.info.name, Interpreter(source)
        if each.info.name == "LowerRuntimeBuiltin":
            return


def test_an_onnx_model_with_a_free_batch_size_after_each_pass(project):
    path = save_model(project.folder / "model.onnx", "Softmax")
    session = onnxruntime.InferenceSession(path)
    for name, interpreter in stages(from_onnx(onnx.load(path))):
        for batch in (1, 2):
            inputs = {"x": X[:batch], "mask": np.arange(batch * 8).reshape(batch, 8) % 2}
            (expected,) = session.run(None, inputs)
            np.testing.assert_allclose(interpreter.call("main", *inputs.values()), expected, 1e-5, 1e-7, err_msg=name)


def test_shapes_tuples_and_sorting_after_each_pass():
    source = module("""
        def main(x: R.Tensor(("n",), "float32"), size: R.Shape(["k"])):
            m, k = T.int64(), T.int64()
            distinct = R.match_cast(R.unique(x), R.Tensor((m,), "float32"))
            top = R.topk(x, 2)
            sizes = R.tensor_to_shape(R.shape_to_tensor(R.shape_of(distinct)))
            return (R.cumsum(distinct), R.sort(x), R.argsort(x, descending=True), top[1], sizes, R.prim_value(m * k))
    """)
    for name, interpreter in stages(source):
        *arrays, sizes, number = interpreter.call("main", V, (5,))
        assert [each.tolist() for each in arrays] == [[-1, -1, 2], [-1, 0, 3, 3], [0, 2, 3, 1], [0, 2]], name
        assert (sizes, number) == ((3,), 15)


def test_branches_are_right_until_planning_shares_storage_between_them():
    source = module("""
        def main(flag: R.Tensor((), "bool"), x: R.Tensor((4,), "float32")):
            if flag:
                y = R.multiply(R.negative(x), x)
            else:
                y = R.add(R.abs(x), x)
            return y
    """)
    for name, interpreter in stages(source):
        np.testing.assert_array_equal(interpreter.call("main", np.array(True), V), -V * V)
        if name == "StaticPlanBlockMemory":
            break
        np.testing.assert_array_equal(interpreter.call("main", np.array(False), V), abs(V) + V)
    with pytest.raises(Fault, match=r"main uses storage\w* where it is not defined"):
        interpreter.call("main", np.array(False), V)


def test_results_are_fresh_and_arguments_are_left_alone():
    interpreter = Interpreter(
        module("""
            def main(x: R.Tensor((4,), "float32")):
                y = R.call_tir_inplace(Module.increment, (x,), [0], R.Tensor((4,), "float32"))
                return (y, x, R.const([1, 2], "int32"))
        """)
    )
    for _ in range(2):
        given = V.copy()
        y, x, constant = interpreter.call("main", given)
        assert (y.tolist(), x.tolist(), constant.tolist()) == ([4, 0, 4, 1], [4, 0, 4, 1], [1, 2])
        assert given.tolist() == V.tolist() and not np.shares_memory(x, y)
        constant[:] = 0


def test_each_kernel_call_is_surrounded():
    calls = []

    @contextlib.contextmanager
    def around(name, arguments):
        yield
        calls.append((name, [each.tolist() for each in arguments]))

    Interpreter(relax.transform.LegalizeOps()(layer()), around).call("main", X)
    product = (X @ WEIGHTS).tolist()
    assert calls == [("matmul", [X.tolist(), WEIGHTS.tolist(), product]), ("relu", [product, product])]


def planned(*lines, offset=0):
    body = "".join(f"\n            {line}" for line in lines)
    return Interpreter(
        module(f"""
        def main():
            storage = R.memory.alloc_storage(R.shape([32]), 0, "global", "uint8")
            a = R.memory.alloc_tensor(storage, 0, R.shape([4]), "float32")
            Module.fill(R.prim_value(4), a)
            b = R.memory.alloc_tensor(storage, {offset}, R.shape([4]), "float32"){body}
        """)
    )


@pytest.mark.parametrize(
    ("offset", "expected"), [(16, [[4] * 4, [8] * 4]), (0, [[8] * 4] * 2), (4, [[4, 8, 16, 32], [8, 16, 32, 64]])]
)
def test_tensors_on_the_same_storage_alias(offset, expected):
    results = planned("Module.double(a, b)", "return (a, b)", offset=offset).call("main")
    assert [each.tolist() for each in results] == expected


@pytest.mark.parametrize(
    ("lines", "offset", "expected"),
    [
        (["Module.double(b, a)", "return a"], 0, ("uninitialised", "double", "A", (0,))),
        (
            ["Module.fill(R.prim_value(3), b)", "Module.double(b, a)", "return a"],
            16,
            ("uninitialised", "double", "A", (3,)),
        ),
        (["Module.fill(R.prim_value(2), b)", "return b"], 0, ("uninitialised", "main", "b", (2,))),
        (["R.memory.kill_tensor(a)", "return a"], 0, ("uninitialised", "main", "a", None)),
        (["return b"], 20, ("out_of_bounds", "main", "b", None)),
    ],
)
def test_faults_of_planned_storage(lines, offset, expected):
    with pytest.raises(Fault) as raised:
        planned(*lines, offset=offset).call("main")
    fault = raised.value
    assert (fault.kind, fault.function, fault.buffer, fault.index) == expected


@pytest.mark.parametrize(
    ("x", "message"), [(X.T, "needs 2 as axis 0 of x, not 4"), (X.astype("float64"), "as x, not float64"), (1, "not 1")]
)
def test_a_wrong_argument_is_named(x, message):
    with pytest.raises(Fault, match=message):
        Interpreter(layer()).call("main", x)


def test_an_operator_that_was_not_legalised_is_named():
    with pytest.raises(Unsupported, match=r"unlegalised operator relax\.matmul in main"):
        Interpreter(layer()).call("main", X)
