"""What showing a run costs as it grows, beside structlog's console renderer; and ResNet-50's report in Chromium."""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import measure

HERE = Path(__file__).parent
TRACER = [sys.executable, "-m", "tracer"]
COMMANDS = [
    "show",
    "show --debug-highlights=step=77",
    "report --format=text",
    "report --format=markdown",
    "report --format=html",
]
# The same events from a file of JSON lines, which is how structlog's users keep theirs.
PEER = """
import json, structlog
render = structlog.dev.ConsoleRenderer(colors=False)
for line in open("events.jsonl"):
    print(render(None, "info", json.loads(line)))
"""
WATCH_FRAMES = """
window.longest = 0;
new PerformanceObserver(list => list.getEntries().forEach(task => longest = Math.max(longest, task.duration)))
    .observe({type: "longtask", buffered: true});
"""
SCREEN_LINES = 50


def first_screen(folder: Path) -> float:
    started = time.perf_counter()
    with subprocess.Popen([*TRACER, "show"], cwd=folder, env=measure.environment(), stdout=subprocess.PIPE) as show:
        if not all(show.stdout.readline() for _ in range(SCREEN_LINES)):
            raise SystemExit("tracer show printed less than a screen")
        return time.perf_counter() - started


def growth(scratch: Path, counts: list[int], rounds: int) -> None:
    folders = {count: scratch / str(count) for count in counts}
    for count, folder in folders.items():
        folder.mkdir()
        for kind in ("tracer", "stamped"):
            measure.run([sys.executable, HERE / "log_events.py", kind, count], folder)
    times = [{count: first_screen(folder) for count, folder in folders.items()} for _ in range(rounds)]
    medians = {count: statistics.median(each[count] for each in times) for count in counts}
    rows = ([f"{count:,}", f"{each:.2f} s", f"{each / medians[counts[0]]:.2f}"] for count, each in medians.items())
    measure.print_table(["entries", "first screen of `tracer show`", "ratio"], rows)

    def whole_rows():
        for count, folder in folders.items():
            contenders = {"structlog's console renderer": [sys.executable, "-c", PEER]}
            contenders |= {f"`tracer {command}`": [*TRACER, *command.split()] for command in COMMANDS}
            peer = None
            for name, command in contenders.items():
                seconds, memory = measure.wall_and_memory(command, folder)
                peer = peer or seconds
                yield [f"{count:,}", name, f"{seconds:.1f} s", f"{seconds / peer:.2f}", f"{memory:.0f} MiB"]

    measure.print_table(["entries", "all of it, through", "wall", "ratio", "peak memory"], whole_rows())


def resnet(scratch: Path, screenshot: Path | None) -> None:
    # Not at the top: a child's peak memory starts from its parent's.
    import onnx
    from playwright.sync_api import sync_playwright

    program = [HERE / "compile_model.py", Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"]
    measure.run([*TRACER, "run", *program], scratch)
    measure.run([sys.executable, *program, "--dump", "dump"], scratch)
    report = scratch / "report.html"
    wall = measure.run([*TRACER, "report", "-o", report], scratch).wall
    lines = subprocess.check_output([*TRACER, "show"], cwd=scratch).count(b"\n")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.add_init_script(WATCH_FRAMES)
        page.goto(report.as_uri())
        loaded = page.evaluate("performance.getEntriesByType('navigation')[0].duration")
        if screenshot:
            page.screenshot(path=screenshot)
        page.locator("#tree summary", has_text="LegalizeOps").click()
        page.wait_for_timeout(500)
        longest = page.evaluate("longest")
    size, dumped = report.stat().st_size, measure.folder_bytes(scratch / "dump")
    rows = [
        ["lines of `tracer show`", f"{lines}"],
        ["HTML report", f"{size / 1e6:.1f} MB, {size / dumped:.2f} of DumpIR's {dumped / 1e6:.0f} MB"],
        ["written in", f"{wall:.1f} s"],
        ["loaded by Chromium in", f"{loaded:.0f} ms"],
        ["longest task, with a pass opened", f"{longest:.0f} ms" if longest else "under 50 ms"],
    ]
    measure.print_table(["ResNet-50", ""], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--entries", type=int, default=1_000_000, help="in the smaller run; the larger has 10 times")
    parser.add_argument("--screenshot", type=Path, help="save a picture of the report here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        growth(Path(scratch), [options.entries, 10 * options.entries], options.rounds)
        resnet(Path(scratch), options.screenshot)


if __name__ == "__main__":
    main()
