"""Programs with a planted slowdown. `python slow_programs.py NAME [slow]` prints the least seconds of ten calls."""

import os
import sys
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tvm
from tvm import relax, s_tir, te
from tvm.relax import op
from tvm.s_tir import meta_schedule

CALLS = 10
NATIVE = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}


class Case(NamedTuple):
    """One of `kernels` and one of `passes` must be named, and the cause must contain `cause`."""

    program: Callable[[bool], None]
    kernels: list[str]
    passes: list[str | None]
    cause: str


def graph(body, *shapes):
    builder = relax.BlockBuilder()
    inputs = [relax.Var(f"x{at}", relax.TensorType(shape, "float32")) for at, shape in enumerate(shapes)]
    with builder.function("main", inputs):
        with builder.dataflow():
            result = builder.emit_output(body(*inputs))
        builder.emit_func_output(result)
    return builder.get(), shapes


def chain():
    return graph(lambda x, y: op.abs(op.nn.relu(x * y + y) - x) * y + x, (512, 1024), (512, 1024))


def normalised():
    return graph(lambda x, y: op.abs((x - y) * x + y) / y, (1024, 512), (512,))


def outer_product():
    return graph(lambda x, y: op.nn.relu(x * y + y) * x, (1024, 1), (1, 1024))


def rounded():
    return graph(op.floor, (512, 1024))


def layers():
    return graph(lambda x, w, v: op.nn.relu(op.matmul(op.tanh(op.matmul(x, w)), v)), (64, 256), (256, 512), (512, 16))


def attention():
    return graph(lambda q, k: op.nn.softmax(op.matmul(q, k)), (4, 64, 256), (4, 256, 128))


def lowered(module, fuse=True):
    passes = relax.transform
    module = passes.AnnotateTIROpPattern()(passes.LegalizeOps()(module))
    return passes.FuseTIR()(passes.FuseOps(fuse_opt_level=2 * fuse)(module))


def tiled(schedule, lanes=16, threads=False):
    block = schedule.get_sblock("matmul")
    *outer, column, reduction = schedule.get_loops(block)
    columns, lane = schedule.split(column, [None, 16])
    schedule.reorder(reduction, columns, lane)
    if lanes > 1:
        schedule.vectorize(lane)
    if threads:
        schedule.parallel(outer[0])
    schedule.decompose_reduction(block, reduction)


def scheduled(module, steps, word="matmul"):
    @tvm.transform.module_pass(opt_level=0, name="MySchedules")
    def apply(module, _):
        module = module.clone()
        for name, function in module.functions_items():
            if word in name.name_hint:
                schedule = s_tir.Schedule(function)
                steps(schedule)
                module[name] = schedule.mod["main"]
        return module

    return apply(module)


def tensors(shapes):
    chance = np.random.default_rng(0)
    return [tvm.runtime.tensor(chance.random(shape, dtype="float32")) for shape in shapes]


def repeat(function, arguments):
    print(min(timeit.repeat(lambda: function(*arguments), number=1, repeat=CALLS)))


def call(module, shapes, target=NATIVE):
    machine = relax.VirtualMachine(tvm.compile(module, tvm.target.Target(target)), tvm.cpu())
    inputs = tensors(shapes)
    repeat(machine["main"], inputs)


def inlined(schedule):
    for block in schedule.get_child_blocks(schedule.get_sblock("root"))[:-1]:
        schedule.compute_inline(block)


def unfused(model):
    def program(slow):
        module, shapes = model()
        call(scheduled(lowered(module, fuse=not slow), inlined, "fused"), shapes)

    return program


def rescheduled(model, quick, slower, word="matmul"):
    def program(slow):
        module, shapes = model()
        call(scheduled(lowered(module), slower if slow else quick, word), shapes)

    return program


def untuned(model, word):
    """The slow run's database has no record for the kernels with this word in their names."""

    def program(slow):
        module, shapes = model()
        module, database, target = lowered(module), meta_schedule.database.MemoryDatabase(), tvm.target.Target(NATIVE)
        for name, function in module.functions_items():
            if "matmul" in name.name_hint and not (slow and word in name.name_hint):
                workload = tvm.get_global_func("tvm.s_tir.meta_schedule.normalize_mod")(function)
                tiled(schedule := s_tir.Schedule(workload))
                record = meta_schedule.database.TuningRecord(
                    schedule.trace, database.commit_workload(workload), [1e-3], target
                )
                database.commit_tuning_record(record)
        with target, database:
            module = relax.transform.MetaScheduleApplyDatabase()(module)
        call(module, shapes)

    return program


def copied(copy):
    """A pass of the user's puts `copy` after the first addition."""

    @relax.expr_functor.mutator
    class Copier(relax.PyExprMutator):
        def visit_call_(self, node):
            node = self.visit_expr_post_order(node)
            return copy(node) if node.op == tvm.ir.Op.get("relax.add") else node

    def program(slow):
        @relax.transform.function_pass(opt_level=0, name="MyLayouts")
        def layouts(function, module, _):
            return Copier(module).visit_expr(function) if slow else function

        module, shapes = graph(lambda x, y: op.nn.relu(x + y), (512, 1024), (512, 1024))
        call(relax.transform.LegalizeOps()(layouts(module)), shapes)

    return program


def retargeted(model, changes):
    def program(slow):
        module, shapes = model()
        call(scheduled(lowered(module), tiled), shapes, NATIVE | changes if slow else NATIVE)

    return program


def kernel(compute, shapes, quick, slower, is_timed=False):
    """A kernel from `te` that the program schedules itself, and calls without a VM."""

    def program(slow):
        inputs = [te.placeholder(shape, name=f"x{at}") for at, shape in enumerate(shapes[:-1])]
        schedule = s_tir.Schedule(te.create_prim_func([*inputs, te.compute(shapes[-1], compute(*inputs), name="y")]))
        (slower if slow else quick)(schedule, *schedule.get_loops("y"))
        library, arguments = tvm.compile(schedule.mod, tvm.target.Target(NATIVE)).jit(), tensors(shapes)
        if is_timed:
            print(library.time_evaluator("main", tvm.cpu(), number=3, repeat=CALLS)(*arguments).min)
        else:
            repeat(library, arguments)

    return program


def column_sums(x):
    row = te.reduce_axis((0, 1024), "row")
    return lambda column: te.sum(x[row, column], row)


def waves(x):
    return lambda row, column: te.sin(x[row, column]) * te.cos(x[row, column] * 2)


def as_written(schedule, *loops):
    pass


def tiled_in_parallel(schedule):
    tiled(schedule, threads=True)


def without_vectorizing(slow):
    module, shapes = attention()
    with tvm.transform.PassContext(config={"tirx.disable_vectorize": slow}):
        call(scheduled(lowered(module), tiled), shapes, NATIVE | {"opt-level": 1})


def only_split(schedule):
    block = schedule.get_sblock("matmul")
    schedule.split(schedule.get_loops(block)[-2], [None, 16])


def staged_twice(schedule, row, column):
    schedule.cache_read("y", 0, "global")
    schedule.cache_write("y", 0, "global")


def large_product():
    return graph(op.matmul, (256, 256), (256, 512))


GRID = [(512, 1024)] * 2
SUMS = [(1024, 1024), (1024,)]
ELEMENTWISE = ["add", "multiply", "subtract", "relu", "tir_abs", "divide", "add1", "multiply1"]
FIRST_LAYER, SCHEDULES, TUNING = ["fused_matmul_tir_tanh"], ["MySchedules"], ["MetaScheduleApplyDatabase"]
LAYOUTS, BY_HAND, TARGET = ["MyLayouts"], [None], ["tirx.BindTarget"]

CASES = {
    "chain_unfused": Case(unfused(chain), ELEMENTWISE, ["FuseOps"], "no longer fused"),
    "scaling_unfused": Case(unfused(normalised), ELEMENTWISE, ["FuseOps"], "no longer fused"),
    "outer_unfused": Case(unfused(outer_product), ELEMENTWISE, ["FuseOps"], "no longer fused"),
    "first_layer_untuned": Case(untuned(layers, "tanh"), FIRST_LAYER, TUNING, "no tuning record"),
    "attention_untuned": Case(untuned(attention, "matmul"), ["matmul"], TUNING, "no tuning record"),
    "product_untuned": Case(untuned(large_product, "matmul"), ["matmul"], TUNING, "no tuning record"),
    "layer_scalar": Case(rescheduled(layers, tiled, only_split, "tanh"), FIRST_LAYER, SCHEDULES, "vector width"),
    "product_scalar": Case(rescheduled(large_product, tiled, only_split), ["matmul"], SCHEDULES, "vector width"),
    "vectorizing_off": Case(without_vectorizing, ["matmul"], ["tirx.VectorizeLoop"], "vector width"),
    "product_serial": Case(rescheduled(large_product, tiled_in_parallel, tiled), ["matmul"], SCHEDULES, "threads"),
    "attention_serial": Case(rescheduled(attention, tiled_in_parallel, tiled), ["matmul"], SCHEDULES, "threads"),
    "waves_serial": Case(
        kernel(waves, GRID, lambda s, row, _: s.parallel(row), as_written), ["main"], BY_HAND, "threads"
    ),
    "transposed_twice": Case(
        copied(lambda x: op.permute_dims(op.permute_dims(x))), ["transpose", "transpose1"], LAYOUTS, "extra copy"
    ),
    "split_and_joined": Case(
        copied(lambda x: op.concat(op.split(x, 2, axis=1), axis=1)), ["split", "concatenate"], LAYOUTS, "extra copy"
    ),
    "staged_twice": Case(
        kernel(lambda x: lambda i, j: x[i, j] * 2, GRID, as_written, staged_twice), ["main"], BY_HAND, "extra copy"
    ),
    "older_processor": Case(retargeted(large_product, {"mcpu": "x86-64"}), ["matmul"], TARGET, "another target"),
    "rounding_in_software": Case(retargeted(rounded, {"mcpu": "x86-64"}), ["tir_floor"], TARGET, "another target"),
    "attention_unoptimised": Case(
        retargeted(attention, {"opt-level": 0}), ["matmul", "softmax"], TARGET, "another target"
    ),
    "sums_reordered": Case(
        kernel(column_sums, SUMS, lambda s, column, row: s.reorder(row, column), as_written, is_timed=True),
        ["main"],
        BY_HAND,
        "another order",
    ),
    "scaling_reordered": Case(
        kernel(lambda x: lambda i, j: x[i, j] * 2, GRID, as_written, lambda s, i, j: s.reorder(j, i), is_timed=True),
        ["main"],
        BY_HAND,
        "another order",
    ),
}

if __name__ == "__main__":
    os.environ["TVM_NUM_THREADS"] = "2"
    CASES[sys.argv[1]].program("slow" in sys.argv)
