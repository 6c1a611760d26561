"""Whether diff explains slowdowns, raises no false alarm, and whether an unedited round trip changes nothing.

`python slowdowns.py [planted] [equal] [round_trips]` runs the named parts, or all.
"""

import contextlib
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from measure import output, print_table
from models import programs
from slow_programs import CASES

import tracer

HERE = Path(__file__).resolve().parent
TRACER = [sys.executable, "-m", "tracer"]
EQUAL = ["chain_unfused", "first_layer_untuned", "attention_serial", "staged_twice", "sums_reordered"]
PAIRS_EACH = 10


def record(*arguments: object) -> tracer.Run:
    output([*TRACER, "run", *arguments], Path.cwd())
    return tracer.open().run()


def record_case(*arguments: str) -> tracer.Run:
    return record(HERE / "slow_programs.py", *arguments)


def unrecorded_seconds(*arguments: str) -> float:
    return float(output([sys.executable, HERE / "slow_programs.py", *arguments], Path.cwd()))


def planted() -> None:
    rows, named, explained = [], 0, 0
    for name, case in CASES.items():
        plain = unrecorded_seconds(name, "slow") / unrecorded_seconds(name)
        result = tracer.diff(record_case(name), record_case(name, "slow"))
        if (found := result.time) is None:
            rows.append([name, f"{plain:.1f}", "no change", "", "", ""])
            continue
        named += found.kernel in case.kernels and found.pass_name in case.passes
        explained += any(case.cause in each for each in found.causes)
        ratio, place = result.times[0].b / result.times[0].a, found.pass_name or "none: the program's own IR"
        rows.append([name, f"{plain:.1f}", f"{ratio:.1f}", found.kernel, place, "; ".join(found.causes)])
    print_table(["case", "ratio, unrecorded", "ratio, by diff", "kernel", "pass", "cause"], rows)
    print(f"of {len(CASES)}: the right kernel and pass in {named}, the planted cause in {explained}\n")


@contextlib.contextmanager
def other_core_busy() -> Iterator[None]:
    """With work that also competes for the caches and the memory."""
    work = "import numpy as np\nx = np.ones(2**23)\nwhile True: x += 1"
    with subprocess.Popen([sys.executable, "-c", work]) as process:
        try:
            yield
        finally:
            process.kill()


def equal() -> None:
    """Each busy run is set against a quiet one, which is the harder case."""
    verdicts: dict[str, Counter[bool | None]] = {
        "quiet": Counter(),
        "one of the two with the other core busy": Counter(),
    }
    for name in EQUAL:
        quiet = [record_case(name) for _ in range(PAIRS_EACH + 1)]
        with other_core_busy():
            busy = [record_case(name) for _ in range(PAIRS_EACH)]
        for counts, others in zip(verdicts.values(), [quiet[1:], busy], strict=True):
            counts.update(tracer.diff(a, b, only="time").same for a, b in zip(quiet, others, strict=False))
    rows = [[name, *(str(counts[each]) for each in (False, True, None))] for name, counts in verdicts.items()]
    print_table(["pairs of equal runs", "alarms", "the same", "could not tell"], rows)


def round_trips() -> None:
    """After each pass that changes MiniLM's IR, and for its code."""
    program = [*programs()["MiniLM"], "--call"]
    plain, outcomes = record(*program), Counter[str]()
    stages = {each.reference: ["ir", plain.id, "--after", each.reference] for each in plain.passes() if each.changed}
    for stage, command in (stages | {"code": ["code", plain.id]}).items():
        Path("edit.txt").write_text(output([*TRACER, *command], Path.cwd()))
        latest = tracer.open().run().id
        output([*TRACER, "run", "--replace", f"{stage}=edit.txt", *program], Path.cwd(), ok=[0, 2])
        again = tracer.open().run()
        outcome = "the same bits" if tracer.diff(plain, again, only="values").same else "other values"
        if again.id == latest:  # A refused run is not kept.
            outcome = "refused"
        elif again.status != "ok":
            outcome = "failed"
        elif any("TVM cannot parse" in each.text for each in again.entries()):
            outcome += ", though TVM cannot parse some functions"
        outcomes[outcome] += 1
        print(f"{stage}: {outcome}", flush=True)
    print_table(["MiniLM's round trips", "stages"], ([name, str(count)] for name, count in outcomes.items()))


if __name__ == "__main__":
    for part in [planted, equal, round_trips]:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                part()
