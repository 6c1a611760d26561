"""Small TVM programs for the tests to record."""

import textwrap

import numpy as np
import onnx
import tvm
from harness import need
from onnx import TensorProto, helper, numpy_helper
from tvm import relax, te

import tracer
from tracer.adapter.versions.ir import TensorType

WEIGHTS = np.arange(32, dtype="float32").reshape(4, 8) / 8
X = np.arange(8, dtype="float32").reshape(2, 4)


def scale_function(dtype="float32", rows=4):
    a = te.placeholder((rows, 4), dtype, name="A")
    b = te.placeholder((4,), dtype, name="B")
    return te.create_prim_func([a, b, te.compute((rows, 4), lambda i, j: a[i, j] * b[j], name="C")])


def call_kernel(function, *arrays, target="llvm"):
    """Compile a TIR function, call it on copies of the arrays, and return them as it left them."""
    if target == "c":
        need("g++")
    tensors = [tvm.runtime.tensor(each) if isinstance(each, np.ndarray) else each for each in arrays]
    tvm.compile(function, target=target)(*tensors)
    return [each.numpy() if hasattr(each, "numpy") else each for each in tensors]


def layer(weights=WEIGHTS, activation=relax.op.nn.relu, bias=None):
    builder = relax.BlockBuilder()
    x = relax.Var("x", TensorType((2, 4), "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            product = builder.emit(relax.op.matmul(x, relax.const(weights)), "product")
            if bias is not None:
                product = builder.emit(relax.op.add(product, relax.const(bias)), "shifted")
            result = builder.emit_output(activation(product), "result")
        builder.emit_func_output(result)
    return builder.get()


def machine(module):
    return relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())


def call_graph(module, x=X):
    return machine(module)["main"](tvm.runtime.tensor(x)).numpy()


def module_pass(name, function=lambda module: module):
    return tvm.transform.module_pass(lambda module, _: function(module), opt_level=0, name=name)


def save_model(path, operator="Relu", weights=WEIGHTS, domain=""):
    """An ONNX model with a free batch size, a float input and an integer one."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Cast", ["mask"], ["scale"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["product", "scale"], ["masked"]),
        helper.make_node(operator, ["masked"], ["y"], name="last_node", domain=domain),
    ]
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 4]),
        helper.make_tensor_value_info("mask", TensorProto.INT64, ["batch", 8]),
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 8])
    graph = helper.make_graph(nodes, "layer", inputs, [output], [numpy_helper.from_array(weights, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def prim_func(source):
    """A TIR function from the TVMScript of its definition."""
    return tvm.script.from_source(
        "@T.prim_func(s_tir=True)\n" + textwrap.dedent(source).strip(), {"T": tvm.script.tirx}
    )


def logged(function, *arrays, target="llvm", **settings):
    """Call a kernel with routine logs on. Returns the run, and the arrays as the kernel left them."""
    with tracer.record(**{"log_level": 2, "debug_log_from_routines": True} | settings) as run:
        results = call_kernel(function, *arrays, target=target)
    return run, results


def matmul_function(size=4, dtype="float32"):
    a, b = (te.placeholder((size, size), dtype, name=name) for name in "AB")
    k = te.reduce_axis((0, size), "k")
    return te.create_prim_func([a, b, te.compute((size, size), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="C")])


def product(rows=24, columns=40, depth=20, dtype="float32"):
    """The TE tensor `C = A @ B`."""
    a, b = te.placeholder((rows, depth), dtype, "A"), te.placeholder((depth, columns), dtype, "B")
    k = te.reduce_axis((0, depth), "k")
    return te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="C")


def graph(compute, **inputs):
    """A module whose main is `compute` of inputs that are given as `name=(shape, dtype)`, or just by their shape."""
    builder = relax.BlockBuilder()
    typed = {name: each if isinstance(each[0], tuple) else (each, "float32") for name, each in inputs.items()}
    parameters = [relax.Var(name, TensorType(*each)) for name, each in typed.items()]
    with builder.function("main", parameters):
        with builder.dataflow():
            result = builder.emit_output(compute(*parameters), "result")
        builder.emit_func_output(result)
    return builder.get()


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "float32")
