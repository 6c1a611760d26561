"""Each job at its usual size, and at ten times that: `python scale.py [layers] [runs] [dump]`."""

import math
import shutil
import sys
import tempfile
from pathlib import Path

import measure

TRACER = [sys.executable, "-m", "tracer"]
PROGRAMS = Path(__file__).parent / "scale_programs.py"


def reading(*commands):
    return {f"`tracer {command}`": [*TRACER, *command.split()] for command in commands}


def program(name, size, folder):
    plain, recorded = [sys.executable, PROGRAMS, name, size], [*TRACER, "run", PROGRAMS, name, size]
    measure.run([*recorded, "changed"], folder)
    after = reading("diff", "show", "stats", "report -o run.html", "export --format parquet -o runs")
    return {"unrecorded": plain, "`tracer run`": recorded} | after


def runs(_, size, folder):
    measure.run([sys.executable, PROGRAMS, "runs", size], folder)
    (folder / "empty.py").touch()
    return reading("runs", "diff", "show", "run empty.py", "check")


def dump(_, size, folder):
    """What `opt -O2` really prints for a file, repeated with other names and numbers as in a project's build log."""
    steps = "".join(f"s = s * {step + 3} + (a[i + {step}] ^ (s >> {step % 7 + 1}));" for step in range(24))
    function = "int work{0}(int *a, int n) {{ int s = 54321; for (int i = 0; i < n; i++) {{ {1} }} return s; }}\n"
    (folder / "a.c").write_text("".join(function.format(number, steps) for number in range(12)))
    measure.run(["clang", "-O2", "-Xclang", "-disable-llvm-passes", "-S", "-emit-llvm", "a.c"], folder)
    measure.run(["sh", "-c", "opt -O2 -print-after-all -disable-output a.ll 2> one.ll"], folder)
    one = (folder / "one.ll").read_text()
    with (folder / "dump.ll").open("w") as log:
        for file in range(math.ceil(size * 1e6 / len(one))):
            log.write(one.replace("work", f"file{file}_").replace("54321", str(file)))
    print(f"The dump has {(folder / 'dump.ll').stat().st_size / 1e6:,.0f} MB.\n")
    measure.run([*TRACER, "import", "dump.ll", "--db", "other.db"], folder)
    peer = {"Python, counting its lines": [sys.executable, "-c", "sum(1 for _ in open('dump.ll'))"]}
    return peer | reading("import dump.ll", "passes --changed", "search shl.nsw", "diff other.db last")


JOBS = {"layers": (program, 6), "runs": (runs, 100), "dump": (dump, 100)}

for name in sys.argv[1:] or JOBS:
    prepare, size = JOBS[name]
    if name == "dump" and not (shutil.which("clang") and shutil.which("opt")):
        raise SystemExit("the dump needs clang and opt")
    with tempfile.TemporaryDirectory() as usual, tempfile.TemporaryDirectory() as large:
        small, big = prepare(name, size, Path(usual)), prepare(name, 10 * size, Path(large))
        rows = []
        for job in small:
            ok = (0, 1) if "diff" in small[job] else (0,)
            a, a_memory = measure.wall_and_memory(small[job], Path(usual), ok)
            b, b_memory = measure.wall_and_memory(big[job], Path(large), ok)
            rows.append([job, f"{a:.2f} s, {a_memory:.0f} MiB", f"{b:.2f} s, {b_memory:.0f} MiB", f"{b / a:.1f}"])
    unit = "MB" if name == "dump" else name
    measure.print_table(["", f"{size:,} {unit}", f"{10 * size:,} {unit}", "ratio of times"], rows)
