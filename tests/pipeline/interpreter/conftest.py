import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm.s_tir.pipeline import default_s_tir_pipeline

from tracer.pipeline.interpreter import Interpreter

_PACKAGING = ("SplitHostDevice", "MakePackedAPI", "StorageLegalize")


@tvm.instrument.pass_instrument
class Snapshots:
    def __init__(self, taken):
        self.taken = taken

    def should_run(self, module, info):
        return not info.name.endswith(_PACKAGING)

    def run_after_pass(self, module, info):
        if module.functions and not tvm_ffi.structural_equal(module, self.taken[-1][1]):
            self.taken.append((info.name, module))


@pytest.fixture
def lowerings():
    """A kernel's module, first as it is and then after each pass that changes it, with the name of the pass."""

    def lowerings(function, target="llvm"):
        taken = [("source", tvm.IRModule({"main": function.with_attr("global_symbol", "main")}))]
        with tvm.transform.PassContext(instruments=[Snapshots(taken)]):
            bound = tvm.tirx.transform.BindTarget(tvm.target.Target(target, host="llvm"))(taken[0][1])
            default_s_tir_pipeline()[0](bound)
        return taken

    return lowerings


@pytest.fixture
def evaluate():
    """Interprets a kernel or a module's `main` on copies of the arguments, and returns them as it left them."""

    def evaluate(source, *arguments):
        copies = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
        Interpreter(source if isinstance(source, tvm.IRModule) else tvm.IRModule({"main": source})).call(
            "main", *copies
        )
        return copies

    return evaluate
