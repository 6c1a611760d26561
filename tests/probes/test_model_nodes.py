"""The nodes of the model behind each call and tensor, through TVM's passes."""

import gc
import inspect
import weakref

import named_models
import numpy as np
import pytest
import torch
import tvm
from harness import wait_until
from named_models import BLOCK_LINE, Net, X, call, imported, onnx_layers
from tvm import relax
from tvm.relax.frontend import nn
from tvm.relax.frontend.onnx import from_onnx
from tvm.s_tir import dlight, meta_schedule
from tvm.script import ir as I
from tvm.script import relax as R
from tvm_versions import CAN_SAVE_IR, needs_tvm

import tracer
from tracer import pipeline
from tracer.adapter.versions import ir
from tracer.api.runs import reader_of


def kernel_tensors(run, role):
    return [each for each in run.tensors() if each.role == role and each.kernel != "main"]


def modules(nodes):
    return list(dict.fromkeys(node.module for node in nodes))


def names(nodes):
    return [node.name for node in nodes]


@pytest.mark.parametrize("fuse", [True, False])
def test_each_call_of_a_shared_kernel_has_its_own_layer(record, fuse):
    model, seen = Net(), {}
    run = record(lambda: call(imported(model), X, fuse=fuse), log_level=2)
    for path, module in model.named_modules():
        module.register_forward_hook(lambda _, __, output, path=path: seen.update({path: output.detach().numpy()}))
    model(X)
    norms = [each for each in kernel_tensors(run, "output") if each.kernel == "layer_norm"]
    assert [modules(each.nodes) for each in norms] == [["h.0.norm"], ["h.1.norm"], ["h.2.norm"]]
    for each in norms:
        np.testing.assert_allclose(each, seen[each.nodes[0].module], atol=1e-3)
        assert (each.nodes[0].file, each.nodes[0].line) == (named_models.__file__, BLOCK_LINE)
    assert all(each.nodes for each in run.tensors())


def test_a_folded_constant_names_its_weight(record):
    model = Net()
    run = record(lambda: call(imported(model), X), log_level=2)
    weights = [each for each in kernel_tensors(run, "input") if each.shape == (4, 4)]
    assert [each.nodes[0].name for each in weights] == [f"h.{layer}.linear.weight" for layer in range(3)]
    for each in weights:
        assert [node.op for node in each.nodes] == ["parameter", "aten.permute.default"]
        np.testing.assert_array_equal(each, model.state_dict()[each.nodes[0].name].T)
        assert "aten.permute.default" not in [node.op for node in each.call_nodes]


@pytest.mark.parametrize("way", ["passed", "bound", "bundled"])
def test_weights_keep_their_names_however_they_are_given(record, way):
    model = Net()

    def program():
        module, weights = relax.frontend.detach_params(imported(model, keep_params_as_input=True))
        if way == "bound":
            values = dict(zip(module["main"].params[1:], weights["main"], strict=True))
            call(tvm.IRModule({"main": module["main"].bind_params(values)}), X)
        elif way == "bundled":
            call(relax.transform.BundleModelParams()(module), X, weights["main"])
        else:
            call(module, X, *weights["main"])

    biases = [each for each in kernel_tensors(record(program, log_level=2), "input") if each.shape == (4,)]
    assert len(biases) == 9
    for each in biases:
        np.testing.assert_array_equal(each, model.state_dict()[each.nodes[0].name])
        assert each.nodes[0].module in modules(each.call_nodes)


@pytest.mark.parametrize(
    "change",
    [
        lambda: relax.transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]}),
        lambda: relax.transform.ToMixedPrecision("float32"),
    ],
)
def test_layers_survive_a_change_of_every_variable(record, change):
    layers = [each for _ in range(6) for each in (torch.nn.Conv2d(2, 2, 1), torch.nn.ReLU())]
    x = torch.ones(1, 2, 3, 3)
    run = record(lambda: call(change()(imported(torch.nn.Sequential(*layers), x)), x, fuse=False), log_level=2)
    for operator, first in [("conv2d", 0), ("relu", 1)]:
        found = [modules(each.nodes) for each in kernel_tensors(run, "output") if each.kernel.startswith(operator)]
        assert found == [[str(layer)] for layer in range(first, 12, 2)]


def test_equal_expressions_of_two_layers_stay_apart(record):
    class Branch(nn.Module):
        def forward(self, x):
            return nn.op.exp(x) * nn.op.sigmoid(x)

    class Twice(nn.Module):
        def __init__(self):
            self.left, self.right = Branch(), Branch()

        def main(self, x):
            return nn.op.softmax(self.left(x)), nn.op.softmax(self.right(x))

    spec = {"main": {"x": nn.spec.Tensor([2, 4], "float32")}}
    run = record(lambda: call(Twice().export_tvm(spec)[0], X), log_level=2)
    fused = [each for each in kernel_tensors(run, "output") if each.kernel.startswith("fused")]
    assert [modules(each.nodes) for each in fused] == [["left"], ["right"]]


def test_a_subroutine_that_layers_share_has_the_names_of_each_call(record):
    class Shared(nn.Module):
        define_subroutine = True

        def forward(self, x):
            return nn.op.exp(x)

    class Twice(nn.Module):
        def __init__(self):
            self.first, self.second = Shared(), Shared()

        def main(self, x):
            return self.second(self.first(x))

    spec = {"main": {"x": nn.spec.Tensor([2, 4], "float32")}}
    run = record(lambda: call(Twice().export_tvm(spec)[0], X, fuse=False), log_level=2)
    assert [modules(each.nodes) for each in kernel_tensors(run, "output")] == [["first"], ["second"]]


def test_packed_parameters_and_lines_survive_an_export(record):
    class Stack(nn.Module):
        def __init__(self):
            self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])

        def main(self, x):
            return self.layers[1](self.layers[0](x))

    def build():
        spec = {"main": {"x": nn.spec.Tensor([2, 4], "float32"), "$": {"param_mode": "packed", "effect_mode": "none"}}}
        tvm.compile(relax.get_pipeline("zero")(Stack().export_tvm(spec)[0]), "llvm").export_library("stack.so")

    def load():
        weights = [tvm.runtime.tensor(np.ones(shape, "float32")) for shape in [(4, 4), 4] * 2]
        machine = relax.VirtualMachine(tvm.runtime.load_module("./stack.so"), tvm.cpu())
        machine["main"](tvm.runtime.tensor(X.numpy()), weights)

    record(build)
    tensors = record(load, log_level=2).tensors()
    assert [names(each.nodes) for each in tensors if each.buffer == "packed_params.2"] == [["layers.1.weight"]]
    products = [each.nodes[0] for each in tensors if each.role == "output" and "matmul" in each.kernel]
    line = inspect.getsourcelines(Stack.main)[1] + 1
    assert [(each.module, each.file, each.line) for each in products] == [
        (f"layers.{n}", __file__, line) for n in (0, 1)
    ]


@needs_tvm(26, "the parser keeps no lines")
def test_tvmscript_gives_lines(record):
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((2, 4), "float32")):
            first = R.exp(x)
            second = R.exp(first)
            return second  # noqa: RET504

    line = inspect.currentframe().f_lineno - 4
    run = record(call, Module, X, log_level=2)
    found = [(node.name, node.op, node.line) for each in kernel_tensors(run, "output") for node in each.nodes]
    assert found == [("first", "exp", line), ("second", "exp", line + 1)]


def test_a_function_that_a_pass_builds_anew_is_unknown(record):
    @tvm.transform.module_pass(opt_level=0)
    def replace(module, _):
        builder, x = relax.BlockBuilder(), relax.Var("other", ir.type_of(module["main"].params[0]))
        with builder.function("main", [x]):
            builder.emit_func_output(builder.emit(relax.op.tanh(builder.emit(relax.op.sin(x)))))
        return builder.get()

    run = record(lambda: call(replace(from_onnx(onnx_layers([1, 2, 3]))), X, fuse=False), log_level=2)
    assert [each.nodes for each in kernel_tensors(run, "output")] == [[], []]


def test_a_module_and_its_fused_version_are_told_apart(record):
    def program():
        module = from_onnx(onnx_layers([1]))
        call(module, X)
        call(module, X, fuse=False)

    found = [names(each.nodes) for each in kernel_tensors(record(program, log_level=2), "output")]
    add, log, softmax = (f"/layer0/{op}" for op in ("Add", "Log", "Softmax"))
    assert found == [[add, log], [softmax], [add], [log], [softmax]]


def test_a_cached_build_has_the_names_of_its_own_source(record):
    def program(model):
        pipeline.compile(from_onnx(model), use_cache=True)(X.numpy())

    model = onnx_layers([1])
    record(program, model, log_level=2)
    model.graph.node[2].name = "renamed"
    run = record(program, model, log_level=2)
    assert any("from the cache" in each.text for each in run.entries())
    assert names(kernel_tensors(run, "output")[-1].nodes) == ["renamed"]


def test_modules_and_code_are_those_of_a_run_without_tracer(project, with_torch):
    project.write(
        "program.py",
        """
        import hashlib, numpy as np, tvm
        from tvm import relax
        from tvm.relax.frontend import nn
        from tvm.relax.frontend.onnx import from_onnx
        from tvm.s_tir import dlight
        import onnx

        class Stack(nn.Module):
            def __init__(self):
                self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])

            def main(self, x):
                return self.layers(x)

        spec = {"main": {"x": nn.spec.Tensor([2, 4], "float32")}}
        for module in from_onnx(onnx.load("m.onnx")), Stack().export_tvm(spec)[0]:
            fused = relax.get_pipeline("zero")(module)
            with tvm.target.Target("cuda"):
                scheduled = dlight.ApplyDefaultSchedule(dlight.gpu.Fallback())(fused.clone())
            for each in module, fused, scheduled:
                print(each.script(), [b.value.span for block in each["main"].body.blocks for b in block.bindings])
            built = tvm.compile(fused, "c")
            print(built.as_text(), sorted(built.mod.imports[0].inspect_source().splitlines()))
        """,
    )
    (project.folder / "m.onnx").write_bytes(onnx_layers([1, 2]).SerializeToString())
    plain = project.python("program.py")
    assert plain.returncode == 0, plain.stderr
    assert project.tracer("run", "program.py").stdout == plain.stdout
    assert {"/layer1/Log", "layers.1.bias"} <= set(names(reader_of(project.last()).nodes.all_nodes()))


def test_following_names_keeps_no_weight_alive():
    with tracer.record():
        memory = np.ones(64 + 4, "float32")
        memory = memory[-memory.ctypes.data % 64 // 4 :][:4]
        module = relax.transform.BindParams("main", {"layer0.bias": tvm.runtime.from_dlpack(memory)})(
            from_onnx(onnx_layers([1]), keep_params_in_input=True)
        )
        module = relax.get_pipeline("zero")(module)
    alive = weakref.ref(memory)
    del module, memory

    def is_freed():
        gc.collect()  # TVM's own legalisers leave cycles.
        return alive() is None

    wait_until(is_freed)  # The thread that prints IR lets go of it once it is idle.


def test_the_rule_or_record_that_scheduled_each_kernel(record):
    class Softmaxes(dlight.ScheduleRule):
        def apply(self, func, target, tunable):
            return tvm.s_tir.Schedule(func) if "softmax" in func.script() else None

    workloads = []

    def program():
        module = relax.transform.LegalizeOps()(from_onnx(onnx_layers([1])))
        target, database = tvm.target.Target("llvm"), meta_schedule.database.MemoryDatabase()
        workload = tvm.get_global_func("tvm.s_tir.meta_schedule.normalize_mod")(module["add"])
        schedule = tvm.s_tir.Schedule(workload)
        schedule.parallel(schedule.get_loops("T_add")[0])
        workloads.append(database.commit_workload(workload))
        database.commit_tuning_record(
            meta_schedule.database.TuningRecord(schedule.trace, workloads[0], [0.002], target)
        )
        with target, database:
            module = relax.transform.MetaScheduleApplyDatabase()(module)
            module = dlight.ApplyDefaultSchedule(Softmaxes())(module)
        call(module, X, fuse=False)

    schedules = reader_of(record(program)).nodes.schedules()
    (tuned,) = schedules.pop("add")
    assert tuned.startswith("tuning record of workload ") and tuned.endswith(", 2 ms when tuned")
    if CAN_SAVE_IR:
        assert f" {workloads[0].as_json()[0]}," in tuned
    assert schedules == {"softmax": ["dlight Softmaxes"], "tir_log": [None]}
