"""Measuring whole commands, with every process that they start."""

import os
import resource
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

MiB = 2**20


class Cost(NamedTuple):
    wall: float
    cpu: float


def run(command: Sequence[object], folder: Path, ok: Sequence[int] = (0,)) -> Cost:
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    output(command, folder, ok)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return Cost(wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def output(command: Sequence[object], folder: Path, ok: Sequence[int] = (0,)) -> str:
    done = subprocess.run(list(map(str, command)), cwd=folder, env=environment(), capture_output=True, text=True)
    if done.returncode not in ok:
        raise SystemExit(f"{command} ended with {done.returncode}:\n{done.stderr}")
    return done.stdout


def wall_and_memory(command: Sequence[object], folder: Path, ok: Sequence[int] = (0,)) -> tuple[float, float]:
    """Seconds, and the peak resident size of the largest process in MiB. The output is thrown away as it comes."""
    started, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen(list(map(str, command)), cwd=folder, env=environment(), stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if (code := os.waitstatus_to_exitcode(status)) not in ok:
        raise SystemExit(f"{command} ended with {code}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def peak_memory(command: Sequence[object], folder: Path) -> float:
    """The greatest sum, in MiB, of the proportional set sizes of all its processes.

    Sampling takes time from the command, so this is a run of its own.
    """
    marker = {"BENCHMARK_PROCESS": str(time.monotonic_ns())}
    process = subprocess.Popen(
        list(map(str, command)),
        cwd=folder,
        env=environment() | marker,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    peak = 0
    ours: dict[int, psutil.Process | None] = {}
    while process.poll() is None:
        total = 0
        for pid in psutil.pids():
            try:
                # By environment, since the relay of tracer.record() is nobody's child.
                if pid >= process.pid and not ours.get(pid):
                    candidate = psutil.Process(pid)
                    ours[pid] = candidate if marker.items() <= candidate.environ().items() else None
                if member := ours.get(pid):
                    total += member.memory_full_info().pss
            except psutil.Error:
                continue
        peak = max(peak, total)
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{command} ended with {process.returncode}")
    return peak / MiB


def medians(rounds: int, contenders: dict[str, Callable[[], Cost]]) -> dict[str, Cost]:
    """The contenders take turns, so that a slow minute of the machine's falls on all alike."""
    results = [{name: contender() for name, contender in contenders.items()} for _ in range(rounds)]
    return {
        name: Cost(*map(statistics.median, zip(*(each[name] for each in results), strict=True))) for name in contenders
    }


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def environment() -> dict[str, str]:
    """Python's defaults, as users have them, and no settings of tracer's."""
    skipped = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "TRACER")
    return {name: value for name, value in os.environ.items() if not name.startswith(skipped)}
