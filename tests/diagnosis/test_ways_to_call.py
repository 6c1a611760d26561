from pathlib import Path

import pytest

FAULTY_PASS = """
@tirx.transform.prim_func_pass(opt_level=0, name="AddToSub")
def add_to_sub(function, *_):
    return rewritten(function, tirx.Add, lambda node: node.a - node.b if "float" in str(node.ty) else node)

def machine_for(module):
    module = relax.transform.LegalizeOps()(module)
    return relax.VirtualMachine(tvm.compile(add_to_sub(module) if IS_FAULTY else module, "llvm"), tvm.cpu())

x = tvm.runtime.tensor(np.float32([1, 2, 3, 4]))
"""
CLOSURES = """
@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((4,), "float32"), y: R.Tensor((4,), "float32")):
        return R.add(x, y)

    @R.function
    def maker(y: R.Tensor((4,), "float32")):
        return R.make_closure(Model.main, (y,))

machine = machine_for(Model)
"""
WAYS = {
    "timed": 'machine.time_evaluator("main", tvm.cpu(), number=2)(x, x)',
    "saved without a result": 'machine.save_function("main", "s", x, x, include_return=False); machine["s"]()',
    "stateful": 'machine.set_input("main", x, x); machine.invoke_stateful("main")',
    "closure": 'machine.invoke_closure(machine["maker"](x), x)',
}
EXTERNAL = """
tvm.register_global_func("halve", lambda x, out: out.copyfrom(x.numpy() / 2), override=True)

def build(emit, x):
    halves = [emit(R.call_dps_packed("halve", (each,), x.ty)) for each in (emit(x + x), emit(x * x))]
    return R.multiply(*halves)

machine_for(graph(build, x.numpy()))["main"](x)
"""
CACHE = """
from tvm.relax.frontend import nn

class Decoder(nn.Module):
    def __init__(self):
        self.cache = nn.KVCache(8, [4])

    def step(self, x, length):
        self.cache.append(nn.op.reshape(x * x, (1, 4)))
        past = self.cache.view(length)
        return past + past

machine = machine_for(Decoder().export_tvm({"step": {"x": nn.spec.Tensor([4], "float32"), "length": int}})[0])
cache = machine["_initialize_effect"]()
for length in (1, 2, 3):
    machine["step"](x, tvm_ffi.Shape([length]), *cache)
"""


def faulty(is_faulty):
    return f"IS_FAULTY = {is_faulty}\n" + FAULTY_PASS


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_call_is_judged(blame, way):
    assert blame(faulty(False), CLOSURES, WAYS[way])["outcome"] == "nothing_wrong"
    verdict = blame(faulty(True), CLOSURES, WAYS[way])
    assert (verdict["pass"], verdict["function"], verdict["expected"], verdict["actual"]) == ("AddToSub", "add", 2, 0)


def test_the_steps_before_a_caller_was_added_are_judged(blame):
    program = """
    module = relax.transform.LegalizeOps()(graph(lambda emit, x: x + x, x.numpy()))
    builder = relax.BlockBuilder(add_to_sub(module) if IS_FAULTY else module)
    y = relax.Var("y", R.Tensor((4,), "float32"))
    with builder.function("outer", [y]):
        builder.emit_func_output(builder.emit(builder.get().get_global_var("main")(y)))
    relax.VirtualMachine(tvm.compile(builder.get(), "llvm"), tvm.cpu())["outer"](x)
    """
    assert blame(faulty(False), program)["outcome"] == "nothing_wrong"
    assert blame(faulty(True), program)["pass"] == "AddToSub"


def test_a_timed_kernel_that_accumulates_is_judged_by_one_call(blame):
    verdict = blame("""
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((2,), "float32")):
        for i in range(2):
            A[i] = A[i] + T.float32(1)
    tvm.tirx.build(main, "llvm").time_evaluator("main", tvm.cpu(), number=5)(tvm.runtime.tensor(normal(2)))
    """)
    assert verdict["outcome"] == "nothing_wrong", verdict


def test_a_closure_whose_captured_tensor_is_overwritten_accuses_nobody(blame):
    overwrite = 'closure = machine["maker"](x); x.copyfrom(normal(4)); machine.invoke_closure(closure, x)'
    verdict = blame(faulty(False), CLOSURES, overwrite)
    assert (verdict["outcome"], verdict["failure"]) == ("unknown", None)
    assert verdict["not_evaluated"] == ["the calls of a closure whose captured values are not known"]


def test_external_calls_are_taken_on_trust(blame):
    verdict = blame(faulty(False), EXTERNAL)
    assert (verdict["outcome"], verdict["failure"]) == ("unknown", None)
    assert verdict["not_evaluated"] == ["the calls of halve, whose results were taken on trust"]


def test_an_external_call_hides_no_fault_before_it(blame):
    verdict = blame(faulty(True), EXTERNAL)
    assert (verdict["pass"], verdict["function"], verdict["output"]) == ("AddToSub", "add", "(argument 1 of halve)")
    assert (verdict["expected"], verdict["actual"]) == (2, 0)
    assert verdict["reproducer"]


def test_a_kernel_that_calls_an_external_function_is_taken_on_trust(blame):
    program = EXTERNAL.replace('emit(R.call_dps_packed("halve", (each,), x.ty))', "halved(each)")
    kernel = """
    def halve(a):
        return te.extern(a.shape, [a], lambda inputs, outputs: tirx.call_packed("halve", *inputs, *outputs))
    def halved(x):
        return relax.BlockBuilder.current().emit_te(halve, x, primfunc_name_hint="by_library")
    """
    unjudged = blame(faulty(False), kernel, program)["not_evaluated"]
    assert unjudged == ["the calls of by_library, whose results were taken on trust"]
    assert blame(faulty(True), kernel, program)["pass"] == "AddToSub"


@pytest.mark.parametrize("ending", ["os.abort()", "int('x')"])
def test_a_call_that_ends_in_an_external_function(blame, ending):
    program = "import os\n" + EXTERNAL.replace("out.copyfrom(x.numpy() / 2)", ending)
    verdict = blame(faulty(False), program)
    assert (verdict["outcome"], verdict["range"][0]) == ("unknown", "the external function halve")
    assert blame(faulty(True), program)["pass"] == "AddToSub"


def test_an_external_function_that_writes_behind_the_modules_back_is_not_the_code_generators_fault(blame):
    verdict = blame(faulty(False), """
    lent = tvm.runtime.tensor(np.ones(4, "float32"))
    tvm.register_global_func("lend", lambda: lent, override=True)
    tvm.register_global_func("spoil", lambda: lent.copyfrom(np.zeros(4, "float32")), override=True)

    @R.function(pure=False)
    def main(x: R.Tensor((4,), "float32")):
        y = R.call_packed("lend", ty_args=R.Tensor((4,), "float32"))
        _ = R.call_packed("spoil", ty_args=R.Tensor((4,), "float32"))
        return R.add(x, y)

    machine_for(tvm.IRModule({"main": main}))["main"](x)
    """)  # fmt: skip
    assert (verdict["outcome"], verdict["range"][-1]) == ("unknown", "the external function spoil")


def test_a_graph_is_cut_down_between_its_external_calls(blame):
    verdict = blame(faulty(False), """
    @tvm.transform.module_pass(opt_level=0, name="Rewrite")
    def rewrite(module, _):
        return tvm.script.from_source(module.script().replace("R.add(", "R.subtract("))
    """, EXTERNAL.replace("graph(build, x.numpy())", "rewrite(graph(build, x.numpy()))"))  # fmt: skip
    assert verdict["pass"] == "Rewrite"
    assert "halve" not in Path(verdict["reproducer"]).read_text().partition("\nimport")[2]


def test_a_decoder_with_a_cache(blame):
    assert blame(faulty(False), CACHE)["summary"] == "nothing is wrong in 4 calls"
    assert blame(faulty(True), CACHE)["pass"] == "AddToSub"


def test_a_cache_that_the_program_changes_between_calls_is_taken_on_trust(blame):
    rewind = """
    tvm.get_global_func("vm.builtin.attention_kv_cache_array_popn")(cache, 2)
    machine["step"](x, tvm_ffi.Shape([2]), *cache)
    """
    verdict = blame(faulty(False), CACHE, rewind)
    assert (verdict["outcome"], verdict["failure"]) == ("unknown", None)
    assert "attention_kv_cache_view" in verdict["not_evaluated"][0]
