"""What the soak kills. It prints `ready` as it begins, and `done` if it gets to the end."""

import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

import tracer

EVENTS_A_TENSOR = 50
CALLS_AN_EVENT = 3
JOBS = {
    "snapshot": lambda: tracer.open().snapshot(1),
    "pruning": lambda: tracer.open().prune(keep_runs=1, apply=True),
    "merging": lambda: tracer.open().merge("stock.db"),
    "migration": lambda: tracer.store.database.connection.Connection(Path("new.db"), create=True).close(),
}


def tensor(seed: int, number: int) -> np.ndarray:
    """Every other one is the same in all runs, so that runs share blobs."""
    return np.random.default_rng([seed * (number // EVENTS_A_TENSOR % 2), number]).random(1000)


def counter() -> Callable[[], None]:
    """Each call of the result is one of a Relax function, which adds 1 to what the call before it gave."""
    import tvm
    from tvm import relax

    from tracer.adapter.versions.ir import TensorType

    builder, count = relax.BlockBuilder(), relax.Var("count", TensorType((1,), "int64"))
    with builder.function("main", [count]):
        builder.emit_func_output(builder.emit(relax.op.add(count, relax.const(1, "int64"))))
    step = relax.VirtualMachine(tvm.compile(builder.get(), "llvm"), tvm.cpu())["main"]
    state = [tvm.runtime.tensor(np.zeros(1, "int64"))]

    def call() -> None:
        state[0] = step(state[0])

    return call


def log_events(
    seed: int, numbers: Iterable[int], acknowledgements: int | None = None, call: Callable[[], None] | None = None
) -> None:
    """With a `call`, each event is a log line and so many calls."""
    log = tracer.get_logger()
    with tracer.scope("events"):
        for number in numbers:
            log.info("event", number=number, value=None if number % EVENTS_A_TENSOR else tensor(seed, number))
            for _ in range(CALLS_AN_EVENT if call else 0):
                call()
            if acknowledgements is not None:
                os.pwrite(acknowledgements, (number + 1).to_bytes(8), 0)


def main() -> None:
    if (job := sys.argv[1]) in JOBS:
        for module in ("api.database", "api.merging", "api.retaining", "api.snapshotting", "store.format.schema"):
            __import__(f"tracer.{module}")  # So that the kill falls on the work, and not on loading.
        print("ready", flush=True)
        JOBS[job]()
        return print("done", flush=True)
    seed, acknowledgements = int(sys.argv[2]), os.open("acknowledged", os.O_WRONLY)
    os.pwrite(acknowledgements, os.getpid().to_bytes(8), 8)
    with tracer.record(f"seed{seed}") if job == "block" else contextlib.nullcontext():
        call = counter()
        print("ready", flush=True)
        return log_events(seed, itertools.count(), acknowledgements, call)


if __name__ == "__main__":
    main()
