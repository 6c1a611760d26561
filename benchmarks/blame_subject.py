"""The program that benchmarks/blame.py has blamed: a seeded model, compiled by TVM's own pipelines.

With --fault, one more pass runs at a random place in them, and makes one wrong change.
"""

import argparse
import collections
import itertools
import json
import random
from pathlib import Path
from unittest import mock

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, s_tir, te, tirx

FAULTS = ["constant", "operands", "bound", "store", "storage"]
PRECISIONS = ["float32", "float16", "mixed"]
R = relax.op


def random_graph(chance, dtype):
    """A few layers of a transformer, or of a convolutional network. All weights are inputs or constants."""
    numbers, builder = np.random.default_rng(chance.randrange(2**32)), relax.BlockBuilder()
    parameters, inputs = [], []

    def tensor(*shape, scale=1.0, is_input=False):
        values = (scale * numbers.standard_normal(shape)).astype(dtype)
        if not is_input and chance.random() < 0.5:
            return relax.const(values, dtype)
        inputs.append(values)
        parameters.append(relax.Var(f"x{len(inputs)}", relax.TensorType(shape, dtype)))
        return parameters[-1]

    def activation(x):
        return chance.choice([R.nn.relu, R.nn.gelu, R.nn.silu, R.tanh, R.sigmoid, R.nn.leakyrelu, R.erf])(x)

    rows, width = chance.choice([3, 8, 16]), chance.choice([8, 24, 64, 200])
    weight = lambda: tensor(width, width, scale=width**-0.5)  # noqa: E731
    on_rows = [
        lambda x: activation(R.matmul(x, weight()) + tensor(width)),
        lambda x: R.matmul(R.matmul(x, weight()), weight()),
        lambda x: R.matmul(x, weight()) * R.sigmoid(R.matmul(x, weight())) - x,
        lambda x: R.matmul(R.nn.softmax(R.matmul(x, R.permute_dims(x)) / relax.const(width, dtype)), x),
        lambda x: R.nn.layer_norm(x, tensor(width), tensor(width), -1),
        lambda x: R.nn.rms_norm(x, tensor(width), -1),
        lambda x: (x - R.mean(x, 1, True)) / R.sqrt(R.variance(x, 1, True) + relax.const(0.1, dtype)),
        lambda x: R.where(R.greater(x, tensor(rows, width)), x, x * relax.const(0.5, dtype)),
        lambda x: R.concat(list(reversed([builder.emit(R.split(x, 2, 1))[at] for at in (0, 1)])), 1) - tensor(width),
    ]
    on_images = [
        lambda x: activation(R.nn.conv2d(x, tensor(4, 4, 3, 3, scale=1 / 6), padding=1) + tensor(1, 4, 1, 1)),
        lambda x: R.nn.conv2d(x, tensor(4, 1, 3, 3, scale=1 / 3), padding=1, groups=4) - x,
        lambda x: R.nn.max_pool2d(x, 3, padding=1) / relax.const(2, dtype),
        lambda x: R.nn.avg_pool2d(x, 3, padding=1) - tensor(1, 4, 8, 8),
        lambda x: R.nn.group_norm(x, tensor(4), tensor(4), 2, 1, [2, 3]),
    ]
    is_image = chance.random() < 0.3
    with builder.function("main"):
        with builder.dataflow():
            x = tensor(1, 4, 8, 8, is_input=True) if is_image else tensor(rows, width, is_input=True)
            for _ in range(chance.randint(3, 6)):
                x = builder.emit(chance.choice(on_images if is_image else on_rows)(x))
            result = builder.emit_output(chance.choice([x, x, R.sum(x, -1), R.nn.log_softmax(x)]))
        builder.emit_func_output(result, parameters)
    return builder.get(), inputs


def scheduled_kernel(chance, dtype):
    """A matrix product whose sum is split, and added up in another order."""
    depth = chance.choice([64, 512, 4096])
    a, b = te.placeholder((8, depth), dtype, "A"), te.placeholder((depth, 16), dtype, "B")
    k = te.reduce_axis((0, depth), "k")
    c = te.compute((8, 16), lambda i, j: te.sum(a[i, k] * b[k, j], k), "C")
    schedule = s_tir.Schedule(te.create_prim_func([a, b, c]))
    k = schedule.get_loops("C")[2]
    schedule.rfactor(schedule.split(k, [None, chance.choice([4, 16])])[1], 0)
    schedule.parallel(schedule.get_loops("C")[0])
    draw = (
        np.random.default_rng(depth).random if chance.random() < 0.5 else np.random.default_rng(depth).standard_normal
    )
    return schedule.mod, [draw((8, depth)).astype(dtype), draw((depth, 16)).astype(dtype), np.zeros((8, 16), dtype)]


def minilm(path):
    import onnx
    from tvm.relax.frontend.onnx import from_onnx

    names = "input_ids", "attention_mask", "token_type_ids"
    module = from_onnx(onnx.load(path), shape_dict={name: [1, 16] for name in names})
    tokens = np.random.default_rng(0).integers(1000, 20000, (1, 16))
    return relax.transform.DecomposeOpsForInference()(module), [tokens, np.ones_like(tokens), np.zeros_like(tokens)]


def passes_in(pipeline):
    """TVM's pipelines are opaque, until they put their passes in a Sequential."""
    found = []

    def keep(passes):
        found.extend(passes)
        return lambda module: module

    with mock.patch.object(tvm.transform, "Sequential", keep):
        pipeline(tvm.IRModule())
    return found


def is_float(node):
    return "float" in str(node.ty)


def changes_in_a_kernel(fault, function):
    """Pairs of a node and its wrong replacement."""
    nodes = []
    tvm_ffi.structural_walk(
        function.body, [((tirx.FloatImm, tirx.Sub, tirx.Div, tirx.For, tirx.BufferStore), nodes.append)]
    )
    for node in nodes:
        if fault == "constant" and isinstance(node, tirx.FloatImm) and abs(node.value) < 1e4:
            yield node, tirx.const(node.value * 1.25 + 0.125, str(node.ty.dtype))
        elif fault == "operands" and isinstance(node, tirx.Sub | tirx.Div) and is_float(node):
            yield node, type(node)(node.b, node.a)
        elif fault == "bound" and isinstance(node, tirx.For) and getattr(node.extent, "value", 0) > 1:
            yield node, tirx.For(node.loop_var, node.min, node.extent - 1, node.kind, node.body)
        elif fault == "store" and isinstance(node, tirx.BufferStore):
            yield node, tirx.Evaluate(0)


def changes_in_a_graph(fault, function):
    calls = [each.value for block in function.body.blocks for each in block.bindings]
    for call in (each for each in calls if isinstance(each, tvm.ir.Call)):
        name, arguments = getattr(call.op, "name", ""), list(call.args)
        if fault == "operands" and name in ("relax.subtract", "relax.divide"):
            yield call, tvm.ir.Call(call.op, arguments[::-1], ret_ty=call.ty)
        elif fault == "constant":
            for each in [field for argument in arguments for field in getattr(argument, "fields", [argument])]:
                if isinstance(each, tvm.ir.GenericConst) and is_float(each) and hasattr(each.value, "numpy"):
                    yield each, relax.const(np.asarray(each.value.numpy() * 1.25).astype(str(each.value.dtype)))
    if fault == "storage":
        yield from shared_storage([each for block in function.body.blocks for each in block.bindings])


def shared_storage(bindings):
    """A tensor is put on the storage of an earlier one, which is read again after the later has been written."""
    uses = collections.defaultdict(list)
    for at, binding in enumerate(bindings):
        if isinstance(binding.value, tvm.ir.Var):  # Another name for a tensor.
            uses[binding.var] = uses[binding.value]
        for argument in getattr(binding.value, "args", ()):
            uses[argument].append(at)
    is_placed = lambda value: getattr(getattr(value, "op", None), "name", "") == "relax.memory.alloc_tensor"  # noqa: E731
    size = lambda tensor: np.prod([int(each) for each in tensor.var.ty.shape])  # noqa: E731
    tensors = [each for each in bindings if is_placed(each.value) and uses[each.var]]
    for earlier, later in itertools.combinations(tensors, 2):
        if size(earlier) >= size(later) and uses[earlier.var][0] < uses[later.var][0] < uses[earlier.var][-1]:
            call = later.value
            yield call, tvm.ir.Call(call.op, [earlier.value.args[0], *list(call.args)[1:]], ret_ty=call.ty)


def planted(fault, seed, report):
    def transform(module, _):
        changes = [
            (name, old, new)
            for name, function in sorted(module.functions_items(), key=lambda each: each[0].name_hint)
            for old, new in (changes_in_a_kernel if isinstance(function, tirx.PrimFunc) else changes_in_a_graph)(
                fault, function
            )
        ]
        if changes:
            name, old, new = random.Random(seed).choice(changes)
            module = module.clone()
            module[name] = tvm_ffi.structural_map(
                module[name], [(type(old), lambda each: new if each.same_as(old) else each)], order="pre"
            )
            report.append(name.name_hint)
        return module

    return tvm.transform.module_pass(transform, opt_level=0, name="Planted")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("seed", type=int)
    parser.add_argument("--fault", choices=FAULTS)
    parser.add_argument("--dormant", action="store_true", help="choose as with the fault, but leave it out")
    parser.add_argument("--minilm", metavar="MODEL.onnx")
    parser.add_argument("--save", type=Path, help="the first run leaves its result, and where the fault is, here")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    precision = "float32" if options.fault or options.minilm else PRECISIONS[options.seed % len(PRECISIONS)]
    dtype = "float32" if precision == "mixed" else precision
    is_kernel = not (options.fault or options.minilm or precision == "mixed") and chance.random() < 0.15
    make = scheduled_kernel if is_kernel else random_graph
    module, inputs = minilm(options.minilm) if options.minilm else make(chance, dtype)

    extras = [{}, {}, {"opt-level": 1}, {"fast-math": True}, {"opt-level": 3}]
    target = tvm.target.Target({"kind": "llvm"} | ({} if options.minilm else chance.choice(extras)))
    graph = relax.transform
    optional = [graph.AdjustMatmulOrder(), graph.CombineParallelMatmul(), graph.EliminateCommonSubexpr()]
    early = [] if options.minilm else [each for each in optional if chance.random() < 0.5]
    early += [graph.ToMixedPrecision()] * (precision == "mixed")
    fuses = options.minilm or chance.random() < 0.7
    on_graphs = early + passes_in(relax.get_default_pipeline(target) if fuses else relax.get_pipeline("default"))
    lowering, finishing, for_devices = tirx.get_tir_pipeline("default")
    on_kernels, last = passes_in(lowering), list(finishing().passes)

    report, after = [], None
    if options.fault:
        names = [each.info.name for each in on_graphs]
        if options.fault == "storage":
            passes, at = on_graphs, names.index("StaticPlanBlockMemory") + 1
        else:
            passes = chance.choices([on_graphs, on_kernels, last], [4, 5, 1])[0]
            at = chance.randint(0, len(passes))
        after = passes[at - 1].info.name if at else "the start"
        passes[at:at] = [] if options.dormant else [planted(options.fault, options.seed, report)]
    sequence = tvm.transform.Sequential
    tirx.register_tir_pipeline("subject", lambda: (sequence(on_kernels), lambda: sequence(last), for_devices))

    is_first = options.save and not options.save.exists()
    executable = tvm.compile(module, target, relax_pipeline=sequence(on_graphs), tir_pipeline="subject")
    if is_first:
        options.save.write_text(json.dumps({"function": next(iter(report), None), "after": after}))
    tensors = [tvm.runtime.tensor(each) for each in inputs]
    if is_kernel:
        executable["main"](*tensors)
    result = tensors[-1] if is_kernel else relax.VirtualMachine(executable, tvm.cpu())["main"](*tensors)
    if is_first:
        np.save(options.save.with_suffix(".npy"), result.numpy())


if __name__ == "__main__":
    main()
