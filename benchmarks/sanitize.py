"""How true and how quick the sanitizer is.

python benchmarks/sanitize.py dlight      # correct kernels: values against NumPy, and findings
python benchmarks/sanitize.py tilelang    # the same, in an environment that has tilelang
python benchmarks/sanitize.py planted     # planted faults; needs g++
python benchmarks/sanitize.py reports     # kernels from public reports
python benchmarks/sanitize.py speed       # a 1,024-cube matmul: the time to check it over the time to compile it
"""

import collections
import functools
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np

if "tilelang" in sys.argv:  # Its TVM can only be imported after it.
    from gpu_kernels import with_tilelang

import tvm

from tracer.adapter.versions.traversal import find_all
from tracer.diagnosis.sanitizer.report import Report
from tracer.diagnosis.sanitizer.watching import Checking
from tracer.pipeline.interpreter import Interpreter
from tracer.pipeline.interpreter.hazards import Checks
from tracer.pipeline.interpreter.rules import Rules
from tracer.pipeline.nodes import functions_of, kernel_pass

MOST_OF_A_KIND = 4  # Faults of one kind in one kernel.


def checked(compile_: Callable[[], Any]) -> tuple[Report, Any]:
    checking = Checking()
    try:
        made = compile_()
    except Exception:
        checking.abandon()
        raise
    return checking.finish(), made


@tvm.instrument.pass_instrument
class Lowered:
    """`module` ends up with the last form of each function."""

    def __init__(self, functions: dict[str, Any]) -> None:
        self.functions = functions

    def run_after_pass(self, module: Any, info: Any) -> None:
        for name, function in functions_of(module).items():
            if function.attrs.get("calling_conv", 0) != tvm.ir.CallingConv.C_PACKED_FUNC:
                self.functions[name] = function


def judge_correct(cases: Iterator[tuple[str, Any, str, Callable[[], Any]]], tolerance: float) -> None:
    """Each case has a title, its workload, the name of its kernel, and what compiles that."""
    counts: collections.Counter[str] = collections.Counter()
    for title, workload, name, compile_ in cases:
        functions: dict[str, Any] = {}
        try:
            with tvm.transform.PassContext(instruments=[Lowered(functions)]):
                report, _ = checked(compile_)
        except tvm.error.InternalError as error:
            counts["that TVM fails to compile"] += 1
            print(f"{title}: TVM fails: {str(error).strip().splitlines()[-1][:100]}")
            continue
        counts["kernels"] += 1
        counts["with findings"] += bool(report.findings)
        counts["not wholly checked"] += bool(report.not_checked)
        print(*(f"{title}: {each}\n" for each in (*report.findings, *report.not_checked)), sep="", end="")
        if report.checked:
            *inputs, result = arrays = workload.arrays()
            Interpreter(tvm.IRModule(functions), rules=Rules(checks=Checks())).call(name, *arrays)
            expected = workload.reference(*(each.astype("float64") for each in inputs))
            counts["equal to NumPy"] += (is_right := np.allclose(result, expected, tolerance, tolerance))
            print("" if is_right else f"{title}: differs from NumPy\n", end="")
    print(", ".join(f"{count} {what}" for what, count in counts.items()))


def dlight() -> None:
    from gpu_kernels.with_dlight import CUDA, RULES, scheduled, workloads

    def cases() -> Iterator[Any]:
        for workload in workloads():
            for rule in RULES:
                if module := scheduled(workload, rule):
                    by_rule[rule] += 1
                    yield f"{workload.name}, {rule}", workload, "main", lambda each=module: tvm.tirx.build(each, CUDA)

    by_rule: collections.Counter[str] = collections.Counter()
    judge_correct(cases(), 1e-4)
    print(dict(by_rule))


def tilelang() -> None:
    def cases(target: Any) -> Iterator[Any]:
        for each in with_tilelang.workloads():
            name = str(each.function.attrs["global_symbol"])
            yield each.name, each, name, lambda function=each.function: with_tilelang.lower(function, target)

    for arch in ("sm_80", "sm_90a"):
        print(arch)
        judge_correct(cases(tvm.target.Target({"kind": "cuda", "arch": arch})), 3e-3)


def _subjects() -> Iterator[tuple[str, Any]]:
    from gpu_kernels import by_hand
    from gpu_kernels.with_dlight import scheduled, workloads

    chosen = {
        "matmul 70x100x90 float32": "Matmul",
        "matmul 1x1x100x300 float32": "Reduction",
        "softmax 7x333": "GeneralReduction",
        "layer norm 7x333": "GeneralReduction",
        "RMS norm 7x333": "RMSNorm",
        "sum 7x333 along 0": "Reduction",
        "sum 7x333 along 1": "Reduction",
        "transpose 7x333": "Transpose",
        "attention 3x37x24: scores": "Matmul",
    }
    yield from ((each.name, scheduled(each, chosen[each.name])["main"]) for each in workloads() if each.name in chosen)
    yield from ((f"pipeline of {stages}", by_hand.pipelined(stages)) for stages in (2, 3, 4))
    yield from ((f"atomics {sizes}", by_hand.column_sums(*sizes)) for sizes in [(3, 8), (5, 20), (2, 1)])


def _compile_with(function: Any, change: Callable[[Any], Any]) -> str:
    """The CUDA source, with the device code changed by a pass called Plant."""
    from gpu_kernels.with_dlight import CUDA

    both = tvm.transform.Sequential([tvm.tirx.transform.LowerWarpMemory(), kernel_pass("Plant", change)])
    with (
        mock.patch.object(tvm.tirx.transform, "LowerWarpMemory", lambda: both),
        tvm.transform.PassContext(config={"tirx.use_async_copy": True}),
    ):
        return str(tvm.tirx.build(function, CUDA).imports[0].inspect_source())


def _keep(kept: list[Any], function: Any) -> Any:
    kept.append(function)
    return function


def planted() -> None:
    """A fault matters if, run natively, it trips g++'s sanitizers, or makes the result depend on the threads' order."""
    from gpu_kernels import faults, on_cpu

    table: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for title, function in _subjects():
        device: list[Any] = []
        report, source = checked(functools.partial(_compile_with, function, functools.partial(_keep, device)))
        bindings = [each for each in find_all(device[0], tvm.tirx.AttrStmt) if each.attr_key == "thread_extent"]
        extents = {str(each.node.thread_tag): int(each.value) for each in bindings}
        generator = np.random.default_rng(0)
        arrays = {
            each.name: generator.integers(-8, 9, list(map(int, each.ty.shape))).astype("float32")
            for each in function.params
        }
        right, also_right = on_cpu.results(source, extents, arrays)
        assert report.status == 0 and np.array_equal(right, also_right) and right is not None, f"{title}: {report}"
        for fault in faults.FAULTS:
            mutants = list(fault(device[0]))
            for mutant, buffers in random.Random(0).sample(mutants, min(len(mutants), MOST_OF_A_KIND)):
                report, changed = checked(lambda f=function, m=mutant: _compile_with(f, lambda _: m))
                is_atomic = fault is faults.atomic_made_plain  # Natively, a thread is only interrupted where it waits.
                one, other = on_cpu.results(source if is_atomic else changed, extents, arrays, is_atomic)
                matters = one is None or other is None or not np.array_equal(one, other, equal_nan=True)
                hits = [each for each in report.findings if each.buffer in buffers]
                row = table[fault.__name__.replace("_", " ")]
                row.update(
                    {
                        "planted": 1,
                        "matter": matters,
                        "found at the buffer": matters and bool(hits),
                        "and the pass named": matters and any(each.pass_name == "Plant" for each in hits),
                        "others with findings": not matters and bool(report.findings),
                    }
                )
                if matters != bool(hits):
                    found = [each.title for each in report.findings] or report.summary
                    outcome = "missed" if matters else "did not show natively"
                    print(f"{title}, {fault.__name__}: {outcome}; {found}", flush=True)
    table["all"] = sum(table.values(), collections.Counter())
    for name, row in table.items():
        print(f"{name:18}", ", ".join(f"{int(count)} {what}" for what, count in row.items()))


def reports() -> None:
    from gpu_kernels import by_hand
    from gpu_kernels.with_dlight import CUDA

    for each in by_hand.reports():
        with tvm.transform.PassContext(disabled_pass=["s_tir.ThreadSync"]):
            report, _ = checked(lambda function=each.function: tvm.tirx.build(function, CUDA))
        found = [finding.title for finding in report.findings if finding.kind == each.kind]
        print(f"{each.address}: {each.fault}\n    {f'caught: {found[0]}' if found else f'MISSED: {report}'}")


def speed() -> None:
    from gpu_kernels.with_dlight import CUDA, matmul, scheduled

    for dtype in ("float32", "float16"):
        workload, times = matmul((1024,), 1024, 1024, dtype), []
        for _ in range(6):
            started = time.process_time()
            tvm.compile(scheduled(workload, "Matmul"), CUDA)
            compiling = time.process_time() - started
            checking = Checking()
            tvm.compile(scheduled(workload, "Matmul"), CUDA)
            started = time.process_time()
            (coverage,) = checking.finish().checked
            times.append((compiling, time.process_time() - started))
        compiling, check = map(statistics.median, zip(*times[1:], strict=True))
        blocks = f"{coverage.checked_blocks} of {coverage.blocks} blocks"
        print(f"{dtype}: compile {compiling:.3f} s, check {check:.3f} s ({blocks}), ratio {check / compiling:.1f}")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (dlight, tilelang, planted, reports, speed)}
    parts[sys.argv[1]]() if sys.argv[1:2] and sys.argv[1] in parts else sys.exit(__doc__)
