"""Putting the patches in place, once the program has imported TVM. They stay for the life of the process."""

import functools
import importlib

import tvm

from tracer.adapter.abilities import attempting

# Each module, what it shows, and the part of the record that lacks something without it.
_PATCHES = (
    ("passes", "passes", "ir"),
    ("builds", "compiles and generated code", "code"),
    ("calls", "calls", "values"),
    ("copies", "copies of tensors", ""),
    ("importers", "imports of models", ""),
    ("schedules", "the steps of schedules", ""),
    ("schedule_rules", "the rules that choose schedules", ""),
    ("tilelang.install", "tilelang", "record"),
)
_PATCHES_FOR_BLAME = (("pass_factories", "how passes are made", ""), ("tensor_expressions", "tensor expressions", ""))


@functools.cache
def install() -> None:
    with attempting("the names of some operators"):
        _name_operators()
    _install_each(_PATCHES)
    with attempting("calls of functions that were fetched earlier", "values"):
        importlib.import_module(f"{__package__}.earlier_functions").refetch()


@functools.cache
def install_for_blame() -> None:
    """Also report tensor expressions, and how passes are made. That takes hundreds of patches."""
    install()
    _install_each(_PATCHES_FOR_BLAME)


def _install_each(patches: tuple[tuple[str, str, str], ...]) -> None:
    for module, feature, gap in patches:
        with attempting(feature, gap):
            importlib.import_module(f"{__package__}.{module}").install()


def _name_operators() -> None:
    """Give every TIR operator a name to print, since TVM warns on standard error of each that it meets without one."""
    for name in tvm.ir.Op.list_op_names():
        if not name.startswith("relax.") and (operator := tvm.ir.Op.get(name)).get_attr("TScriptPrinterName") is None:
            operator.set_attr("TScriptPrinterName", name)
