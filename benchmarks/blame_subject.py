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
from blame_programs import with_numpy
from blame_programs.models import Model
from blame_programs.with_builder import from_builder
from tvm import relax, tirx

FAULTS = ["constant", "operands", "bound", "store", "storage"]
TYPES = ["float32", "float16", "int32"]


def minilm(path):
    import onnx
    from tvm.relax.frontend.onnx import from_onnx

    names = "input_ids", "attention_mask", "token_type_ids"
    module = from_onnx(onnx.load(path), shape_dict={name: [1, 16] for name in names})
    tokens = np.random.default_rng(0).integers(1000, 20000, (1, 16))
    return relax.transform.DecomposeOpsForInference()(module), [tokens, np.ones_like(tokens), np.zeros_like(tokens)]


def minilm_in_onnxruntime(path, inputs):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return session.run(None, {each.name: values for each, values in zip(session.get_inputs(), inputs, strict=True)})[0]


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


def nodes_in(root, kinds):
    nodes = []
    tvm_ffi.structural_walk(root, [(kinds, nodes.append)])
    return nodes


def integer_arithmetic(function):
    """What computes the stored values of an integer model, and not their indices."""

    def parts(node):
        operands = [getattr(node, name) for name in ("a", "b", "true_value", "false_value") if hasattr(node, name)]
        return [node, *(each for operand in operands for each in parts(operand))]

    stored = [each for store in nodes_in(function.body, tirx.BufferStore) for each in parts(store.value)]
    return [each for each in stored if "int32" in str(each.ty)]


def changes_in_a_kernel(fault, function, is_integer):
    """Pairs of a node and its wrong replacement."""
    for node in integer_arithmetic(function) if is_integer else ():
        if fault == "constant" and isinstance(node, tirx.IntImm) and abs(node.value) < 1e4:
            yield node, tirx.const(node.value + 1, "int32")
        elif fault == "operands" and isinstance(node, tirx.Sub | tirx.FloorDiv):
            yield node, type(node)(node.b, node.a)
    for node in nodes_in(function.body, (tirx.FloatImm, tirx.Sub, tirx.Div, tirx.For, tirx.BufferStore)):
        if fault == "constant" and isinstance(node, tirx.FloatImm) and abs(node.value) < 1e4:
            yield node, tirx.const(node.value * 1.25 + 0.125, str(node.ty.dtype))
        elif fault == "operands" and isinstance(node, tirx.Sub | tirx.Div) and is_float(node):
            yield node, type(node)(node.b, node.a)
        elif fault == "bound" and isinstance(node, tirx.For) and getattr(node.extent, "value", 0) > 1:
            yield node, tirx.For(node.loop_var, node.min, node.extent - 1, node.kind, node.body)
        elif fault == "store" and isinstance(node, tirx.BufferStore):
            yield node, tirx.Evaluate(0)


def changes_in_a_graph(fault, function, is_integer):
    calls = [each.value for block in function.body.blocks for each in block.bindings]
    for call in (each for each in calls if isinstance(each, tvm.ir.Call)):
        name, arguments = getattr(call.op, "name", ""), list(call.args)
        if fault == "operands" and name in ("relax.subtract", "relax.divide", "relax.floor_divide"):
            yield call, tvm.ir.Call(call.op, arguments[::-1], ret_ty=call.ty)
        elif fault == "constant":
            for each in [field for argument in arguments for field in getattr(argument, "fields", [argument])]:
                is_tensor = isinstance(each, tvm.ir.GenericConst) and hasattr(each.value, "numpy")
                if is_tensor and (is_integer or is_float(each)):
                    values = each.value.numpy()
                    changed = np.asarray(values + 1 if is_integer else values * 1.25, values.dtype)
                    yield each, relax.const(changed, values.dtype.name)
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


def planted(fault, seed, is_integer, report):
    def transform(module, _):
        changes = [
            (name, old, new)
            for name, function in sorted(module.functions_items(), key=lambda each: each[0].name_hint)
            for old, new in (changes_in_a_kernel if isinstance(function, tirx.PrimFunc) else changes_in_a_graph)(
                fault, function, is_integer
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
    parser.add_argument("--dtype", choices=TYPES, default=TYPES[0])
    parser.add_argument("--dormant", action="store_true", help="choose as with the fault, but leave it out")
    parser.add_argument("--minilm", metavar="MODEL.onnx")
    parser.add_argument("--save", type=Path, help="a JSON file for where the fault is, and how wrong the result is")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    if options.minilm:
        module, inputs = minilm(options.minilm)
    else:
        if not options.fault:
            chance.random()  # With this draw, a seed gives the model whose timings are in the docs.
        model = Model(chance, options.dtype)
        module, inputs = from_builder(model), model.values

    extras = [{}, {}, {"opt-level": 1}, {"fast-math": True}, {"opt-level": 3}]
    target = tvm.target.Target({"kind": "llvm"} | ({} if options.minilm else chance.choice(extras)))
    graph = relax.transform
    optional = [graph.AdjustMatmulOrder(), graph.CombineParallelMatmul(), graph.EliminateCommonSubexpr()]
    early = [] if options.minilm else [each for each in optional if chance.random() < 0.5]
    fuses = options.minilm or chance.random() < 0.7
    on_graphs = early + passes_in(relax.get_default_pipeline(target) if fuses else relax.get_pipeline("default"))
    lowering, finishing, for_devices = tirx.get_tir_pipeline("default")
    on_kernels, last = passes_in(lowering), list(finishing().passes)

    report, after, is_integer = [], None, "int" in options.dtype
    if options.fault:
        names = [each.info.name for each in on_graphs]
        if options.fault == "storage":
            passes, at = on_graphs, names.index("StaticPlanBlockMemory") + 1
        else:
            passes = chance.choices([on_graphs, on_kernels, last], [4, 5, 1])[0]
            at = chance.randint(0, len(passes))
        after = passes[at - 1].info.name if at else "the start"
        passes[at:at] = [] if options.dormant else [planted(options.fault, options.seed, is_integer, report)]
    sequence = tvm.transform.Sequential
    tirx.register_tir_pipeline("subject", lambda: (sequence(on_kernels), lambda: sequence(last), for_devices))

    def save(**more):
        if options.save:
            options.save.write_text(json.dumps({"function": next(iter(report), None), "after": after, **more}))

    try:
        executable = tvm.compile(module, target, relax_pipeline=sequence(on_graphs), tir_pipeline="subject")
    finally:
        save()
    result = relax.VirtualMachine(executable, tvm.cpu())["main"](*map(tvm.runtime.tensor, inputs)).numpy()
    if options.save:
        right = minilm_in_onnxruntime(options.minilm, inputs) if options.minilm else with_numpy.result_of(model, inputs)
        save(error=with_numpy.error_of(result, right))


if __name__ == "__main__":
    main()
