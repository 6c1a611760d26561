"""The memory and the disk space that recording a compile takes, beside plain TVM and its DumpIR instrument."""

import argparse
import contextlib
import sqlite3
import sys
import tempfile
from pathlib import Path

import measure
from models import programs

TRACER = [sys.executable, "-m", "tracer"]


def blob_count(database: Path) -> int:
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return int(connection.execute("SELECT count(*) FROM blobs").fetchone()[0])


def model_row(name: str, program: list[object], folder: Path) -> list[str]:
    plain, recorded, dumped = (
        [sys.executable, *program],
        [*TRACER, "run", *program],
        [sys.executable, *program, "--dump=dump"],
    )
    database = folder / "log_files/debug.db"
    measure.run(recorded, folder)
    measure.run(dumped, folder)
    size, blobs = database.stat().st_size, blob_count(database)
    measure.run(recorded, folder)
    growth, new_blobs = database.stat().st_size - size, blob_count(database) - blobs
    memory = measure.peak_memory(plain, folder)
    recorded_memory = measure.peak_memory([*TRACER, "run", "--db=memory.db", *program], folder)
    dump_bytes = measure.folder_bytes(folder / "dump")
    return [
        name,
        f"{memory:.0f} MiB",
        f"{recorded_memory / memory:.2f}",
        f"{dump_bytes / 1e6:.1f} MB",
        f"{size / 1e6:.2f} MB (1/{dump_bytes / size:.0f})",
        f"{growth / 1e3:.0f} kB, {new_blobs} new texts",
    ]


def diff_rows(folder: Path, rounds: int) -> list[list[str]]:
    """The folder holds two runs of ResNet-50. A third is made to differ from them early."""
    measure.run([*TRACER, "run", *programs()["ResNet-50"], "--fuse"], folder)
    costs = measure.medians(
        rounds,
        {
            "`import tvm`": lambda: measure.run([sys.executable, "-c", "import tvm"], folder),
            "`tracer runs`": lambda: measure.run([*TRACER, "runs"], folder),
            "`tracer diff`, equal runs": lambda: measure.run([*TRACER, "diff", 1, 2], folder),
            "`tracer diff`, fused against unfused": lambda: measure.run([*TRACER, "diff", 2, 3], folder, ok=[1]),
        },
    )
    return [
        [name, f"{cost.wall:.2f} s", f"{cost.wall / costs['`import tvm`'].wall:.2f}"] for name, cost in costs.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--call", action="store_true", help="also call each model once")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(tempfile.mkdtemp(dir=scratch)) for name in programs()}
        header = ["model", "plain", "memory", "DumpIR files", "database", "repeat run"]
        rows = (
            model_row(name, program + ["--call"] * options.call, folders[name]) for name, program in programs().items()
        )
        measure.print_table(header, rows)
        measure.print_table(["ResNet-50", "wall", "ratio"], diff_rows(folders["ResNet-50"], options.rounds))


if __name__ == "__main__":
    main()
