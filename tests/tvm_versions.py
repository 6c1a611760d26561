"""The tests' programs are written for TVM 0.27. Under an older one, they get its spelling."""

import importlib.metadata
import re

import pytest

VERSION = next(
    (tuple(map(int, each.version.split(".")[:2])) for each in importlib.metadata.distributions(name="apache-tvm")), ()
)

CAN_SAVE_IR = importlib.metadata.version("apache-tvm-ffi").split(".")[:3] < ["0", "1", "15"]
HAS_SOURCE_LINES = VERSION >= (0, 26)

_FOR_26 = {
    r"\bs_tir\.StmtSimplify": "tirx.StmtSimplify",
    r"\bs_tir\.SBlock\b": "tirx.SBlock",
    r"ir\.GenericConst": "relax.expr.Constant",
}
_FOR_25 = {
    r"relax\.TensorType": "relax.TensorStructInfo",
    r"\bret_ty\b": "ret_struct_info",
    r"\bty_args=": "sinfo_args=",
    r"\bnode\.ty\b": "node.dtype",
    r"\.ty\b": ".struct_info",
    r"tvm\.ir\.Call\b": "relax.Call",
    r"tvm_ffi\.structural_map\((\w+\.body), \[\(([\w.]+), (.*)\)\]\)": (
        r'tvm.tirx.stmt_functor.ir_transform(\1, None, \3, ["tirx." + \2.__name__])'
    ),
}


def respelled(source):
    rules = (_FOR_26 if VERSION == (0, 26) else _FOR_26 | _FOR_25 if VERSION == (0, 25) else {}).items()
    for pattern, replacement in rules:
        source = re.sub(pattern, replacement, source)
    return source


def needs_tvm(minor, reason):
    return pytest.mark.skipif((0, minor) > VERSION, reason=f"before TVM 0.{minor}, {reason}")
