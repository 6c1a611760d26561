"""Does blame give a false verdict on any of ONNX's own test cases of single nodes?

    python benchmarks/onnx_nodes.py [-v] [--every N] [--constants] [TEXT]...

It takes each Nth case whose operators TVM imports and whose values are plain numbers; or those whose names contain a
TEXT. The program itself compares TVM's result with the case's expected one. -v prints the verdicts.
TVM takes many arguments only as constants, so --constants makes weights of all inputs but the first.
"""

import argparse
import collections
import functools
import pickle
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # noqa: F401  Once, and not in each fork.
from forked_blame import blame
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ops  # noqa: F401
from tvm.relax.frontend.onnx.onnx_frontend import _get_convert_map

from tracer.diagnosis.verdict import Verdict

PROGRAM = """
import contextlib, pickle
from pathlib import Path
import numpy as np, tvm
from tvm.relax.frontend.onnx import from_onnx

def arrays(value):
    if isinstance(value, tvm.runtime.Tensor):
        return [value.numpy()]
    if isinstance(value, list | tuple | tvm.ir.Array) and not isinstance(value, tvm.runtime.ShapeTuple):
        return [array for each in value for array in arrays(each)]
    return [np.array(value, "int64" if isinstance(value, tvm.runtime.ShapeTuple) else None)]

model, inputs, expected = pickle.loads(Path("case").read_bytes())
Path("truth").write_text("fails")
module = tvm.relax.transform.DecomposeOpsForInference()(from_onnx(model))
vm = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
actual = arrays(vm["main"](*(tvm.runtime.tensor(np.asarray(each)) for each in inputs)))
Path("truth").write_text("differs")
with contextlib.suppress(AssertionError, ValueError):  # Blame gets no hint from how the program ends.
    for found, right in zip(actual, arrays(list(expected)), strict=True):
        rtol, atol = (1e-2, 1e-3) if right.dtype == "float16" else (1e-3, 1e-5)
        np.testing.assert_allclose(found, right, rtol, atol, strict=True)
    Path("truth").write_text("matches")
"""


def is_usable(case: Any) -> bool:
    inputs, outputs = case.data_sets[0]
    flat = [*inputs, *(part for each in outputs for part in (each if isinstance(each, list) else [each]))]
    are_numbers = all(isinstance(each, np.ndarray | np.generic) and each.dtype.kind in "biuf" for each in flat)
    is_known = all(node.op_type in _get_convert_map() for node in case.model.graph.node)
    return are_numbers and is_known and "expanded" not in case.name


def write_case(case: Any, has_constants: bool, folder: Path) -> None:
    model, (inputs, outputs) = case.model, case.data_sets[0]
    if has_constants:
        weights = zip(inputs[1:], model.graph.input[1:], strict=True)
        model.graph.initializer.extend(numpy_helper.from_array(np.asarray(each), given.name) for each, given in weights)
        del model.graph.input[1:]
    (folder / "case").write_bytes(pickle.dumps((model, inputs[:1] if has_constants else inputs, outputs)))


def grade(verdict: Verdict, truth: str) -> str:
    if verdict.outcome == "unknown":
        return "could not tell"
    if verdict.outcome == "nothing_wrong":
        return "nothing is wrong" if truth == "matches" else "MISSED"
    if truth == "matches" or verdict.stage == "runtime":
        return "ACCUSED"
    return "the importer" if verdict.stage == "importer" else "a later step"


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("-v", action="store_true")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--constants", action="store_true")
    parser.add_argument("texts", nargs="*")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [each for each in collect_testcases(None) if any(text in each.name for text in options.texts or [""])]
    grades: collections.Counter[tuple[str, str]] = collections.Counter()
    for case in sorted(filter(is_usable, cases), key=lambda each: each.name)[:: options.every]:
        verdict, truth = blame(PROGRAM, functools.partial(write_case, case, options.constants))
        grades[truth, found := grade(verdict, truth)] += 1
        if found != "nothing is wrong":
            reasons = filter(None, [verdict.error, *verdict.details, *verdict.not_evaluated, verdict.summary])
            print(f"{case.name}\n    {truth}; {found}: {verdict.culprit}; {next(reasons)[:150]}", flush=True)
            if options.v:
                print(verdict, end="\n\n", flush=True)
    print(f"\n{grades.total()} cases")
    for (truth, found), count in sorted(grades.items()):
        print(f"{count:4}  {truth}: {found}")
    return int(any(found.isupper() for _, found in grades))


if __name__ == "__main__":
    sys.exit(main())
