"""Blame on models from PyTorch with their real weights: its verdicts, and its cost against a plain run.

    python benchmarks/real_models.py [right | cumsum | fault]... [--model NAME]...

right    Nothing is wrong, and nothing is left unjudged. Time and memory are measured.
cumsum   Without a mask, distilgpt2 does not compile. The importer is named, at the cumsum.
fault    A pass spoils one layer's kernel. The pass and that layer's module are named.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from measure import environment, peak_memory, print_table, run

PROGRAM = Path(__file__).with_name("real_model_program.py")
BLAME = [sys.executable, "-m", "tracer", "blame", "--timeout", "900"]
SPOILT = {"distilgpt2": "model.transformer.h.3.mlp.c_fc", "MiniLM": "model.encoder.layer.3.intermediate.dense"}


def verdict_on(folder: Path, *arguments: str) -> Any:
    command = [*BLAME, "--json", str(PROGRAM), *arguments]
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)
    if not done.stdout:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def costs(folder: Path, model: str) -> list[str]:
    """Blame's exit status must be 0, which says that every step was judged."""
    plain, blamed = [sys.executable, PROGRAM, model], [*BLAME, PROGRAM, model]
    memory = [peak_memory(each, folder) for each in (plain, blamed)]  # First, since it may download the weights.
    walls, cpus = zip(run(plain, folder), run(blamed, folder), strict=True)
    pairs = (walls, "s"), (cpus, "s"), (memory, "MiB")
    return [model, *(f"{b:,.0f} / {a:,.0f} {unit} = {b / a:.1f}" for (a, b), unit in pairs)]


def is_named(title: str, verdict: Any, culprit: str, module: str) -> bool:
    modules = sorted({node["module"] or "" for node in verdict["nodes"]})
    is_right = verdict["culprit"] == culprit and module in modules
    print(f"{title}: {verdict['summary']}; in {', '.join(modules) or 'no module'}: {'right' if is_right else 'WRONG'}")
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--model", action="append", choices=SPOILT)
    options = parser.parse_args()
    parts, models, checks = options.parts or ["right", "cumsum", "fault"], options.model or list(SPOILT), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "right" in parts:
            header = ["judged right", "wall time, blame / plain", "processor time", "peak memory of all processes"]
            print_table(header, (costs(folder, model) for model in models))
        if "cumsum" in parts and "distilgpt2" in models:
            verdict = verdict_on(folder, "distilgpt2", "--no-mask")
            checks.append(is_named("distilgpt2 without a mask", verdict, "cumsum", "model.transformer"))
        for model in models if "fault" in parts else ():
            verdict = verdict_on(folder, model, "--fault", SPOILT[model])
            checks.append(is_named(f"{model} with a fault", verdict, "PlantedFault", SPOILT[model]))
    return int(not all(checks))


if __name__ == "__main__":
    sys.exit(main())
