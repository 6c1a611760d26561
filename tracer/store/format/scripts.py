"""Functions are stored as TVM prints each alone. This joins them into a module that TVM can parse."""

import re
import textwrap
from collections.abc import Collection, Mapping

from tracer.store.format.listings import MODULE

METADATA_REMARK = "\n\n# Metadata omitted. Use show_meta=True in script() method to show it."
_FUNCTION = re.compile(r"^(?:@|def )", re.MULTILINE)
_PIECE = re.compile(r'"(?:[^"\\\n]|\\.)*"|#.*|(?<![\w.])[^\W\d]\w*(?![\w=])')
_BEFORE_A_CALLEE = re.compile(r"R\.(?:call_tir\w*|make_closure|vm\.call_tir_dyn)\($")
_LOCAL = re.compile(
    r"(?:^ *(?:def )?|[(,] ?|\bfor |\bas )(\w+)(?=: | = |, \w+(?:, \w+)* (?:=|in) | in |:$)", re.MULTILINE
)
# TVM prints the type of an allocation once more, and its parser refuses that.
_REPEATED_TYPE = re.compile(r"(R\.builtin\.alloc_tensor\(.*), (?:ty|sinfo)_args=\(.*,\)\)")
_LOCAL_FUNCTION = re.compile(r"^ +def (\w+)", re.MULTILINE)


def module_script(texts: Mapping[str, str]) -> str:
    """`texts` are by function, each with its own imports."""
    preamble: dict[str, None] = {"# from tvm.script import ir as I": None}
    members = []
    for name, text in texts.items():
        if name == MODULE:
            members.append(textwrap.dedent(text.rpartition("class Module:\n")[2]))
        else:
            start = found.start() if (found := _FUNCTION.search(text)) else 0
            preamble |= dict.fromkeys(filter(None, text[:start].split("\n")))
            members.append(parsable(text[start:].replace(METADATA_REMARK, ""), texts, "Module"))
    body = textwrap.indent("\n\n".join(member.strip("\n") for member in members) or "pass", "    ")
    return "\n".join([*preamble, "", "@I.ir_module", "class Module:", body, ""])


def parsable(function: str, functions: Collection[str], module: str) -> str:
    """With `module.` before each use of one of the module's functions. A variable may have the name of one."""
    function = _REPEATED_TYPE.sub(r"\1)", function)
    if not any(name in functions for name in set(re.findall(r"\w+", function))):
        return function
    variables, local_functions = set(_LOCAL.findall(function)), set(_LOCAL_FUNCTION.findall(function))

    def piece(found: re.Match[str]) -> str:
        name, before = found[0], function[max(found.start() - 40, 0) : found.start()]
        if name not in functions or name in local_functions or before.endswith("def "):
            return name
        is_callee = function.startswith("(", found.end()) or _BEFORE_A_CALLEE.search(before)
        return f"{module}.{name}" if is_callee or name not in variables else name

    return _PIECE.sub(piece, function)
