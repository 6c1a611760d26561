"""What it costs to leave tracer on, as ratios to plain TVM and beside TVM's own ways to watch a program.

python overhead.py [calls] [model] [compile] [start] [reading] [--rounds N]
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import measure

HERE = Path(__file__).absolute().parent
TRACER, LOOP = [sys.executable, "-m", "tracer"], HERE / "overhead_programs.py"
WATCHERS = ["tracer", "TVM's instrument", "TVM's profiler"]


def ratios(rounds: int, plain: Callable[[], float], others: list[Callable[[], float]]) -> tuple[float, list[str]]:
    """Each is set against the plain run of its round, since the machine's speed drifts. The peers get one round."""
    results = [[plain(), *(each() for each in (others[:1] if done else others))] for done in range(rounds)]
    columns = ([row[at] / row[0] for row in results if at < len(row)] for at in range(1, len(others) + 1))
    return statistics.median(row[0] for row in results), [f"{statistics.median(each):.2f}" for each in columns]


def loop_row(title: str, arguments: list[object], folder: Path, rounds: int) -> list[str]:
    printed = set()

    def seconds(*command: object) -> float:
        shutil.rmtree(folder / "log_files", ignore_errors=True)
        *results, last = measure.output(command, folder).splitlines()
        printed.add(tuple(results))
        return float(last)

    others = [
        lambda: seconds(*TRACER, "run", LOOP, *arguments),
        *(
            lambda each=each: seconds(sys.executable, LOOP, *arguments, each)
            for each in ("--watch=instrument", "--watch=profiler")
        ),
    ]
    plain, found = ratios(rounds, lambda: seconds(sys.executable, LOOP, *arguments), others)
    if len(printed) > 1:
        raise SystemExit(f"{title}: the runs gave different results: {printed}")
    return [title, f"{plain / arguments[1] * 1e6:,.0f} µs", *found]


def calls(folder: Path, rounds: int) -> None:
    loops = {"20,000 small calls": ["layers", 20_000, 64], "300 calls with 32 MB of weights": ["layers", 300, 1024]}
    measure.print_table(["", "a plain call", *WATCHERS], (loop_row(*each, folder, rounds) for each in loops.items()))


def model(folder: Path, rounds: int) -> None:
    row = loop_row("64 decode steps of distilgpt2", ["distilgpt2", 64], folder, rounds)
    measure.print_table(["", "a plain call", *WATCHERS], [row])


def compile_rows(name: str, program: list[object], folder: Path, rounds: int) -> Iterator[list[str]]:
    """Each recording goes into a database that exists, and holds nothing of this model."""

    def recorded() -> measure.Cost:
        shutil.rmtree(folder / "log_files", ignore_errors=True)
        measure.run([*TRACER, "run", "empty.py"], folder)
        return measure.run([*TRACER, "run", *program], folder)

    pairs = [(measure.run([sys.executable, *program], folder), recorded()) for _ in range(rounds)]
    peers = [measure.run([sys.executable, *program, each], folder) for each in ("--dump=dump", "--time")]
    for at, what in enumerate(["wall", "CPU"]):
        plain = statistics.median(base[at] for base, _ in pairs)
        ours = statistics.median(traced[at] / base[at] for base, traced in pairs)
        yield [f"{name}, {what}", f"{plain:.2f} s", f"{ours:.2f}", *(f"{each[at] / plain:.2f}" for each in peers)]


def compiles(folder: Path, rounds: int) -> None:
    from models import programs

    rows = (row for name, program in programs().items() for row in compile_rows(name, program, folder, rounds))
    measure.print_table(["", "plain", *WATCHERS], rows)


def start(folder: Path, rounds: int) -> None:
    commands = {"python": [sys.executable, "empty.py"], "tracer": [*TRACER, "run", "empty.py"]}
    costs = measure.medians(
        7 * rounds, {name: lambda each=each: measure.run(each, folder) for name, each in commands.items()}
    )
    plain, ours = costs["python"].wall, costs["tracer"].wall
    row = ["an empty script", f"{plain:.3f} s", f"{ours - plain:.3f} s", f"{ours / plain:.1f}"]
    measure.print_table(["", "Python", "`tracer run` adds", "ratio"], [row])


def reading(folder: Path, _: int) -> None:
    """The budget for values is spent from the start, but for the runs whose diff is of values."""

    def record(database: str, count: int, *arguments: object, budget: str = "0") -> None:
        options = [f"--db={database}", f"--max-run-tensor-bytes={budget}"]
        measure.run([*TRACER, "run", *options, LOOP, "layers", count, 16, *arguments], folder)

    def cell(database: str, *command: object) -> tuple[float, float]:
        return min(measure.wall_and_memory([*TRACER, *command, f"--db={database}"], folder, (0, 1)) for _ in range(2))

    def row(title: str, small: tuple[float, float], large: tuple[float, float]) -> list[str]:
        return [
            title,
            *(f"{wall:.2f} s, {memory:.0f} MiB" for wall, memory in (small, large)),
            f"{large[0] / small[0]:.1f}",
        ]

    for count in (10_000, 100_000):
        for change in (0, count, 1):
            record(f"diff-{count}.db", count, f"--change={change}", budget="1GiB")
    diffs = {"the last call differs": 2, "all calls differ": 3}
    rows = (
        row(f"`tracer diff`, {title}", *(cell(f"diff-{n}.db", "diff", 1, run) for n in (10_000, 100_000)))
        for title, run in diffs.items()
    )
    measure.print_table(["", "10,000 calls", "100,000 calls", "ratio of times"], rows)

    counts, options = (1000, 1_000_000), [*TRACER, "run", "--max-run-tensor-bytes=0"]
    costs = [measure.wall_and_memory([*options, f"--db={n}.db", LOOP, "layers", n, 16], folder) for n in counts]
    commands = ["show", "stats", "report -o run.txt", "report -o run.html"]
    rows = [row(f"`tracer {each}`", *(cell(f"{n}.db", *each.split()) for n in counts)) for each in commands]
    measure.print_table(["", "1,000 calls", "1,000,000 calls", "ratio of times"], [row("`tracer run`", *costs), *rows])
    small, large = (os.path.getsize(folder / f"{n}.db") for n in counts)
    print(
        f"A call with its four kernels and four tensors takes {(large - small) / (counts[1] - counts[0]):.0f} bytes.\n"
    )


def main() -> None:
    parts = {"calls": calls, "model": model, "compile": compiles, "start": start, "reading": reading}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)}")
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "empty.py").touch()
            measure.run([*TRACER, "run", "empty.py"], Path(scratch))  # Python compiles tracer's modules once.
            parts[name](Path(scratch), options.rounds)


if __name__ == "__main__":
    main()
