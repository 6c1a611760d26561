import numpy as np
import tvm
from programs import WEIGHTS, X, call_graph, layer, logged, prim_func
from tvm import relax

import tracer

ON = {"log_level": 2, "debug_log_from_routines": True}


def test_tensors_name_the_kernel_that_first_made_a_nan(project, record):
    record(call_graph, layer(-WEIGHTS, lambda product: relax.op.exp(relax.op.sqrt(product))), log_level=2)
    found = project.json_lines("tensors", "--nonfinite")
    assert [(each["kernel"], each["role"], each["makes_nonfinite"]) for each in found] == [
        ("tir_sqrt", "output", True),
        ("tir_exp", "input", False),
        ("tir_exp", "output", False),
        ("main", "output", False),
    ]
    assert (found[0]["nan"], found[0]["min"]) == (16, None)
    assert project.tracer("tensors", "--nonfinite").stdout.startswith(
        "tir_sqrt is the first to turn finite inputs into NaN"
    )


def test_tensors_have_a_summary_and_their_graph_variable_and_can_be_saved(project, record):
    record(call_graph, layer(), log_level=2)
    product = X @ WEIGHTS
    found = project.json_lines("tensors", "--save=all.npz")
    (output,) = (each for each in found if (each["kernel"], each["role"]) == ("matmul", "output"))
    expected = {"label": "product", "shape": [2, 8], "min": product.min(), "max": product.max(), "mean": product.mean()}
    assert output.items() >= expected.items()
    with np.load("all.npz") as saved:
        assert len(saved) == len(found)
        np.testing.assert_array_equal(saved[f"{output['call']}.matmul.matmul"], product)


def test_labels_follow_each_call_of_a_kernel(project, record):
    def twice(product):
        builder = relax.BlockBuilder.current()
        return relax.op.negative(builder.emit(relax.op.negative(product), "once"))

    record(call_graph, layer(activation=twice), **ON)

    def targets(*flags):
        lines = project.tracer("stores", "--index=0,0", *flags).stdout.splitlines()
        return list(dict.fromkeys(line.strip().partition("[")[0] for line in lines if line.startswith(" ")))

    assert targets() == ["matmul", "compute(once)", "compute(result)"]
    assert targets("--ll-ident-style=name_only") == ["matmul", "compute"]
    assert targets("--ll-ident-style=name_and_label", "--output-prec-in-ll-files")[0] == "matmul(product)<float32>"


def test_diff_finds_a_store_that_differs_though_the_outputs_agree(project):
    for first in (1, 2):
        kernel = prim_func(f"""
            def main(C: T.Buffer((1,), "int32")):
                for i in range(2):
                    C[0] = {first} * (1 - i)
        """)
        logged(kernel, np.zeros(1, "int32"))
    value = project.json("diff", status=1)["value"]
    assert value == {"kernel": "main", "buffer": "C", "index": [0], "a": 1, "b": 2, "nodes": []}
    assert project.tracer("diff", status=1).stdout.splitlines()[-1].split()[:3] == ["tracer", "why", "2"]


def test_a_machine_that_hides_its_kernel_calls_says_so():
    with tracer.record(**ON) as run:
        executable = relax.build(layer(), target="llvm", exec_mode="compiled")
        relax.VirtualMachine(executable, tvm.cpu())["main"](tvm.runtime.tensor(X))
    assert 'exec_mode="compiled"' in tracer.diff(run, run).not_compared[0]


def test_saving_tensors_never_replaces_a_database(project, record):
    run = record(call_graph, layer())
    assert "is a database" in project.refusal("tensors", "--save=log_files/debug.db")
    assert tracer.open().check() == [] and run.tensors()


def test_a_tilde_means_home_in_every_path(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder / "home"))
    with tracer.record(db="~/a.db") as run:
        call_graph(layer())
    run.report("~/a.txt")
    project.tracer("tensors", "~/a.db", "--save=~/a.npz")
    project.tracer("diff", "~/a.db", "~/a.db", "--output=~/a.html")
    assert [each.name for each in project.folder.glob("[h~]*")] == ["home"]
    assert {"a.db", "a.txt", "a.npz", "a.html"} <= {each.name for each in project.folder.glob("home/*")}


def test_tensors_name_the_kernel_that_made_a_nan_under_a_mask_of_minus_inf(project, record):
    def masked(product):
        hidden = relax.op.log(relax.op.subtract(product, product))
        return relax.op.nn.softmax(relax.op.add(product, hidden))

    record(call_graph, layer(activation=masked), log_level=2)
    found = project.json_lines("tensors", "--nonfinite")
    assert [each["kernel"] for each in found if each["makes_nonfinite"]] == ["tir_log", "softmax"]
    lines = project.tracer("tensors", "--nonfinite").stdout.splitlines()
    assert lines[0] == "first NaN in softmax" and lines[1].startswith("its inputs have no NaN, but inf in")
    assert lines[2].startswith("before it, the first inf is in tir_log")
