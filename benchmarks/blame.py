"""How often `tracer blame` is right, and what it costs. Every verdict comes from the command itself.

python benchmarks/blame.py faults      # planted faults in float32, float16 and int32 models, and some in MiniLM
python benchmarks/blame.py correct     # programs whose results match NumPy's
python benchmarks/blame.py decoder     # planted faults in a language model that one script builds and another runs
python benchmarks/blame.py speed

Each --seed gives other programs. The exit status is 1 if blame has accused someone wrongly.
Only the programs that use PyTorch can import it, since TVM would take twice as long to load.
"""

import argparse
import collections
import functools
import itertools
import json
import math
import os
import random
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from blame_correct import uses_torch
from blame_programs.with_numpy import MATCHES, tolerance_for
from blame_subject import FAULTS, TYPES
from huggingface_hub import hf_hub_download
from measure import environment, medians, print_table, run

SUBJECT, CORRECT = (Path(__file__).absolute().with_name(f"blame_{name}.py") for name in ("subject", "correct"))
DECODER = SUBJECT.with_name("decoder.py")
BLAME = [sys.executable, "-m", "tracer", "blame", "--timeout", "600"]
_OWN_PATH, _WITHOUT_TORCH = os.environ.get("PYTHONPATH", ""), SUBJECT.parent / "blame_programs" / "without_torch"
_DELIVERED = "reproducer", "workaround"
_MOST_SEEDS = 30  # For one program.
# A fault counts if it leaves the result this far from NumPy's, and 4 times as far as it is without the fault.
_LEAST_ERRORS = {"float32": 1e-4, "float16": 1e-2, "int32": 0}


class Attempt(NamedTuple):
    """One program. `result` says how the verdict compares with the truth, and `groups` are its rows in the table."""

    result: str
    groups: list[str]
    command: list[object]
    verdict: dict
    truth: str

    def __str__(self) -> str:
        words = [os.path.relpath(each) if isinstance(each, Path) else str(each) for each in self.command]
        lines = [f"{self.result}: {self.truth}", f"tracer blame {shlex.join(words)}", self.verdict["summary"]]
        lines += filter(None, [self.verdict.get("error")])
        lines += [f"not judged: {each}" for each in self.verdict.get("not_evaluated", [])]
        return "\n    ".join(lines)


def execute(command: list[object], folder: str, needs_torch: bool = False) -> subprocess.CompletedProcess[str]:
    variables = environment() | ({"PYTHONPATH": _OWN_PATH} if needs_torch else {})
    options = {"cwd": folder, "env": variables, "stdin": subprocess.DEVNULL, "errors": "replace"}
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def blame(command: list[object], folder: str, needs_torch: bool = False) -> tuple[dict, str]:
    """The verdict, and the program's output."""
    done = execute([*BLAME, "--json", *command], folder, needs_torch)
    return json.loads(done.stdout) if done.stdout else {
        "outcome": "trouble",
        "summary": done.stderr[-200:],
    }, done.stderr


def attempts(
    options: argparse.Namespace, tries: Iterable[Callable[[int], Attempt]], uncounted: list[str]
) -> Iterator[Attempt]:
    """Each of the `tries` gets seeds until its result counts. They do not depend on the number of jobs."""

    def until_counted(number: int, attempt: Callable[[int], Attempt]) -> list[Attempt]:
        made = []
        for seed in random.Random(f"{options.seed} {number}").sample(range(10**7), _MOST_SEEDS):
            made.append(attempt(seed))
            if made[-1].result not in uncounted:
                break
        return made

    with ThreadPoolExecutor(options.jobs) as pool:
        for number, made in enumerate(pool.map(until_counted, itertools.count(), tries), 1):
            print(f"{number}: {made[-1].result}", file=sys.stderr)
            yield from made


def truth_in(path: Path) -> dict:
    """A program that dies has no error to write down, and may have no place either."""
    unknown = {"function": None, "after": None, "error": math.inf}
    return unknown | json.loads(path.read_text()) if path.exists() else unknown


def effect_of(command: list[object], error: float, dtype: str, folder: str) -> str:
    """Of the fault. Some, such as a wrong maximum in a softmax, change only the rounding."""
    if error <= _LEAST_ERRORS[dtype]:
        return "harmless"
    execute([sys.executable, *command, "--dormant", "--save", clean := Path(folder, "clean.json")], folder)
    if (clean_error := truth_in(clean)["error"]) > tolerance_for(dtype):
        return "left out"
    return "harmful" if error > 4 * clean_error else "harmless"


def try_fault(seed: int, kind: str, dtype: str, minilm: str | None = None) -> Attempt:
    command = [SUBJECT, seed, "--fault", kind, *(["--minilm", minilm] if minilm else ["--dtype", dtype])]
    with tempfile.TemporaryDirectory() as folder:
        verdict, _ = blame([*command, "--save", faulty := Path(folder, "faulty.json")], folder)
        truth = truth_in(faulty)
        result = effect_of(command, truth["error"], dtype, folder)
    return graded(result, ["MiniLM"] if minilm else [dtype, kind], command, verdict, truth, kind)


def graded(result: str, groups: list[str], command: list[object], verdict: dict, truth: dict, kind: str) -> Attempt:
    """`result` is the fault's effect."""
    is_accusing = verdict["outcome"] == "culprit"
    if result == "harmless" and is_accusing and verdict["pass"] != "Planted":
        result = "wrong"
    elif result == "harmful" and is_accusing:
        result = "exact" if (verdict["pass"], verdict["function"]) == ("Planted", truth["function"]) else "wrong"
    elif result == "harmful":
        result = "wrong" if verdict["outcome"] == "nothing_wrong" else "could not tell"
    text = f"{kind} in {truth['function']} after {truth['after']}, off by {truth['error']:.2g}"
    return Attempt(result, groups, command, verdict, text)


def faults(options: argparse.Namespace) -> bool:
    def trying(*choices: str) -> Callable[[int], Attempt]:
        return lambda seed: try_fault(seed, *choices)

    # There are 5 kinds and 3 types, so each 15 in a row have every pair.
    tries = [trying(FAULTS[at % len(FAULTS)], TYPES[at % len(TYPES)]) for at in range(options.faults)]
    tries += [trying(FAULTS[at % len(FAULTS)], "float32", options.minilm) for at in range(options.in_minilm)]
    tallies = {name: collections.Counter() for name in [*TYPES, *FAULTS, "MiniLM", "all"]}
    for attempt in attempts(options, tries, ["harmless", "left out"]):
        delivered = [key for key in _DELIVERED if attempt.result == "exact" and attempt.verdict[key]]
        for group in [*attempt.groups, "all"]:
            tallies[group].update([attempt.result, *delivered])
        if attempt.result != "harmless" and "reproducer" not in delivered:
            print(f"{'no reproducer, but ' * (attempt.result == 'exact')}{attempt}\n", flush=True)
    counted, others = ["exact", "could not tell", "wrong"], [*_DELIVERED, "harmless", "left out"]
    header = ["", "faults", *counted, "with a reproducer", "with a workaround", "harmless seeds", "seeds left out"]
    print_table(header, _rows(tallies, counted, others))
    return not tallies["all"]["wrong"]


def try_decoder(seed: int, kind: str | None) -> Attempt:
    command = [DECODER, "build", seed, *(["--fault", kind] if kind else [])]
    with tempfile.TemporaryDirectory() as folder:
        is_built = not execute([sys.executable, "-m", "tracer", "run", *command], folder).returncode
        verdict, _ = blame([DECODER, "decode"], folder) if is_built else ({"outcome": "", "summary": "not built"}, "")
        truth = truth_in(Path(folder, "truth.json"))
    effect = "left out" if not is_built else "harmful" if truth["error"] > _LEAST_ERRORS["float32"] else "harmless"
    return graded(effect, [str(kind)], command, verdict, truth, str(kind))


def decoder(options: argparse.Namespace) -> bool:
    control = try_decoder(options.seed, None)
    print(f"With no fault, the logits are {control.truth.partition(', ')[2]}: {control.verdict['summary']}.\n")
    kinds = [each for each in FAULTS if each != "storage"]  # Its sizes are symbolic.
    tries = [functools.partial(try_decoder, kind=kinds[at % len(kinds)]) for at in range(options.in_decoder)]
    tallies = {name: collections.Counter() for name in [*kinds, "all"]}
    for attempt in attempts(options, tries, ["harmless", "left out"]):
        has_module = attempt.result == "exact" and any(each["module"] for each in attempt.verdict["nodes"])
        for group in [*attempt.groups, "all"]:
            tallies[group].update([attempt.result, *["module"] * has_module])
        if attempt.result in ("wrong", "could not tell"):
            print(f"{attempt}\n", flush=True)
    counted = ["exact", "could not tell", "wrong"]
    header = ["", "faults", *counted, "with the model's module", "harmless seeds", "seeds left out"]
    print_table(header, _rows(tallies, counted, ["module", "harmless", "left out"]))
    return control.verdict["outcome"] != "culprit" and not tallies["all"]["wrong"]


def try_correct(seed: int) -> Attempt:
    needs_torch = uses_torch(seed)
    with tempfile.TemporaryDirectory() as folder:
        verdict, output = blame([CORRECT, seed], folder, needs_torch)
        result = {"nothing_wrong": "nothing is wrong", "culprit": "accused"}.get(verdict["outcome"], "could not tell")
        # TVM has faults of its own, and a program that fails its check without tracer is not a correct one.
        if MATCHES not in output:
            is_correct = MATCHES in (output := execute([sys.executable, CORRECT, seed], folder, needs_torch).stdout)
            result = "failed under tracer" if is_correct else "left out"
    choices = [line.removeprefix("choice: ") for line in output.splitlines() if line.startswith("choice: ")]
    return Attempt(result, choices[:2], [CORRECT, seed], verdict, ", ".join(choices))


def correct(options: argparse.Namespace) -> bool:
    tallies: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for attempt in attempts(options, [try_correct] * options.programs, ["left out"]):
        for group in [*attempt.groups, "all"]:
            tallies[group][attempt.result] += 1
        if attempt.result != "nothing is wrong":
            print(f"{attempt}\n", flush=True)
    names = sorted(tallies, key=lambda name: (name == "all", name[-1].isdigit(), name))
    counted = ["nothing is wrong", "could not tell", "accused", "failed under tracer"]
    rows = _rows({name: tallies[name] for name in names}, counted, ["left out"])
    print_table(["", "correct programs", *counted, "seeds left out"], rows)
    return not (tallies["all"]["accused"] or tallies["all"]["failed under tracer"])


def _rows(tallies: dict[str, collections.Counter[str]], counted: list[str], others: list[str]) -> list[list[str]]:
    return [
        [name, str(sum(tally[key] for key in counted)), *(str(tally[key]) for key in counted + others)]
        for name, tally in tallies.items()
        if tally
    ]


def harmful(fault: str, model: list[str], first_seed: int) -> list[object]:
    """The arguments of the first such fault that changes the output."""
    for seed in range(first_seed, first_seed + 10):
        arguments = [seed, "--fault", fault, *model]
        with tempfile.TemporaryDirectory() as folder:
            faulty = Path(folder, "faulty.json")
            has_run = not execute([sys.executable, SUBJECT, *arguments, "--save", faulty], folder).returncode
            if has_run and effect_of([SUBJECT, *arguments], truth_in(faulty)["error"], "float32", folder) == "harmful":
                return arguments
    raise SystemExit(f"no planted {fault} changes the output")


def speed(options: argparse.Namespace) -> bool:
    minilm = ["--minilm", options.minilm]
    programs = {
        "a small model, correct": [0],
        "a small model, a changed constant": harmful("constant", [], 0),
        "a small model, a dropped store": harmful("store", [], 3),
        "MiniLM, correct": [0, *minilm],
        "MiniLM, swapped operands": harmful("operands", minilm, 1),
    }

    def row(name: str, arguments: list[object]) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            contenders = {
                "plain": lambda: run([sys.executable, SUBJECT, *arguments], Path(folder)),
                "blame": lambda: run([*BLAME, SUBJECT, *arguments], Path(folder), [int("--fault" in arguments)]),
            }
            plain, blamed = (each.wall for each in medians(options.rounds, contenders).values())
        return [name, f"{plain:.1f} s", f"{blamed:.1f} s", f"{blamed / plain:.1f}"]

    print_table(["program", "plain", "`tracer blame`", "ratio"], itertools.starmap(row, programs.items()))
    return True


def main() -> None:
    parts = {"faults": faults, "correct": correct, "decoder": decoder, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts, nargs="?", help="by default, all")
    parser.add_argument("--faults", type=int, default=60, help="how many faults that change the output to plant")
    parser.add_argument("--programs", type=int, default=300, help="how many correct programs to try")
    parser.add_argument("--in-minilm", type=int, default=3, help="how many more faults to plant in MiniLM")
    parser.add_argument("--in-decoder", type=int, default=20, help="how many faults to plant in the decoder")
    parser.add_argument("--seed", type=int, default=0, help="it decides all the programs")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many programs to try at once")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--minilm", metavar="MODEL.onnx", help="by default, it is downloaded")
    options = parser.parse_args()
    if options.part in (None, "speed") or (options.part == "faults" and options.in_minilm):
        options.minilm = os.path.abspath(
            options.minilm or hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        )
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_WITHOUT_TORCH), _OWN_PATH]))
    is_fair = [parts[name](options) for name in ([options.part] if options.part else parts)]
    sys.exit(not all(is_fair))


if __name__ == "__main__":
    main()
