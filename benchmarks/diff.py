"""The time of a diff, start-up aside, beside `git diff` and beside the recording.

`python diff.py [ir] [logs] [stores]` runs the named parts, or all.
"""

import contextlib
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import tvm
from measure import Cost, medians, print_table, run
from tvm import te

import tracer

ROUNDS = 3
COMPILE = Path(__file__).resolve().parent / "compile_model.py"
RESNET = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"


def timed(work) -> Cost:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return Cost(time.perf_counter() - wall, time.process_time() - cpu)


def diff_cost(a: str, b: str, same: bool | None) -> Cost:
    def work():
        with tracer.open() as database:
            result = tracer.diff(database.run(a), database.run(b))
        if result.same is not same:
            raise SystemExit(f"the diff of {a} and {b} gave {result.same}, and not {same}")

    return timed(work)


def git_cost(a: str, b: str) -> Cost:
    """It finds no difference in a weight, since DumpIR leaves those out."""
    return run(["git", "diff", "--no-index", "--output=/dev/null", a, b], Path.cwd(), ok=[0, 1])


def beside_git(title: str, a: str, b: str) -> tuple[list[str], Cost]:
    ours, git = medians(ROUNDS, {"ours": lambda: diff_cost(a, b, False), "git": lambda: git_cost(a, b)}).values()
    ratios = [f"{ours.wall / git.wall:.2f}", f"{ours.cpu / git.cpu:.2f}"]
    return [title, f"{ours.wall:.2f} s", f"{git.wall:.2f} s", *ratios], ours


def ir() -> None:
    models = {name: onnx.load(RESNET) for name in ("base", "weight", "operator")}
    first = next(node for node in models["weight"].graph.node if node.op_type == "ConstantOfShape")
    first.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32([0.5])))
    next(node for node in models["operator"].graph.node if node.op_type == "Relu").op_type = "Sigmoid"
    for name, model in models.items():
        onnx.save(model, "model.onnx")
        run([sys.executable, "-m", "tracer", "run", "--label", name, COMPILE, "model.onnx", "--dump", name], Path.cwd())
    rows = [beside_git(f"the first {name}", "base", name)[0] for name in ("weight", "operator")]
    print_table(["ResNet-50, changed in", "tracer", "git diff on DumpIR", "ratio", "ratio of CPU time"], rows)


def record_steps(label: str, count: int, share: float) -> None:
    """Entries in scopes of a thousand, and the same as text. A share of them is changed, removed or added."""
    log, chance = tracer.get_logger(), random.Random(0)
    with tracer.record(label), open(label, "w") as text:
        for epoch in range(count // 1000):
            text.write(f"epoch number={epoch}\n")
            with tracer.scope("epoch", number=epoch):
                for step in range(1000 * epoch, 1000 * epoch + 999):
                    losses = [step / 2]
                    if chance.random() < share:
                        losses = [[-step - 1.0], [], [step / 2, -1.0]][step % 3 if share < 1 else 0]
                    for loss in losses:
                        log.info("step", step=step, loss=loss)
                        text.write(f"  step step={step} loss={loss}\n")


def logs() -> None:
    rows, costs = [], {}
    for count in (100_000, 1_000_000):
        record_steps(f"base{count}", count, 0)
        for title, share in [("1% changed", 0.01), ("all changed", 1)]:
            record_steps(label := f"changed{count}-{share}", count, share)
            row, costs[count, title] = beside_git(f"{count:,}, {title}", f"base{count}", label)
            rows.append([*row, growth(costs.get((count // 10, title)), costs[count, title])])
    print_table(["entries", "tracer", "git diff", "ratio", "ratio of CPU time", "CPU time over a tenth the size"], rows)


def record_matmul(label: str, rows: int, *, reordered: bool = False) -> Cost:
    """Gives the time from the call until its stores are in the database."""
    size = 200
    a, b, k = te.placeholder((rows, size), name="A"), te.placeholder((size, size), name="B"), te.reduce_axis((0, size))
    c = te.compute((rows, size), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="C")
    schedule = tvm.s_tir.Schedule(te.create_prim_func([a, b, c]))
    if reordered:
        i, j, k = schedule.get_loops(schedule.get_sblock("C"))
        schedule.reorder(i, k, j)
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, "float32") for shape in [(rows, size), (size, size), (rows, size)]]
    with contextlib.ExitStack() as recording:
        recording.enter_context(tracer.record(label, log_level=2, debug_log_from_routines=True))
        kernel = tvm.compile(schedule.mod, target="llvm")
        return timed(lambda: (kernel(*map(tvm.runtime.tensor, arrays)), recording.close()))


def stores() -> None:
    rows, costs = [], {}
    for count in (20, 200):
        record_matmul(base := f"base{count}", count)
        for title, reordered in [("the same schedule", False), ("loops reordered", True)]:
            recording = record_matmul(label := f"other{count}{reordered}", count, reordered=reordered)
            contender = {"diff": lambda a=base, b=label, same=not reordered: diff_cost(a, b, same)}
            cost = costs[count, title] = medians(ROUNDS, contender)["diff"]
            times = [f"{cost.wall:.2f} s", f"{recording.wall:.2f} s", f"{cost.wall / recording.wall:.2f}"]
            rows.append([f"{count * 200 * 201:,}, {title}", *times, growth(costs.get((count // 10, title)), cost)])
    print_table(["stores a side", "diff", "recording one side", "ratio", "CPU time over a tenth the size"], rows)


def growth(small: Cost | None, large: Cost) -> str:
    return f"{large.cpu / small.cpu:.1f}" if small else ""


PARTS = {part.__name__: part for part in (ir, logs, stores)}

if __name__ == "__main__":
    if strangers := set(sys.argv[1:]) - PARTS.keys():
        raise SystemExit(f"no part {strangers.pop()}. Choose from: {', '.join(PARTS)}.")
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            PARTS[name]()
