"""Compares the definition of each Relax operator with TVM's compiled kernel, over attributes, types and awkward values.

python benchmarks/operators.py [--seed N] [--kernels N] [--verbose] [OPERATOR…]

The exit status is 1 if a disagreement is not among those in operator_faults.py, which are traced to TVM.
"""

import argparse
import collections
import functools
import multiprocessing
import os
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tvm
from operator_calls import CALLS, VALUES, Draw
from operator_faults import FAULTS
from tvm import relax

from tracer.diagnosis.evaluate.judge import Judge
from tracer.diagnosis.evaluate.rounding import limits
from tracer.diagnosis.evaluate.values import distance
from tracer.diagnosis.references import operators
from tracer.pipeline.interpreter import Fault, Interpreter
from tracer.store.format.arrays import is_float

EPSILONS = 8


class Case(NamedTuple):
    operator: str
    dtype: str
    values: str
    module: Any
    call: Any
    inputs: list[np.ndarray]


class Finding(NamedTuple):
    outcome: str
    detail: str = ""


def draw_case(operator: str, seed: int, number: int, values: str) -> Case:
    types, draw = CALLS[operator]
    dtype = types[number % len(types)]
    arguments, attributes = draw(Draw([seed, zlib.crc32(operator.encode()), number], dtype, values))
    inputs, parameters = [], []

    def as_parameter(value: Any) -> Any:
        if isinstance(value, list | tuple) and value and isinstance(value[0], np.ndarray):
            return relax.Tuple(list(map(as_parameter, value)))
        if not isinstance(value, np.ndarray):
            return value
        inputs.append(value)
        parameters.append(relax.Var(f"x{len(parameters)}", relax.TensorType(value.shape, value.dtype.name)))
        return parameters[-1]

    arguments, builder = list(map(as_parameter, arguments)), relax.BlockBuilder()
    with builder.function("main", parameters):
        call = builder.normalize(constructor(operator)(*arguments, **attributes))
        builder.emit_func_output(builder.emit(call))
    return Case(operator, dtype, values, builder.get(), call, inputs)


def constructor(operator: str) -> Callable[..., Any]:
    if operator.startswith("inspect."):
        return lambda *arguments: tvm.ir.Call(tvm.ir.Op.get(f"relax.{operator}"), arguments)
    return functools.reduce(getattr, operator.split("."), relax.op)


def argument_values(case: Case) -> list[Any]:
    inputs = dict(zip(case.module["main"].params, case.inputs, strict=True))

    def value_of(node: Any) -> Any:
        if isinstance(node, relax.Tuple | relax.ShapeExpr):
            return tuple(map(value_of, node.fields if isinstance(node, relax.Tuple) else node.values))
        if node in inputs:
            return inputs[node]
        return node.value.numpy() if hasattr(node.value, "numpy") else np.array(node.value, str(node.ty.dtype))[()]

    return list(map(value_of, case.call.args))


def expected_outputs(case: Case) -> list[operators.Output]:
    if case.operator in operators.DEFINITIONS:
        return operators.evaluate(case.call, argument_values(case))
    result = Interpreter(case.module).call("main", *case.inputs)
    return [operators.Output(result, result, np.zeros(result.shape, bool), None)]


def arrays_of(result: Any) -> list[np.ndarray]:
    if isinstance(result, int):
        return [np.array(result)]
    return [result.numpy()] if hasattr(result, "numpy") else [array for each in result for array in arrays_of(each)]


def type_difference(expected: list[operators.Output], actual: list[np.ndarray]) -> str:
    if (shapes := [each.values.shape for each in expected]) != [each.shape for each in actual]:
        return f"the shapes are {[each.shape for each in actual]}, not {shapes}"
    if (types := [each.values.dtype.name for each in expected]) != [each.dtype.name for each in actual]:
        return f"the types are {[each.dtype.name for each in actual]}, not {types}"
    return ""


def first_difference(expected: list[operators.Output], actual: list[np.ndarray]) -> str:
    for output, values in zip(expected, actual, strict=True):
        tolerance = 0.0
        if is_float(values.dtype):
            epsilon, least = limits(values.dtype)
            tolerance = EPSILONS * (epsilon * output.error_scale() + least) if output.error_scale else 0.0
        if (wrong := (distance(output.values, values) > tolerance) & ~output.is_open).any():
            return f"{values[wrong][0]!s}, not {output.values[wrong][0]!s} ({wrong.sum()} of {wrong.size})"
    return ""


def compare(case: Case, lowered: Any, kernel: Callable[..., Any]) -> Finding:
    try:
        expected = expected_outputs(case)
    except operators.OpenCase as reason:
        return Finding("open", str(reason))
    is_partly_open = any(each.is_open.any() for each in expected)
    try:  # A kernel that reads out of bounds, or leaves its result unwritten, may be right by luck.
        Interpreter(lowered).call("main", *case.inputs)
    except Fault as fault:
        return Finding("open" if is_partly_open else "differs", f"the kernel {fault.event}")
    except Exception:  # The compiled kernel can still be compared where the interpreter cannot follow it.
        pass
    try:
        actual = arrays_of(kernel(*map(tvm.runtime.tensor, case.inputs)))
    except tvm.error.InternalError as error:
        return Finding("refused", str(error))
    if not case.operator.startswith("inspect.") and (difference := type_difference(expected, actual)):
        return Finding("differs", difference)
    if not (difference := first_difference(expected, actual)):
        return Finding("agrees, in part open" if is_partly_open else "agrees")
    return Finding("rounding" if is_rounding(case, lowered, expected, actual) else "differs", difference)


def is_rounding(case: Case, lowered: Any, expected: list[operators.Output], actual: list[np.ndarray]) -> bool:
    """Whether blame's own tolerance, which it measures on the kernel, explains the difference."""
    if not any(is_float(each.dtype) for each in actual):
        return False
    filled = [np.where(each.is_open, values, each.values) for each, values in zip(expected, actual, strict=True)]
    return Judge("main", case.inputs, 60).difference(filled, actual, [lowered]) is None


def try_kernel(operator: str, seed: int, number: int) -> Iterator[Finding]:
    try:
        module = draw_case(operator, seed, number, VALUES[0]).module
        with tvm.target.Target("llvm"):
            lowered = relax.transform.LegalizeOps()(relax.backend.DispatchSortScan()(module))
        kernel = relax.VirtualMachine(tvm.compile(lowered, "llvm"), tvm.cpu())["main"]
    except Exception as error:
        yield Finding(
            "refused", f"number {number}: {str(error).strip().splitlines()[0][:150] if str(error) else error!r}"
        )
        return
    for values in VALUES:
        case = draw_case(operator, seed, number, values)
        finding = compare(case, lowered, kernel)
        yield traced(case, finding) if finding.outcome == "differs" else finding


def traced(case: Case, finding: Finding) -> Finding:
    for names, fault, applies in FAULTS:
        if case.operator in names.split() and applies(case, case.call.attrs, finding.detail):
            return Finding("fault of TVM", fault)
    binding = next(line.split(" = ", 1)[1] for line in case.module["main"].script().splitlines() if " gv" in line)
    shapes = [each.shape for each in case.inputs]
    return Finding("untraced", f"{finding.detail}; {case.dtype}, {case.values} values, {shapes}, {binding}")


def sweep(operator: str, seed: int, kernels: int) -> list[Finding]:
    return [finding for number in range(kernels) for finding in try_kernel(operator, seed, number)]


def sweep_in_child(operator: str, seed: int, kernels: int) -> list[Finding]:
    """A crash of one kernel must not end the sweep."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(sweep, operator, seed, kernels).result()
        except Exception as error:
            return [Finding("untraced", repr(error))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operators", nargs="*", default=sorted(CALLS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kernels", type=int, default=8, help="how many to compile for each operator")
    parser.add_argument("--verbose", action="store_true", help="also list what is open, refused or rounding")
    options = parser.parse_args()
    assert CALLS.keys() >= operators.DEFINITIONS.keys(), operators.DEFINITIONS.keys() - CALLS.keys()
    os.environ["TVM_NUM_THREADS"] = "1"
    warnings.simplefilter("ignore")
    sweep("exp", options.seed, 1)  # Each child would otherwise load the compiler's modules again.
    totals: collections.Counter[str] = collections.Counter()
    listed = {"untraced", "fault of TVM", *(["open", "refused", "rounding"] if options.verbose else [])}
    never_compared = []
    for operator in options.operators:
        findings = collections.Counter(sweep_in_child(operator, options.seed, options.kernels))
        for finding, count in findings.items():
            totals[finding.outcome] += count
            if finding.outcome in listed:
                print(f"{operator}: {finding.outcome} ({count}): {finding.detail}", flush=True)
        if all(each.outcome in ("open", "refused") for each in findings):
            never_compared.append(operator)
    print(f"\n{len(options.operators)} operators; never compared: {', '.join(never_compared) or 'none'}")
    for outcome, count in totals.most_common():
        print(f"{count:6}  {outcome}")
    return 1 if totals["untraced"] else 0


if __name__ == "__main__":
    sys.exit(main())
