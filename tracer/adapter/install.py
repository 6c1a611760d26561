"""Putting the patches in place, once the program has imported TVM. They stay for the life of the process."""

import functools

import tvm

from tracer.adapter import (
    builds,
    calls,
    copies,
    earlier_functions,
    importers,
    pass_factories,
    passes,
    schedule_rules,
    schedules,
    tensor_expressions,
)


@functools.cache
def install() -> None:
    _name_operators()
    passes.install()
    builds.install()
    calls.install()
    copies.install()
    importers.install()
    schedules.install()
    schedule_rules.install()
    earlier_functions.refetch()


@functools.cache
def install_for_blame() -> None:
    """Also report tensor expressions, and how passes are made. That takes hundreds of patches."""
    install()
    pass_factories.install()
    tensor_expressions.install()


def _name_operators() -> None:
    """Give every TIR operator a name to print, since TVM warns on standard error of each that it meets without one."""
    for name in tvm.ir.Op.list_op_names():
        if not name.startswith("relax.") and (operator := tvm.ir.Op.get(name)).get_attr("TScriptPrinterName") is None:
            operator.set_attr("TScriptPrinterName", name)
