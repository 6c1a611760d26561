"""A correct program, drawn from a seed: a front end, a type, some passes, a pipeline and a way to call the result.

It prints its choices, and checks its results against NumPy.
"""

import argparse
import importlib
import random

import numpy as np
import tvm
from blame_programs import calling, with_numpy
from blame_programs.models import Model
from tvm import relax

# Each choice has its weight.
_FRONT_ENDS = {
    "builder": 20,
    "topi": 6,
    "nn": 16,
    "onnx": 16,
    "torch": 3,
    "tvmscript": 15,
    "kernel": 9,
    "schedule": 15,
}
_TYPES = {"float32": 9, "float16": 5, "float64": 1, "int32": 4, "int64": 1}
_TARGETS = [{}, {}, {}, {"opt-level": 1}, {"opt-level": 3}, {"fast-math": True}]
_CALLS = {calling.plain: 4, calling.timed: 1, calling.saved: 1, calling.stateful: 1, calling.closure: 1}
_PARAMETER_PASSES = {
    "no parameter pass": 3,
    "BindParams": 1,
    "BindParams by name": 1,
    "LiftTransformParams": 1,
    "BundleModelParams": 1,
}
_OPTIONAL_PASSES = """CanonicalizeBindings EliminateCommonSubexpr AdjustMatmulOrder CombineParallelMatmul FoldConstant
    DeadCodeElimination DecomposeOpsForInference InlinePrivateFunctions""".split()


class Program:
    def __init__(self, seed):
        self.chance, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.front_end = self.choose(_FRONT_ENDS)
        # TVM's importer gives each of PyTorch's matrix products the type float32.
        self.dtype = self.choose(["float32"] if self.front_end == "torch" else _TYPES)
        self.precision = self.dtype
        self.target = tvm.target.Target({"kind": "llvm"} | (options := self.chance.choice(_TARGETS)))
        self.say(*options)
        self.is_reloaded = self.sometimes(0.15, "exported and loaded")

    def say(self, *choices):
        for each in choices:
            print(f"choice: {getattr(each, '__name__', each)}", flush=True)

    def choose(self, options):
        self.say(choice := _draw(self.chance, options))
        return choice

    def sometimes(self, probability, name):
        if is_chosen := self.chance.random() < probability:
            self.say(name)
        return is_chosen

    def run(self):
        if self.front_end in ("kernel", "schedule"):
            self._kernel()
        elif self.front_end == "tvmscript":
            self._scripted_graph()
        else:
            self._model()
        print(with_numpy.MATCHES)

    def _check(self, actual, expected):
        if actual.dtype != self.dtype and self.precision != "mixed":
            raise SystemExit(f"the result has the type {actual.dtype}")
        if (error := with_numpy.error_of(actual, expected)) > with_numpy.tolerance_for(self.precision):
            raise SystemExit(f"the result is off by {error:.2g} of its largest value")

    def _written(self, functions):
        """One of these functions' modules, its inputs and its right result."""
        sizes = self.chance.choice([3, 8, 16]), self.chance.choice([8, 24, 64])
        module, shapes, in_numpy = self.choose(functions)(*sizes, self.dtype)
        scale = 1 if "float" in self.dtype else 10
        inputs = [(scale * self.numbers.standard_normal(each)).astype(self.dtype) for each in shapes]
        return module, inputs, in_numpy(*map(with_numpy.widened, inputs))

    def _kernel(self):
        from blame_programs import kernels

        functions = kernels.SCHEDULABLE + [kernels.softmax] * ("float" in self.dtype)
        is_scheduled = self.front_end == "schedule"
        kernel, inputs, expected = self._written(functions + [kernels.running_maximum] * (not is_scheduled))
        executable = tvm.compile(kernels.scheduled(kernel, self.chance) if is_scheduled else kernel, self.target)
        library = calling.reloaded(executable) if self.is_reloaded else executable.jit()
        tensors = [*map(tvm.runtime.tensor, inputs), tvm.runtime.empty(expected.shape, self.dtype)]
        is_timed = self.sometimes(0.25, "timed")
        (library.time_evaluator("main", calling.CPU, number=2) if is_timed else library["main"])(*tensors)
        self._check(tensors[-1].numpy(), expected)

    def _scripted_graph(self):
        from blame_programs.with_tvmscript import GRAPHS

        module, inputs, expected = self._written(GRAPHS)
        self._graph(module, inputs[1:], [(inputs[0], expected)])

    def _model(self):
        is_dynamic = self.front_end != "torch" and self.sometimes(0.25, "dynamic shapes")
        model = Model(self.chance, self.dtype, is_dynamic, has_images=not is_dynamic)
        writer = importlib.import_module(f"blame_programs.with_{self.front_end.replace('topi', 'builder')}")
        module, (first, *weights) = getattr(writer, f"from_{self.front_end}")(model), model.values
        inputs = [first, model.draw((5, *model.shape[1:]))] if is_dynamic else [first]
        if self.dtype == "float32" and self.front_end != "topi" and self.sometimes(0.2, "ToMixedPrecision"):
            module, self.precision = relax.transform.ToMixedPrecision()(module), "mixed"
        self._graph(module, weights, [(each, with_numpy.result_of(model, [each, *weights])) for each in inputs])

    def _graph(self, module, weights, examples):
        passes, call = relax.transform, self.choose(_CALLS)
        module = calling.with_a_closure(module) if call is calling.closure else module
        for name in _OPTIONAL_PASSES:
            module = getattr(passes, name)()(module) if self.sometimes(0.2, name) else module
        if self.dtype == "float32" and self.sometimes(0.15, "FastMathTransform"):
            module = passes.FastMathTransform()(module)
        # These passes change the parameters of main, and leave a closure of it as it was.
        parameter_pass = self.choose(_PARAMETER_PASSES) if weights and call is not calling.closure else None
        module, weights = _with_parameter_pass(module, parameter_pass, list(map(tvm.runtime.tensor, weights)))
        executable = self._compile(module)
        machine = relax.VirtualMachine(calling.reloaded(executable) if self.is_reloaded else executable, calling.CPU)
        if parameter_pass == "LiftTransformParams":
            weights = machine["main_transform_params"](weights)
        for x, expected in examples:
            self._check(call(machine, [tvm.runtime.tensor(x), *weights]), expected)

    def _compile(self, module):
        way = self.choose({"tvm.compile": 3, "the target's pipeline": 3, "the zero pipeline": 2, "compiled VM code": 1})
        if way == "the target's pipeline":
            return tvm.compile(module, self.target, relax_pipeline=relax.get_default_pipeline(self.target))
        if way == "compiled VM code":
            return relax.build(module, self.target, exec_mode="compiled")
        return tvm.compile(relax.get_pipeline("zero")(module) if way == "the zero pipeline" else module, self.target)


def uses_torch(seed):
    return _draw(random.Random(seed), _FRONT_ENDS) == "torch"


def _draw(chance, options):
    weights = options if isinstance(options, dict) else dict.fromkeys(options, 1)
    return chance.choices(list(weights), list(weights.values()))[0]


def _with_parameter_pass(module, name, weights):
    """The module, and what is left to pass after the input."""
    if name in ("BindParams", "BindParams by name"):
        keys = [each if name == "BindParams" else each.name for each in module["main"].params[1:]]
        values = dict(zip(keys, weights, strict=True))
        return relax.transform.BindParams("main", values)(module), []
    if name in ("LiftTransformParams", "BundleModelParams"):
        module = module.clone()
        module["main"] = module["main"].with_attr("num_input", 1)
        return getattr(relax.transform, name)()(module), [weights] if name == "BundleModelParams" else weights
    return module, weights


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    Program(parser.parse_args().seed).run()
