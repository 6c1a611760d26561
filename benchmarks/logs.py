"""What log events cost, beside structlog writing them to a file as JSON lines."""

import argparse
import logging
import shutil
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import measure
import structlog

import tracer

PROGRAM = [sys.executable, str(Path(__file__).parent / "log_events.py")]
CONTENDERS = {
    "stamped": "structlog: level, time, JSON, file",
    "bare": "structlog: JSON, file",
    "tracer": "tracer, until in the database",
}


def seconds(kind: str, count: int, folder: Path) -> float:
    shutil.rmtree(folder / "log_files", ignore_errors=True)
    return float(subprocess.check_output([*PROGRAM, kind, str(count)], cwd=folder))


def filtered_call_rows(folder: Path) -> list[list[str]]:
    loggers = {
        "structlog": structlog.wrap_logger(
            None, wrapper_class=structlog.make_filtering_bound_logger(logging.INFO)
        ).bind(),
        "tracer": tracer.get_logger(),
    }
    timers = {
        name: timeit.Timer("log.debug('step', step=1, loss=0.5)", globals={"log": log}) for name, log in loggers.items()
    }
    with tracer.record(db=folder / "filtered.db", log_level_limit="info"):
        rounds = [{name: timer.timeit(200_000) / 200_000 for name, timer in timers.items()} for _ in range(25)]
    best = {name: min(each[name] for each in rounds) for name in timers}
    return [[name, f"{cost * 1e9:.0f} ns", f"{cost / best['structlog']:.2f}"] for name, cost in best.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--events", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rounds = [{kind: seconds(kind, options.events, folder) for kind in CONTENDERS} for _ in range(options.rounds)]
        times = {kind: statistics.median(each[kind] for each in rounds) for kind in CONTENDERS}
        rows = ([CONTENDERS[kind], f"{time:.2f} s", f"{time / times['stamped']:.2f}"] for kind, time in times.items())
        measure.print_table([f"{options.events:,} events", "wall", "ratio"], rows)
        measure.print_table(["a call that is filtered out", "time", "ratio"], filtered_call_rows(folder))
        counts = [options.events, 10 * options.events]
        rows = (
            [f"{count:,}", f"{measure.peak_memory([*PROGRAM, 'tracer', count], folder):.0f} MiB"] for count in counts
        )
        measure.print_table(["events", "peak memory"], rows)


if __name__ == "__main__":
    main()
