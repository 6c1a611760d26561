"""The ways to call compiled code. Each gives the result as an array."""

import tempfile
from pathlib import Path

import tvm
from tvm import relax

CPU = tvm.cpu()


def reloaded(executable):
    with tempfile.TemporaryDirectory() as folder:
        executable.export_library(path := str(Path(folder, "library.so")))
        return tvm.runtime.load_module(path)


def plain(machine, arguments):
    return machine["main"](*arguments).numpy()


def timed(machine, arguments):
    machine.time_evaluator("main", CPU, number=2)(*arguments)
    return plain(machine, arguments)


def saved(machine, arguments):
    machine.save_function("main", name := f"main_on_{len(arguments[0].numpy())}_rows", *arguments)
    return machine[name]().numpy()


def stateful(machine, arguments):
    machine.set_input("main", *arguments)
    machine.invoke_stateful("main")
    return machine.get_outputs("main").numpy()


def closure(machine, arguments):
    """The module must come from `with_a_closure`."""
    return machine.invoke_closure(machine["bind_last"](arguments[-1]), *arguments[:-1]).numpy()


def with_a_closure(module):
    builder, last = relax.BlockBuilder(module), relax.Var("last", module["main"].params[-1].ty)
    with builder.function("bind_last", [last]):
        builder.emit_func_output(relax.op.make_closure(module.get_global_var("main"), [last]))
    return builder.get()
