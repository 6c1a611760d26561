"""The events of TVM's importers, in the model's own names."""

import inspect

import numpy as np
import pytest
import torch
import tvm
from onnx import TensorProto, helper, numpy_helper
from tvm.relax.frontend.onnx import from_onnx
from tvm.relax.frontend.torch import from_exported_program, from_fx, relax_dynamo

from tracer.adapter import dispatch, events, install
from tracer.store.format.model_nodes import ModelNode


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)

    def forward(self, x):
        return torch.sigmoid(self.linear(x))


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.h = torch.nn.ModuleList([Block()])

    def forward(self, x):
        return self.h[0](x) + x


LINE = inspect.getsourcelines(Block.forward)[1] + 1
X = torch.ones(2, 3)


@pytest.fixture
def seen():
    install.install()
    found = []
    subscriber = dispatch.Subscriber(lambda: found)
    subscriber.on(events.Import)(list.append)
    subscriber.on(events.NodeImport)(list.append)
    yield found
    subscriber.handlers.clear()


def test_an_exported_program_names_modules_lines_and_weights(seen):
    net = Net()
    module = from_exported_program(torch.export.export(net, (X,)))

    whole, *nodes = seen
    assert (whole.importer, whole.after, whole.script_line.rpartition(":")[0]) == (
        "from_exported_program",
        module,
        __file__,
    )
    assert nodes[1].node == ModelNode("addmm", "aten.addmm.default", "h.0.linear", __file__, LINE)
    assert nodes[2].node == ModelNode("sigmoid", "aten.sigmoid.default", "h.0", __file__, LINE)
    assert any(nodes[2].value.same_as(binding.var) for binding in module["main"].body.blocks[0].bindings)
    assert whole.parameters["p_h_0_linear_bias"] == "h.0.linear.bias"
    np.testing.assert_array_equal(whole.weights["h.0.linear.bias"].numpy(), net.h[0].linear.bias.detach())


def test_a_traced_module_names_its_modules(seen):
    from_fx(torch.fx.symbolic_trace(Net()), [((2, 3), "float32")])

    whole, *nodes = seen
    assert [(each.node.op, each.node.module) for each in nodes] == [
        ("Linear", "h.0.linear"),
        ("sigmoid", "h.0"),
        ("add", None),
    ]
    assert (whole.parameters, set(whole.weights)) == ({"inp_0": "x"}, {"h.0.linear.weight", "h.0.linear.bias"})


def test_torch_compile_names_the_weights_that_it_passes_as_inputs(seen):
    with torch.no_grad():
        torch.compile(Net(), backend=relax_dynamo())(X)

    whole, linear, *_ = seen
    assert linear.node == ModelNode("linear", "linear", "h.0.linear", __file__, LINE)
    assert list(whole.parameters.values()) == ["h.0.linear.weight", "h.0.linear.bias", "x"]


def test_an_onnx_node_has_a_module_only_where_that_is_certain(seen):
    nodes = [
        helper.make_node("Add", ["x", "layer.0.bias"], ["a"], name="/layer/layer.0/Add"),
        helper.make_node("Relu", ["a"], ["b"], name="/act_1/Relu"),
        helper.make_node("Exp", ["b"], ["y"]),
    ]
    nodes[2].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'head', 'exp']")
    nodes[2].metadata_props.add(key="pkg.torch.onnx.stack_trace", value='File "net.py", line 7, in forward')
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [3]) for name in "xy")
    bias = numpy_helper.from_array(np.ones(3, "float32"), "layer.0.bias")
    from_onnx(helper.make_model(helper.make_graph(nodes, "net", [x], [y], [bias])))

    whole, *converted = seen
    assert [each.node for each in converted] == [
        ModelNode("/layer/layer.0/Add", "Add", "layer.0"),
        ModelNode("/act_1/Relu", "Relu"),
        ModelNode("y", "Exp", "head", "net.py", 7),
    ]
    assert converted[2].value.op == tvm.ir.Op.get("relax.exp")
    assert (whole.parameters, list(whole.weights)) == ({"x": "x"}, ["layer.0.bias"])
