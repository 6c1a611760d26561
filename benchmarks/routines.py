"""What routine logs cost, beside the same kernel printing the same facts with printf to a file."""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import measure
from models import programs

import tracer

PROGRAM = [sys.executable, str(Path(__file__).parent / "matmul_stores.py")]
ROWS, STORES = 200, 200**3


def seconds_to_log(kind: str, folder: Path) -> float:
    shutil.rmtree(folder / "log_files", ignore_errors=True)
    with (folder / f"{kind}.txt").open("w") as output:
        done = subprocess.run(
            [*PROGRAM, kind, str(ROWS)],
            cwd=folder,
            env=measure.environment(),
            stdout=output,
            stderr=subprocess.PIPE,
            check=True,
        )
    return float(done.stderr)


def best_seconds(lookup: Callable[[], int]) -> float:
    times = []
    for _ in range(5):
        started = time.perf_counter()
        assert lookup() == 200, "the element has 200 stores"
        times.append(time.perf_counter() - started)
    return min(times)


def matmul_tables(folder: Path, rounds: int) -> None:
    results = [{kind: seconds_to_log(kind, folder) for kind in ("printf", "tracer")} for _ in range(rounds)]
    logging = {kind: statistics.median(each[kind] for each in results) for kind in results[0]}
    files = {"printf": folder / "printf.txt", "tracer": folder / "log_files/debug.db"}
    grep = ["grep", "^C\\[150, 70\\]", str(files["printf"])]
    lookups = {
        "printf": best_seconds(lambda: subprocess.check_output(grep, env={"LC_ALL": "C"}).count(b"\n")),
        "tracer": best_seconds(
            lambda: sum(1 for _ in tracer.open(files["tracer"]).run().stores(buffer="C", index=(150, 70)))
        ),
    }
    rows = (
        [
            kind,
            f"{logging[kind]:.2f} s ({logging[kind] / logging['printf']:.3f})",
            f"{files[kind].stat().st_size / STORES:.1f}",
            f"{lookups[kind] * 1e3:.0f} ms ({lookups[kind] / lookups['printf']:.3f})",
        ]
        for kind in files
    )
    measure.print_table([f"{STORES:,} stores", "until stored", "bytes a store", "one element's history"], rows)
    rows = (
        [f"{factor * STORES:,}", f"{measure.peak_memory([*PROGRAM, 'tracer', factor * ROWS], folder):.0f} MiB"]
        for factor in (1, 10)
    )
    measure.print_table(["stores", "peak memory"], rows)


def model_table(folder: Path, rounds: int) -> None:
    program = [*programs()["MiniLM"], "--call"]
    flags = ["--log-level=2", "--debug-log-from-routines", "--routine-log-when=nonfinite"]

    def logged() -> measure.Cost:
        shutil.rmtree(folder / "log_files", ignore_errors=True)
        return measure.run([sys.executable, "-m", "tracer", "run", *flags, *program], folder)

    costs = measure.medians(
        rounds, {"unrecorded": lambda: measure.run([sys.executable, *program], folder), "`nonfinite`": logged}
    )
    notes = [entry.text for entry in tracer.open(folder / "log_files/debug.db").run().entries() if entry.kind == "note"]
    assert not notes, notes
    rows = ([name, f"{cost.wall:.2f} s", f"{cost.wall / costs['unrecorded'].wall:.2f}"] for name, cost in costs.items())
    measure.print_table(["MiniLM, compiled and called", "wall", "ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        matmul_tables(Path(scratch), options.rounds)
        model_table(Path(scratch), options.rounds)


if __name__ == "__main__":
    main()
