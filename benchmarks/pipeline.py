"""The pipeline's code beside plain TVM, NumPy and onnxruntime; its back ends against onnxruntime; and its cache.

`python pipeline.py [matmul] [models] [backends] [cache]` runs the named parts, or all.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tvm
from huggingface_hub import hf_hub_download
from measure import print_table
from resnet18 import save_resnet18
from tvm import relax, te
from tvm.relax.frontend.onnx import from_onnx

from tracer import pipeline

ROUNDS = 5
TOLERANCE = 1e-4
random = np.random.default_rng(0)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def call_times(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Each turn begins with a pause, since the last contender's threads go on spinning, and with a call to warm up."""

    def turn(call: Callable[[], object]) -> float:
        time.sleep(0.3)
        return statistics.median(seconds(call) for _ in range(1 if seconds(call) > 0.2 else 9))

    rounds = [{name: turn(call) for name, call in contenders.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in contenders}


def speed_row(name: str, times: dict[str, float]) -> list[str]:
    ours, plain, peer = times.values()
    return [
        name,
        *(f"{each * 1e3:.1f} ms" for each in (ours, plain, peer)),
        f"{plain / ours:.1f}",
        f"{ours / peer:.1f}",
    ]


def matmul_row(rows: int, columns: int, depth: int) -> list[str]:
    left, right = te.placeholder((rows, depth), name="A"), te.placeholder((depth, columns), name="B")
    k = te.reduce_axis((0, depth), "k")
    product = te.compute((rows, columns), lambda i, j: te.sum(left[i, k] * right[k, j], k), name="C")
    function = te.create_prim_func([left, right, product])
    a, b = (random.standard_normal(shape, np.float32) for shape in [(rows, depth), (depth, columns)])
    routine, plain = pipeline.compile(function), tvm.compile(function, target="llvm")
    np.testing.assert_allclose(routine(a, b), a @ b, atol=1e-3)
    tensors = [tvm.runtime.tensor(each) for each in (a, b, a @ b)]
    times = call_times({"ours": lambda: routine(a, b), "plain": lambda: plain(*tensors), "NumPy": lambda: a @ b})
    return speed_row(f"{rows} × {columns} × {depth}", times)  # noqa: RUF001


def models(folder: Path) -> Iterator[tuple[str, str, dict[str, np.ndarray]]]:
    ids = random.integers(1000, 20000, (1, 16))
    tokens = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    yield "MiniLM", hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tokens
    image = random.standard_normal((1, 3, 224, 224), np.float32)
    yield "ResNet-18", str(save_resnet18(folder / "resnet18.onnx")), {"image": image}


def shapes_of(inputs: dict[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in inputs.items()}


def model_row(name: str, path: str, inputs: dict[str, np.ndarray]) -> list[str]:
    routine, session = pipeline.compile(path, shapes=shapes_of(inputs)), onnxruntime.InferenceSession(path)
    module = from_onnx(onnx.load(path), shape_dict={name: list(array.shape) for name, array in inputs.items()})
    plain = relax.VirtualMachine(tvm.compile(relax.transform.DecomposeOpsForInference()(module), "llvm"), tvm.cpu())
    tensors = list(map(tvm.runtime.tensor, inputs.values()))
    contenders = {
        "ours": lambda: routine(**inputs),
        "plain": lambda: plain["main"](*tensors),
        "onnxruntime": lambda: session.run(None, inputs),
    }
    return speed_row(name, call_times(contenders))


def backend_rows(name: str, path: str, inputs: dict[str, np.ndarray]) -> Iterator[list[str]]:
    expected = onnxruntime.InferenceSession(path).run(None, inputs)[0]
    for backend in ["llvm", "sync_cc", "multicore_cc", *["interpret"] * (name == "MiniLM")]:
        started = time.perf_counter()
        routine = pipeline.compile(path, shapes=shapes_of(inputs), backend=backend)
        build = time.perf_counter() - started
        error = np.abs(routine(**inputs) - expected).max()
        if not error <= TOLERANCE:
            raise SystemExit(f"{name} on {backend} is off by {error}")
        call = min(seconds(lambda routine=routine: routine(**inputs)) for _ in range(3))
        yield [name, backend, f"{build:.1f} s", f"{call * 1e3:.0f} ms", f"{error:.1e}"]


def cache_row(name: str, path: str, inputs: dict[str, np.ndarray]) -> list[str]:
    def build(**settings: object) -> float:
        return seconds(lambda: pipeline.compile(path, shapes=shapes_of(inputs), **settings))

    with tempfile.TemporaryDirectory() as folder:
        build(use_cache=True, build_dir=folder)
        rounds = [(build(), build(use_cache=True, build_dir=folder)) for _ in range(3)]
    fresh, hit = map(statistics.median, zip(*rounds, strict=True))
    return [name, f"{fresh:.2f} s", f"{hit:.2f} s", f"{hit / fresh:.3f}"]


def main(parts: list[str], folder: Path) -> None:
    ratios = ["plain / pipeline", "pipeline / peer"]
    if "matmul" in parts:
        sizes = [(512, 512, 512), (509, 511, 513), (500, 520, 480)]
        print_table(
            ["float32 matmul", "pipeline", "plain TVM", "NumPy", *ratios], (matmul_row(*each) for each in sizes)
        )
    loaded = list(models(folder))
    if "models" in parts:
        print_table(["model", "pipeline", "plain TVM", "onnxruntime", *ratios], (model_row(*each) for each in loaded))
    if "backends" in parts:
        rows = (row for each in loaded for row in backend_rows(*each))
        print_table(["model", "back end", "build", "call", "greatest error"], rows)
    if "cache" in parts:
        print_table(["model", "build", "cache hit", "ratio"], (cache_row(*each) for each in loaded))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1:] or ["matmul", "models", "backends", "cache"], Path(scratch))
