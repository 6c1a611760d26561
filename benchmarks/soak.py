"""Kill tracer at seeded random moments, and count the acknowledged events lost and the databases damaged.

    python soak.py [--kills 200] [--seed 0]

An event is acknowledged once its log call, or its call of compiled code, has returned.
The exit status is 1 unless both counts are zero.
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soak_victim
from soak_victim import CALLS_AN_EVENT, EVENTS_A_TENSOR, tensor

import tracer

VICTIM = [sys.executable, soak_victim.__file__]
EVENTS_A_RUN = 1500
LONGEST_RECORDING_SECONDS = 0.7


class Soak:
    """Every kill falls on one database, which also holds a pinned run that must come through them all."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.random = folder, random.Random(seed)
        self.database, self.stock = folder / "log_files/debug.db", folder / "stock.db"
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._seconds: dict[str, float] = {}
        for label, database in [(1, self.database), (2, self.stock), (3, self.stock), (4, self.stock)]:
            _record(database, label)
        with tracer.open(self.database) as db:
            db.pin(1)

    def recording(self, whom: str, counts: Counter[str]) -> None:
        """`whom` is `program`, `tracer`, `both`, or `block` for a program inside `tracer.record()`."""
        label, acknowledged = self.random.randrange(10, 10**9), self.folder / "acknowledged"
        acknowledged.write_bytes(bytes(16))
        launcher = [sys.executable, "-m", "tracer", "run", f"--label=seed{label}", soak_victim.__file__]
        command = [*VICTIM, "block"] if whom == "block" else [*launcher, "log"]
        with self._started([*command, str(label)], {"TRACER_SNAPSHOT_EVERY_SEC": "0.1"}) as process:
            time.sleep(self.random.uniform(0, LONGEST_RECORDING_SECONDS))
            if whom == "both":
                os.killpg(process.pid, signal.SIGKILL)
            elif whom == "tracer":
                process.kill()
                time.sleep(self.random.uniform(0, 0.1))  # The program goes on logging without it.
            if whom != "both":
                os.kill(int.from_bytes(acknowledged.read_bytes()[8:]), signal.SIGKILL)
            process.communicate()
        with tracer.open(self.database) as db:
            run, deadline = db.run(f"seed{label}"), time.monotonic() + 30
            while run.status == "running" and time.monotonic() < deadline:
                time.sleep(0.01)
            counts["not shown as killed"] += run.status != "killed"
            count = int.from_bytes(acknowledged.read_bytes()[:8])
            counts["events acknowledged"] += count * (1 + CALLS_AN_EVENT)
            counts["events lost"] += _lost(run, count) + _lost_calls(run, count * CALLS_AN_EVENT)

    def job(self, name: str, counts: Counter[str]) -> None:
        """Kill one of the victim's jobs at a moment within the time that it takes. One that ends first is done anew."""
        while True:
            self._prepare(name)
            with self._started([*VICTIM, name]) as process:
                began = time.monotonic()
                if name in self._seconds:
                    time.sleep(self.random.uniform(0, self._seconds[name]))
                    process.kill()
                is_done = process.stdout.readline()
                seconds, complaint = time.monotonic() - began, process.communicate()[1]
            if complaint:
                raise SystemExit(f"{name} failed:\n{complaint.decode()}")
            if not is_done:
                break
            self._seconds[name] = seconds
        if name == "migration":
            _record(self.folder / "new.db", 6)
            _inspect(self.folder / "new.db", counts)

    def inspect(self, counts: Counter[str]) -> None:
        _inspect(self.database, counts, pinned="seed1")
        snapshots = self.folder / "log_files/snapshots"
        for path in snapshots.glob("*.db"):
            counts["snapshots opened"] += 1
            _inspect(path, counts, is_snapshot=True)
        shutil.rmtree(snapshots, ignore_errors=True)
        self._empty()

    def _empty(self) -> None:
        with tracer.open(self.database) as db:
            db.prune(keep_days=0, apply=True)

    def _prepare(self, job: str) -> None:
        for path in self.folder.glob("new.db*"):
            path.unlink()
        self._empty()
        if job == "pruning":
            with tracer.open(self.database) as db:
                db.merge(self.stock)

    def _started(self, command: list[str], variables: dict[str, str] | None = None) -> subprocess.Popen[bytes]:
        """Once it says that it is ready."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        environment = os.environ | (variables or {})
        process = subprocess.Popen(command, cwd=self.folder, env=environment, start_new_session=True, **pipes)
        if process.stdout.readline() != b"ready\n":
            raise SystemExit(f"{command} did not start:\n{process.communicate()[1].decode()}")
        return process


def _record(database: Path, label: int) -> None:
    with tracer.record(f"seed{label}", db=database):
        soak_victim.log_events(label, range(EVENTS_A_RUN))


def _inspect(path: Path, counts: Counter[str], *, pinned: str | None = None, is_snapshot: bool = False) -> None:
    """By SQLite's own check and tracer's, and then by reading back what each finished run logged."""
    try:
        with contextlib.closing(sqlite3.connect(path)) as connection:
            faults = [row for row in connection.execute("PRAGMA integrity_check") if row != ("ok",)]
        with tracer.open(path) as db:
            faults += db.check()
            runs = db.runs()
            if (pinned and runs[0].label != pinned) or (is_snapshot and len(runs) != 1):
                faults.append("a run is missing")
            for run in runs:
                if run.status == "ok":
                    counts["events lost"] += _lost(run, EVENTS_A_RUN)
    except (sqlite3.Error, tracer.TracerError, IndexError) as error:
        faults = [error]
    if faults:
        counts["databases damaged"] += 1
        print(f"{path}: {faults}", file=sys.stderr)


def _lost(run: tracer.Run, acknowledged: int) -> int:
    """An event whose tensor is missing or wrong counts as lost."""
    seed, tensors = int(run.label.removeprefix("seed")), {each.call: each for each in run.tensors()}
    found = {
        number
        for entry in run.entries()
        if entry.kind == "log"
        and (
            (number := entry.fields["number"]) % EVENTS_A_TENSOR
            or (entry.id in tensors and np.array_equal(tensors[entry.id], tensor(seed, number)))
        )
    }
    return len(set(range(acknowledged)) - found)


def _lost_calls(run: tracer.Run, acknowledged: int) -> int:
    """A call counts as lost unless it has ended, with its kernel, and has the right result."""
    ended = [entry for entry in run.entries() if entry.kind == "call" and entry.status == "ok"]
    whole = {entry.id for entry in ended} & {entry.parent for entry in ended}
    results = {int(each.values[0]) for each in run.tensors() if each.role == "output" and each.call in whole}
    return len(set(range(1, acknowledged + 1)) - results)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tracer-soak-") as folder, contextlib.chdir(folder):
        soak = Soak(Path(folder), options.seed)
        kinds: list[tuple[str, Callable[[str, Counter[str]], None], str]] = [
            ("the program, recording", soak.recording, "program"),
            ("tracer, recording", soak.recording, "tracer"),
            ("both, recording", soak.recording, "both"),
            ("a program in tracer.record()", soak.recording, "block"),
            *((job, soak.job, job) for job in soak_victim.JOBS),
        ]
        for kill in range(options.kills):
            title, act, argument = kinds[kill % len(kinds)]
            act(argument, counts := soak.counts[title])
            counts["kills"] += 1
            soak.inspect(counts)
    total = sum(soak.counts.values(), Counter())
    faults = ["events lost", "databases damaged", "not shown as killed"]
    columns = ["kills", "events acknowledged", "snapshots opened", *faults]
    print(f"| killed | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for title, counts in [*soak.counts.items(), ("in all", total)]:
        print(f"| {title} | {' | '.join(f'{counts[name]:,}' for name in columns)} |")
    return int(any(total[name] for name in faults))


if __name__ == "__main__":
    sys.exit(main())
