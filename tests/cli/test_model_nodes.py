"""The commands answer in the model's own names, and take them as filters."""

import numpy as np
import pytest
import torch
import tvm
from named_models import BLOCK_LINE, Net, X, call, imported, onnx_layers
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx
from tvm.s_tir import dlight

import tracer


def layers(*biases):
    call(from_onnx(onnx_layers(biases)), X)


def names(found):
    return [node["name"] for node in found["nodes"]]


def test_the_first_nan_is_named_by_its_layer(record, project):
    record(layers, 1, -2, 1, log_level=2)
    first = project.tracer("tensors", "--nonfinite").stdout.splitlines()[0]
    assert first == "first NaN in /layer1/Add, /layer1/Log, kernel fused_add_tir_log"
    assert project.json_lines("tensors", "--nonfinite")[0]["nodes"][-1] == {
        "name": "/layer1/Log", "op": "Log", "module": "layer1", "file": None, "line": None,
    }  # fmt: skip
    chosen = project.json_lines("tensors", "--node", "/layer2/Softmax")
    assert [(each["kernel"], each["role"]) for each in chosen] == [
        ("softmax", "input"), ("softmax", "output"), ("main", "output"),
    ]  # fmt: skip
    assert project.tracer("tensors", "--nonfinite", "--node", "layer2").stdout.splitlines()[0] == first
    assert "Did you mean layer" in project.refusal("tensors", "--node", "layer7")


def test_a_filter_takes_whole_steps_of_a_path(record):
    run = record(layers, *range(1, 12))

    def chosen(node):
        return sorted({each.name for layer in run.stats(node=node).layers for each in layer.nodes if each.op == "Log"})

    assert chosen("layer1") == chosen("/layer1/Log") == ["/layer1/Log"]
    assert chosen("layer1*") == ["/layer1/Log", "/layer10/Log"]
    assert len(chosen("Log")) == 11


def test_a_run_without_names_says_so(record, project):
    record(print)
    assert "has no names of a model's nodes" in project.refusal("stats", "--node", "h.0")


def test_diff_names_the_weight_and_the_layer(record, project):
    def program(change):
        model = Net()
        with torch.no_grad():
            model.h[1].linear.bias[2] += change
        call(imported(model), X)

    record(program, 0, log_level=2)
    record(program, 1, log_level=2)
    found = project.json("diff", status=1)
    assert names(found["value"]) == ["h.1.linear.bias"]
    assert {node["module"] for node in found["ir_nodes"]} == {"h.1.linear"}
    assert "first differ in h.1.linear.bias (parameter)\n" in project.tracer("diff", status=1).stdout
    assert project.json("diff", "--node", "h.0")["same"] is True
    later = project.tracer("diff", "--node", "h.2.norm", status=1).stdout
    assert f"first differ in h.2.linear (named_models.py:{BLOCK_LINE}), h.2 " in later
    assert "the input of kernel layer_norm, " in later


def test_why_starts_from_a_node_and_ends_at_a_weight(record, project):
    record(layers, 1, -2, 1, log_level=2, debug_log_from_routines=True)
    lines = project.tracer("why", "--node", "/layer1/Log", "--index", "0,1", "--depth", "3").stdout.splitlines()
    assert " = nan  in /layer1/Add, /layer1/Log, kernel fused_add_tir_log, call " in lines[0]
    assert any("(in /layer0/Softmax, kernel softmax, call" in line for line in lines)
    assert any("= -2.00" in line and line.endswith("layer1.bias (parameter)") for line in lines)
    assert names(project.json("why", "--node", "layer0", "--index", "0,1")) == ["/layer0/Softmax"]
    assert "name a buffer, or a node" in project.refusal("why", "--index", "0,1")


def test_stats_search_and_reports(record, project):
    run = record(layers, 1, 2, 3)
    stats = project.json("stats")
    softmax = next(each for each in stats["kernels"] if each["name"] == "softmax")
    assert (softmax["count"], names(softmax)) == (3, [f"/layer{number}/Softmax" for number in range(3)])
    assert sorted(each["count"] for each in stats["layers"]) == [2, 2, 2]
    assert sum(each["seconds"] for each in stats["layers"]) == pytest.approx(
        sum(each["seconds"] for each in stats["kernels"])
    )
    assert [each.count for each in run.stats(node="layer1").kernels] == [1, 1]
    assert project.tracer("search", "layer1/Log").stdout == "node /layer1/Log in layer1 (Log)  in fused_add_tir_log\n"
    (binding,) = run.search(r"R\.log\(", node="layer2")
    assert [node.name for node in binding.nodes] == ["/layer2/Log"]
    for form in ("text", "markdown", "html"):
        assert "/layer2/Softmax" in run.report(format=form)
        narrowed = run.report(format=form, node="layer1")
        assert "/layer1/Softmax" in narrowed
        assert "/layer2/Softmax" not in narrowed
    calls = [each["text"] for each in project.json_lines("show", "--node", "/layer1/Softmax") if each["kind"] == "call"]
    assert calls == ["main", "softmax"]


def test_another_module_does_not_get_the_names_of_a_kernel_of_the_same_name(record):
    def program():
        layers(1)
        builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([3], "float32"))
        with builder.function("main", [x]):
            builder.emit_func_output(builder.emit(relax.op.nn.softmax(x)))
        call(builder.get(), np.ones(3, "float32"))

    run = record(program, log_level=2)
    assert [bool(each.nodes) for each in run.tensors() if each.kernel == "softmax"] == [True, True, False, False]
    assert not any(each.nodes for each in run.search(r"Buffer\(\(T.int64\(3\),\)"))


def test_calls_after_a_cut_are_unknown_and_not_misnamed(record, project):
    record(layers, 1, 2, 3, log_level=2)
    project.tracer("prune", "last", "--debug-log-truncate-children=3", "--apply")
    outputs = [each for each in tracer.open().run().tensors() if each.kernel == "softmax" and each.role == "output"]
    assert [each.nodes for each in outputs] == [[], []]


def test_stats_lists_the_rule_of_each_kernel_that_was_never_called(record, project):
    def program():
        module = relax.get_pipeline("zero")(from_onnx(onnx_layers([1])))
        with tvm.target.Target("llvm"):
            tvm.compile(dlight.ApplyDefaultSchedule(dlight.cpu.Reduction())(module), "llvm")

    record(program)
    assert project.json("stats")["schedules"] == {"fused_add_tir_log": None, "softmax": "dlight cpu.Reduction"}
    assert [line.split()[:3] for line in project.tracer("stats").stdout.splitlines()[-2:]] == [
        ["none", "1", "fused_add_tir_log"], ["dlight", "cpu.Reduction", "1"],
    ]  # fmt: skip
