"""What a snapshot costs beside a copy of the whole database, and what periodic ones cost a compile."""

import argparse
import contextlib
import functools
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import measure
import numpy as np

import tracer

EXAMPLE = Path(__file__).parents[1] / "examples/low_rank_layer.py"


def record(number: int, events: int) -> None:
    with tracer.record():
        tracer.get_logger().info("weights", value=np.random.default_rng(number).random(100_000))
        for step in range(events):
            tracer.get_logger().info("step", step=step)


def best(action: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        Path("copy.db").unlink(missing_ok=True)
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times)


def vacuum_into() -> None:
    with contextlib.closing(sqlite3.connect("log_files/debug.db")) as connection:
        connection.execute("VACUUM INTO 'copy.db'")


def history_rows(runs: int, events: int, rounds: int) -> list[list[str]]:
    rows = []
    for number in range(1, runs + 1):
        record(number, events)
        if number in (1, runs):
            snapshot, whole = best(lambda: tracer.open().snapshot(1, "copy.db"), rounds), best(vacuum_into, rounds)
            rows.append([str(number), f"{snapshot:.3f} s", f"{whole:.3f} s", f"{snapshot / whole:.2f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--events", type=int, default=20_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        header = [f"runs of {options.events:,} events", "snapshot of one", "SQLite's VACUUM INTO", "ratio"]
        measure.print_table(header, history_rows(options.runs, options.events, options.rounds))
        shutil.rmtree("log_files")
        recording = [sys.executable, "-m", "tracer", "run"]
        commands = {"tracer run": recording, "with a snapshot every second": [*recording, "--snapshot-every-sec=1"]}
        contenders = {name: functools.partial(measure.run, [*each, EXAMPLE], Path()) for name, each in commands.items()}
        costs = measure.medians(options.rounds, contenders)
        rows = (
            [name, f"{cost.wall:.2f} s", f"{cost.wall / costs['tracer run'].wall:.2f}"] for name, cost in costs.items()
        )
        measure.print_table([EXAMPLE.name, "wall", "ratio"], rows)


if __name__ == "__main__":
    main()
