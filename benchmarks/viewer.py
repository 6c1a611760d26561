"""The viewer in Chromium: on a run of ten million entries beside one of ten thousand, a long diff and a long loop."""

import contextlib
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import measure
import psutil
from playwright.sync_api import sync_playwright

TRACER = [sys.executable, "-m", "tracer"]
SIZES = [10_000, int(sys.argv[1]) if sys.argv[1:] else 10_000_000]
ROUNDS = 5
# Half of the entries are at the top, and half in the last scope.
PROGRAM = """
import sys, tracer
log, half = tracer.get_logger(), int(sys.argv[1]) // 2
with tracer.record():
    for step in range(half):
        log.info("outer", step=step)
    with tracer.scope("last"):
        for step in range(half):
            log.info("inner", step=step)
"""
# With an argument, the last tenth of the calls make a NaN.
LOOP = """
import sys, numpy as np, tracer, tvm
from tvm.script import ir as I, relax as R

@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        doubled = R.add(x, x)
        root = R.sqrt(doubled)
        return root

main = tvm.relax.VirtualMachine(tvm.compile(Module, "llvm"), tvm.cpu())["main"]
good, bad = (tvm.runtime.tensor(np.full(4, value, "float32")) for value in (1, -1))
for step in range(500_000):
    main(bad if sys.argv[1:] and step >= 450_000 else good)
"""
# Milliseconds from a key, or with none from the start of navigation, to the frame that shows something.
TIMED = """async ([key, selector]) => {
    const started = key ? performance.now() : 0;
    if (key) document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    do await new Promise(requestAnimationFrame); while (!document.querySelector(selector));
    return performance.now() - started;
}"""
SCROLLED = """async () => {
    const [sheet, frames] = [document.querySelector(".diff-rows"), []];
    for (let before = await new Promise(requestAnimationFrame); frames.length < 300;) {
        sheet.scrollTop += 120;
        const now = await new Promise(requestAnimationFrame);
        frames.push(now - before);
        before = now;
    }
    return frames;
}"""


@contextlib.contextmanager
def serving(folder):
    command = [*TRACER, "view", "--headless", "--port=0"]
    with subprocess.Popen(command, cwd=folder, env=measure.environment(), stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip(), psutil.Process(server.pid)
        finally:
            server.terminate()


def tree_times(browser, address):
    with browser.new_page() as page:
        page.goto(f"{address}#/tree", wait_until="commit")
        steps = [(None, ".row"), ("G", ".row.chosen"), ("l", ".inside .row")]
        return [page.evaluate(TIMED, step) for step in steps]


def trees(browser, scratch):
    with contextlib.ExitStack() as stack:
        servers = []
        for size in SIZES:
            (folder := scratch / str(size)).mkdir()
            measure.run([sys.executable, "-c", PROGRAM, size], folder)
            servers.append(stack.enter_context(serving(folder)))
        rounds = [[tree_times(browser, address) for address, _ in servers] for _ in range(ROUNDS)]
        small, large = (
            [statistics.median(each[size][step] for each in rounds) for step in range(3)] for size in (0, 1)
        )
        names = ["first view", "jump to the end", "open a scope"]
        rows = [
            [name, f"{a:.0f} ms", f"{b:.0f} ms", f"{b / a:.2f}"] for name, a, b in zip(names, small, large, strict=True)
        ]
        a, b = (process.memory_info().rss / measure.MiB for _, process in servers)
        rows.append(["server's memory", f"{a:.0f} MiB", f"{b:.0f} MiB", f"{b / a:.2f}"])
    measure.print_table(["", *(f"{size:,} entries" for size in SIZES), "ratio"], rows)


def long_diff(browser, folder):
    def dump(name, every):
        lines = (f"  %v{n} = fadd float %v{n - 1}, {2 if n % every == 0 else 1}.0, !dbg !{n}\n" for n in range(50_000))
        return f"*** IR Dump After {name} on f ***\ndefine void @f() {{\n{''.join(lines)}}}\n"

    (folder / "dump.ll").write_text(dump("First", 10**9) + dump("Second", 5))
    measure.run([*TRACER, "import", "dump.ll"], folder)
    times, frames = [], []
    for _ in range(ROUNDS):  # With a new server each time, which has nothing cached.
        with serving(folder) as (address, _), browser.new_page() as page:
            page.goto(address)
            page.goto("about:blank")
            page.goto(f"{address}#/passes?pass=2", wait_until="commit")
            times.append(page.evaluate(TIMED, (None, ".half.added")))
            frames += page.evaluate(SCROLLED)
    row = [statistics.median(times), statistics.median(frames), statistics.quantiles(frames, n=100)[98], max(frames)]
    header = ["a diff of 50,000 lines, every fifth changed", "opens", "median frame", "99th percentile", "longest"]
    measure.print_table(header, [["scrolled for 1,500 frames", *(f"{each:.0f} ms" for each in row)]])


def long_loop(browser, folder):
    folder.mkdir()
    (folder / "loop.py").write_text(LOOP)
    for arguments in ([], ["--nan"]):
        measure.run([*TRACER, "run", "loop.py", *arguments], folder)
    views = {"tree": ".row", "values": ".cell h2", "time?with=1": ".flame", "model": ".model", "compare": ".heat"}
    times = []
    for view, selector in views.items():
        with serving(folder) as (address, _), browser.new_page() as page:  # A new server has nothing cached.
            page.goto(address)
            page.goto("about:blank")
            page.goto(f"{address}#/{view}", wait_until="commit")
            times.append(f"{page.evaluate(TIMED, (None, selector)):.0f} ms")
    header = ["", *(view.partition("?")[0] for view in views)]
    measure.print_table(header, [["two runs of 500,000 calls, which part at call 450,001", *times]])


with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    trees(chromium, Path(scratch))
    long_diff(chromium, Path(scratch))
    long_loop(chromium, Path(scratch) / "loop")
