"""A verdict names the layer, though all layers share their kernels."""

import json
import textwrap

import pytest

MODEL = """
    import numpy as np, tvm, tvm_ffi
    from tvm import relax, tirx
    from tvm.relax.frontend import nn

    class Layer(nn.Module):
        def forward(self, x):
            return nn.op.softmax(nn.op.exp(x) * 3.0 + x)

    class Model(nn.Module):
        def __init__(self):
            self.h = nn.ModuleList([Layer() for _ in range(4)])

        def main(self, x):
            outputs = []
            for layer in self.h:
                outputs.append(x := layer(x))
            return outputs

    def broken(kernel, change=lambda product: product.a):
        return kernel.with_body(tvm_ffi.structural_map(kernel.body, [(tirx.Mul, change)]))

    def call(module, **options):
        x = -np.arange(1, 9, dtype="float32").reshape(2, 4)
        relax.VirtualMachine(tvm.compile(module, "llvm", **options), tvm.cpu())["main"](tvm.runtime.tensor(x))

    module = Model().export_tvm({"main": {"x": nn.spec.Tensor([2, 4], "float32")}})[0]
"""


@pytest.fixture
def blame(project):
    """Through the command, which finds the nodes in the record."""

    def blame(*parts):
        project.write("program.py", "".join(map(textwrap.dedent, parts)))
        return json.loads(project.tracer("blame", "--json", "program.py", status=1).stdout)

    return blame


def modules(verdict):
    return {node["module"] for node in verdict["nodes"]}


def test_a_fault_in_one_layers_copy_of_a_kernel(blame):
    program = """
        @tvm.transform.module_pass(opt_level=0, name="Specialise")
        def specialise(module, _):
            module = module.clone()
            main = module["main"]
            calls = [each.value for each in main.body.blocks[0].bindings if isinstance(each.value, tvm.ir.Call)]
            chosen = [each for each in calls if "multiply" in each.args[0].name_hint][2]
            builder = relax.BlockBuilder(module)
            copy = builder.add_func(broken(module[chosen.args[0]]), "special")

            @relax.expr_functor.mutator
            class Replace(relax.PyExprMutator):
                def visit_call_(self, each):
                    return relax.call_tir(copy, each.args[1], each.ty) if each.same_as(chosen) else each

            builder.update_func(module.get_global_var("main"), Replace(builder.get()).visit_expr(main))
            return builder.get()

        call(specialise(relax.get_pipeline("zero")(module)))
    """
    verdict = blame(MODEL, program)
    assert (verdict["pass"], modules(verdict)) == ("Specialise", {"h.2"})
    assert "calls" not in verdict


def test_a_shared_kernel_is_named_by_its_first_faulty_call(blame):
    """The kernel is wrong only for inputs that are positive, which the first layer does not get."""
    program = """
        @tvm.transform.module_pass(opt_level=0, name="Clip")
        def clip(module, _):
            module = module.clone()
            module["multiply"] = broken(module["multiply"], lambda each: tirx.min(each.a, 1.0) * each.b)
            return module

        call(relax.get_pipeline("zero")(clip(relax.transform.LegalizeOps()(module))))
    """
    verdict = blame(MODEL, program)
    assert (verdict["pass"], verdict["function"]) == ("Clip", "multiply")
    assert [(node["module"], node["op"]) for node in verdict["nodes"]] == [("h.1", "multiply")]


def test_a_fault_while_lowering_is_named_by_its_first_faulty_call(blame):
    program = """
        @tirx.transform.prim_func_pass(opt_level=0, name="Clip")
        def clip(kernel, *_):
            def change(each):
                return tirx.min(each.a, 1.0) * each.b if isinstance(each.b, tirx.FloatImm) else each
            return broken(kernel, change)

        lowering, *rest = tirx.get_tir_pipeline("default")
        tirx.register_tir_pipeline("clipping", lambda: (tvm.transform.Sequential([clip, lowering]), *rest))
        call(relax.get_pipeline("zero")(module), tir_pipeline="clipping")
    """
    verdict = blame(MODEL, program)
    assert (verdict["pass"], modules(verdict)) == ("Clip", {"h.1"})
