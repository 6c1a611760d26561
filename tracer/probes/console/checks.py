"""Whether a module is well formed, and whether it survives saving and loading."""

import functools
import subprocess
import sys
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, tirx

from tracer.adapter.versions import ir, transforms
from tracer.adapter.versions.traversal import rewrite
from tracer.probes.console.messages import say
from tracer.settings.schema import Settings

_TRIAL = "import tvm; tvm.ir.load_json(tvm.ir.save_json(tvm.tirx.const(1)))"


def faults(settings: Settings, module: Any) -> dict[str, str]:
    """By check, the end of a sentence that begins with a pass's name."""
    found = {}
    if settings.verify_each_pass and (reason := ill_formed(module)):
        found["form"] = f"leaves the IR ill-formed: {reason}"
    if settings.check_serialization and _can_serialize() and (reason := _lost_in_saving(module)):
        found["serialization"] = f"leaves IR that does not survive saving and loading: {reason}"
    return found


def ill_formed(module: Any) -> str:
    where = ""
    try:
        if any(isinstance(each, relax.Function) for each in module.functions.values()):
            transforms.verify_graphs(module)
        for name, function in module.functions_items():
            if isinstance(function, relax.Function) and (sizes := _undefined_sizes(function)):
                return f"no parameter of {name.name_hint} has {sizes[0]} alone as a size, so nothing defines it"
            if isinstance(function, tirx.PrimFunc):
                where = f"in {name.name_hint}, "
                transforms.verify_kernel(_without_pragmas(function))
    except Exception as error:
        return where + _first_line(error)
    return ""


def _undefined_sizes(function: Any) -> list[str]:
    """TVM's own check lets them pass."""
    signature = ir.TupleType([ir.type_of(each) for each in function.params])
    defined = [*transforms.sizes_defined_by(signature), *function.params]
    return [str(each.name) for each in transforms.sizes_in(signature) if not any(map(each.same_as, defined))]


def _without_pragmas(function: Any) -> Any:
    """TVM puts a loop's pragma, which names its variable, outside the loop, where its own verifier objects."""

    def unwrapped(attribute: Any) -> Any:
        return attribute.body if attribute.attr_key.startswith("pragma_") else attribute

    return function.with_body(rewrite(function.body, [(tirx.AttrStmt, unwrapped)]))


def _lost_in_saving(module: Any) -> str:
    try:
        loaded = tvm.ir.load_json(tvm.ir.save_json(module))
        return "" if tvm_ffi.structural_equal(module, loaded, True) else "what is loaded differs from what was saved"
    except Exception as error:
        return _first_line(error)


@functools.cache
def _can_serialize() -> bool:
    """With some versions of apache-tvm-ffi any attempt kills the process, so a child tries first."""
    if not subprocess.run([sys.executable, "-c", _TRIAL], capture_output=True).returncode:
        return True
    say(
        f"check_serialization is skipped: this TVM crashes when it saves IR, with apache-tvm-ffi {tvm_ffi.__version__}."
    )
    return False


def _first_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400]
