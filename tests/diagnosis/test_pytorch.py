"""PyTorch as the reference for TVM's importers."""

from pathlib import Path

import pytest

PRELUDE = """
import torch
import torch.nn.functional as F
from tvm.relax.frontend.torch import from_exported_program, from_fx, relax_dynamo

torch.manual_seed(0)

class Net(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.head = torch.nn.Linear(4, 4), Head(function)

    def forward(self, x):
        return self.head(self.first(x)) + 1

class Head(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)

x = torch.randn(1, 1, 4, 4)

def exported(function, **options):
    return from_exported_program(torch.export.export(Net(function), (x,)), **options)

def traced(function, **options):
    return from_fx(torch.fx.symbolic_trace(Net(function)), [(x.shape, "float32")], **options)
"""
POOL = "lambda x: F.avg_pool2d(x, 2, divisor_override=2)"


@pytest.fixture
def server(server_with_torch):
    return server_with_torch


def line_of(project, text):
    lines = (project.folder / "program.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


@pytest.mark.parametrize(
    "program",
    [
        "call(exported(lambda x: F.layer_norm(x.mT.contiguous(), [4]).max(1)[0].squeeze()), x.numpy())",
        "call(traced(lambda x: x.softmax(-1).view(x.size(2), -1)), x.numpy())",
        "torch.compile(Net(torch.sigmoid), backend=relax_dynamo())(x)",
        """
        module, weights = relax.frontend.detach_params(exported(torch.tanh, keep_params_as_input=True))
        call(module, x.numpy(), *(each.numpy() for each in weights["main"]))
        """,
    ],
)
def test_a_right_import(blame, program):
    verdict = blame(PRELUDE, program)
    assert (verdict["outcome"], verdict["not_evaluated"]) == ("nothing_wrong", [])


def test_the_node_its_module_its_line_a_reproducer_and_a_workaround(blame, project):
    verdict = blame(PRELUDE, f"call(exported({POOL}), x.numpy())")
    assert (verdict["stage"], verdict["culprit"], verdict["failure"]) == ("importer", "avg_pool2d", "wrong_result")
    [node] = verdict["nodes"]
    assert (node["op"], node["module"]) == ("aten.avg_pool2d.default", "head")
    assert (Path(node["file"]).name, node["line"]) == ("program.py", line_of(project, "return self.function(x)"))
    script = Path(verdict["reproducer"]).read_text()
    assert "avg_pool2d(x, [2, 2]" in script and "Linear" not in script and len(script.splitlines()) < 25
    assert verdict["workaround"].endswith(") * 2.0") and verdict["workaround_check"] == "node"


@pytest.mark.parametrize(
    "program", [f"call(traced({POOL}), x.numpy())", f"torch.compile(Net({POOL}), backend=relax_dynamo())(x)"]
)
def test_a_wrong_node_of_an_fx_graph(blame, program):
    verdict = blame(PRELUDE, program)
    assert [(node["op"], node["module"]) for node in verdict["nodes"]] == [("avg_pool2d", "head")]
    assert "from_fx(" in Path(verdict["reproducer"]).read_text()


def test_a_wrong_type_on_which_code_generation_raises(blame):
    verdict = blame(PRELUDE, "call(exported(lambda x: (x > 0).cumsum(-1)), x.numpy())")
    assert (verdict["stage"], verdict["culprit"], verdict["failure"]) == ("importer", "cumsum", "exception")
    assert "its result has the type bool, not int64, according to PyTorch" in verdict["details"]
    assert verdict["workaround"] == "write torch.cumsum(x, -1) as torch.cumsum(x.to(torch.int64), -1)"
    assert "return torch.cumsum(x, -1)" in Path(verdict["reproducer"]).read_text()


def test_a_wrong_type_does_not_excuse_a_pass_that_raises(blame):
    verdict = blame(PRELUDE, """
    @tvm.transform.module_pass(opt_level=0)
    def Refuse(module, context):
        raise KeyError("no")

    Refuse(exported(lambda x: (x > 0).cumsum(-1)))
    """)  # fmt: skip
    assert (verdict["stage"], verdict["culprit"]) == ("pass", "Refuse")


def test_a_read_out_of_bounds_is_the_importers_and_not_the_programs(blame):
    verdict = blame(PRELUDE, "call(exported(lambda x: x[:, :, -1]), x.numpy())")
    assert (verdict["stage"], verdict["culprit"]) == ("importer", "select")
    assert verdict["workaround"].endswith("torch.select(x, 2, 3)")


def test_an_import_that_raises(blame):
    verdict = blame(PRELUDE, "exported(lambda x: F.max_pool2d(x, 3, padding=1, ceil_mode=True))")
    assert (verdict["stage"], verdict["failure"]) == ("importer", "exception")
    assert verdict["nodes"][0]["op"] == "aten.max_pool2d_with_indices.default"
    assert verdict["reproducer"] and "[3, 3], [3, 3]" in verdict["workaround"]


@pytest.mark.parametrize(
    ("program", "operator"),
    [
        ("exported(torch.lgamma)", "aten.lgamma.default"),
        ("traced(lambda x: x.lgamma())", "lgamma"),
        ("traced(torch.nn.Tanhshrink())", "Tanhshrink"),
    ],
)
def test_an_operator_that_the_importer_lacks(blame, program, operator):
    verdict = blame(PRELUDE, program)
    assert (verdict["stage"], [node["op"] for node in verdict["nodes"]]) == ("importer", [operator])


def test_shapes_that_do_not_fit_the_model_are_not_the_importers_fault(blame):
    verdict = blame(PRELUDE, "from_fx(torch.fx.symbolic_trace(Net(torch.relu)), [((2, 5), 'float32')])")
    assert (verdict["outcome"], verdict["stage"]) == ("unknown", None)
    assert verdict["details"][0].startswith("PyTorch cannot run the model")


def test_a_write_in_place_that_is_lost(blame):
    verdict = blame(PRELUDE, """
    def through_a_view(x):
        x.view(16).fill_(1.0)
        return x * 2

    call(traced(through_a_view), x.numpy())
    """)  # fmt: skip
    assert (verdict["stage"], verdict["failure"], verdict["culprit"]) == ("importer", "wrong_result", "fill_")


def test_a_write_in_place_that_is_kept_is_not_taken_for_the_fault(blame):
    verdict = blame(PRELUDE, """
    def directly(x):
        y = x * 3
        y.tril_()
        return torch.add(y * 2, x, alpha=2)

    call(traced(directly), x.numpy())
    """)  # fmt: skip
    assert [node["op"] for node in verdict["nodes"]] == ["add"]


def test_an_import_that_is_never_called_is_judged_on_the_examples(blame):
    verdict = blame(PRELUDE, f"exported({POOL})")
    assert (verdict["stage"], verdict["culprit"]) == ("importer", "avg_pool2d")
    assert "the import was judged on example inputs" in verdict["details"]


def test_other_weights_than_the_models_accuse_nobody(blame):
    verdict = blame(PRELUDE, """
    module, _ = relax.frontend.detach_params(exported(torch.tanh, keep_params_as_input=True))
    call(module, x.numpy(), normal(4, 4), normal(4))
    """)  # fmt: skip
    assert verdict["outcome"] == "unknown"
    assert verdict["not_evaluated"] == ["the PyTorch importer, since the call passes other weights than the model's"]


def test_a_model_that_draws_random_numbers_is_not_judged(blame):
    verdict = blame(PRELUDE, "call(traced(torch.nn.Dropout(0.5)), x.numpy())")
    assert verdict["outcome"] == "unknown" and "draws random numbers" in verdict["not_evaluated"][0]


def test_a_formula_that_loses_digits(blame):
    program = """
    class Small(torch.nn.Module):
        def forward(self, x):
            return {}

    call(from_exported_program(torch.export.export(Small(), (x,))), x.numpy())
    """
    verdict = blame(PRELUDE, program.format("torch.expm1(x * 1e-6)"))
    assert (verdict["stage"], verdict["culprit"]) == ("importer", "expm1") and verdict["reproducer"]
    assert blame(PRELUDE, program.format("torch.exp(x * 1e-6) - 1"))["outcome"] != "culprit", "so does the model's own"


def test_a_buffer_that_the_model_updates_is_not_judged(blame):
    verdict = blame(PRELUDE, """
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(4))

        def forward(self, x):
            return x + self.calls.add_(1)

    call(from_exported_program(torch.export.export(Counter(), (x,))), x.numpy())
    """)  # fmt: skip
    assert verdict["outcome"] == "unknown"
    assert verdict["not_evaluated"] == ["the model's writes into calls, which the import leaves out"]


def test_a_converter_of_the_programs_own(blame):
    verdict = blame(PRELUDE, """
    converters = {"tanh.default": lambda node, to: to.block_builder.emit(relax.op.sin(to.env[node.args[0]]))}
    call(exported(torch.tanh, custom_convert_map=converters), x.numpy())
    """)  # fmt: skip
    assert (verdict["culprit"], verdict["reproducer"], verdict["workaround"]) == ("tanh", None, None)
    assert "custom_convert_map" in verdict["details"][0]


def test_free_sizes_under_torch_compile(blame):
    verdict = blame(PRELUDE, """
    compiled = torch.compile(Net(torch.relu), backend=relax_dynamo(), dynamic=True)
    compiled(torch.randn(5, 4)), compiled(torch.randn(6, 4))
    """)  # fmt: skip
    assert verdict["summary"] == "nothing is wrong in 2 calls"


def test_blame_loads_neither_framework_for_itself(project, with_torch):
    project.write("program.py", """
    import sys
    sys.modules["torch"] = sys.modules["onnx"] = None  # TVM's FFI would import torch.
    import tracer.diagnosis.analyser, tracer.pipeline.model_program, tracer.pipeline.sources
    """)  # fmt: skip
    assert project.python("program.py").returncode == 0
