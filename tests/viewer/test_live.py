"""The page while the run, the database or the server changes under it."""

import contextlib
import difflib
import random
import re
import signal
import subprocess
import time
from urllib.parse import urlsplit

import pytest
from browser import browsers, in_both_browsers, page  # noqa: F401
from harness import TRACER, wait_until
from playwright.sync_api import expect
from programs import call_graph, layer
from viewing import chosen, click, forget_failed_requests, go, marked_line, press, rows, serve, settle, visit  # noqa: F401

# ruff: noqa: F811
PROGRAM = """
    import contextlib, os, sys, threading
    import numpy as np, tracer, tvm
    from tvm import relax
    from tvm.script import ir as I, relax as R

    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((2,), "float32")):
            only_here = R.sqrt(x)
            return only_here

    log, scopes, machines = tracer.get_logger(), [], []
    for number, line in enumerate(sys.stdin):
        word = line.strip()
        if word == "enter":
            scopes.append(contextlib.ExitStack())
            scopes[-1].enter_context(tracer.scope(f"scope{number}"))
        elif word == "leave" and scopes:
            scopes.pop().close()
        elif word == "thread":
            (thread := threading.Thread(target=log.info, args=[f"hit{number}"])).start()
            thread.join()
        elif word == "array":
            log.info(f"hit{number}", values=np.arange(number))
        elif word == "pass":
            relax.transform.LegalizeOps()(Module)
        elif word == "call":
            machines = machines or [relax.VirtualMachine(tvm.compile(Module, "llvm"), tvm.cpu())]
            machines[0]["main"](tvm.runtime.tensor(np.array([1, 20 - number], "float32")))
        elif word == "crash":
            tvm.transform.module_pass(lambda *_: os.abort(), opt_level=0, name="Dies")(Module)
        elif word.startswith("mark"):
            log.info(word)
        else:
            print(f"printed{number} hit", flush=True)
"""
WORDS = ["enter", "enter", "leave", "thread", "array", "pass", "call", "call", "print", "print"]
VIEWS = ["tree", "tree?highlight=hit&prune=2", "tree?truncate=2", "passes", "values", "time", "model", "runs"]
SEEN = """() => [
    ...["header .badge", ".banners", "main"].map((part) => document.querySelector(part)?.innerText),
    ...[...document.querySelectorAll("canvas")].map((canvas) => canvas.written),
    ...[...document.querySelectorAll(".chosen, [aria-current]")].map((each) => each.textContent),
].join("\\n").split("\\n")"""


@contextlib.contextmanager
def live(project, *options):
    """Gives a function that has the program act on some words."""
    project.write("live.py", PROGRAM)
    with project.start(
        *TRACER, "run", *options, "live.py", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as program:
        wait_until(lambda: "running" in project.python("-m", "tracer", "runs").stdout)
        yield lambda *words: print(*words, sep="\n", file=program.stdin, flush=True)


def is_as_if_reloaded(watched, fresh):
    """The watched page may lag by a poll, and the record by what its program has yet to store."""
    deadline = time.monotonic() + 30
    while True:
        watched.bring_to_front()  # A page at the back draws seldom.
        settle(watched)
        seen = watched.evaluate(SEEN)
        fresh.bring_to_front()
        fresh.goto("about:blank")
        fresh.goto(watched.url)
        settle(fresh)
        wanted = fresh.evaluate(SEEN)
        if seen == wanted or time.monotonic() > deadline:
            assert not (lines := list(difflib.unified_diff(seen, wanted))), "\n".join([watched.url, *lines])
            return fresh.locator("main").inner_text() != ""


@pytest.mark.parametrize(("seed", "level", "ending"), [(0, 1, "crash"), (1, 2, "print")])
def test_a_view_that_was_watched_equals_the_same_view_reloaded(project, visit, seed, level, ending):
    rng = random.Random(seed)
    project.run("")
    with live(project, f"--log-level={level}") as act:
        fresh = visit()
        pages = [fresh.context.new_page() for _ in VIEWS]
        for each, view in zip(pages, VIEWS, strict=True):
            each.goto(f"{fresh.viewer.address}#/{view}")
        for turn in range(3):
            act("print", *rng.choices(WORDS, k=12), f"mark{turn}")
            wait_until(lambda text=f"mark{turn}": fresh.viewer.ask("search", run=2, text=text)["entry"])
            assert all(is_as_if_reloaded(each, fresh) for each in [pages[0], *rng.sample(pages[1:], 2)])
            pages[0].bring_to_front()
            if twisties := pages[0].locator(".node[aria-expanded] > .row .twisty").all():
                rng.choice(twisties).click()
        act(ending)
    for each in pages:
        expect(each.locator(".badge[data-status=running]")).to_have_count(0)
        assert is_as_if_reloaded(each, fresh)
    assert "printed0" in pages[0].locator(".tree").inner_text()
    forget_failed_requests(fresh)  # A pass may be listed before its IR is stored.


def test_a_run_that_crashes_while_watched_opens_where_it_died(project, visit):
    with live(project) as act:
        tree = visit("tree")
        (passes := tree.context.new_page()).goto(f"{tree.viewer.address}#/passes")
        act("pass", "enter", "enter", "enter", "enter")
        expect(passes.locator("h1")).to_have_text("LegalizeOps")
        act("crash")
    expect(chosen(tree)).to_contain_text("pass Dies")
    expect(passes.locator("h1")).to_have_text("Dies")
    tree.get_by_label("Search", exact=True).fill("R.sqrt")
    tree.get_by_label("Search", exact=True).press("Enter")
    expect(chosen(tree)).to_contain_text("pass LegalizeOps")
    tree.get_by_label("Search", exact=True).press("Enter")
    expect(chosen(tree)).to_contain_text("pass Dies")
    tree.locator(".hit").click()
    expect(marked_line(tree)).to_contain_text("only_here")
    forget_failed_requests(tree)


def test_the_focus_survives_live_updates(project, visit):
    with live(project) as act:
        page = visit()
        for number, (address, control) in enumerate(
            [("runs", "Pick run 1"), ("values", "NaN or inf"), ("passes", "changed only")]
        ):
            go(page, address)
            page.get_by_label(control).focus()
            press(page, "Space")
            act("array", "pass", f"mark{number}")
            with page.expect_response(re.compile("api/runs")):
                pass
            settle(page)
            expect(page.get_by_label(control)).to_be_focused()
        page.locator(".item").first.focus()
        act("pass")
        expect(page.locator(".item")).to_have_count(4)
        expect(page.locator(".item").first).to_be_focused()
    forget_failed_requests(page)


@in_both_browsers
def test_a_database_or_a_server_that_is_away_is_named_and_the_view_comes_back(project, record, visit):
    record(call_graph, layer())
    page, database = visit("tree"), project.folder / "log_files/debug.db"
    expect(rows(page).first).to_be_visible()
    away = database.rename(database.with_name("away.db"))
    expect(page.locator(".trouble")).to_contain_text(f"The database {database} is gone")
    click(page, "passes")
    expect(page.locator(".failure")).to_contain_text("is gone")
    assert "no passes" not in page.content()
    away.rename(database)
    expect(page.locator("h1")).to_have_text("LegalizeOps")
    expect(page.locator(".trouble")).to_be_hidden()

    page.viewer.process.send_signal(signal.SIGINT)
    page.viewer.process.wait()
    expect(page.locator(".trouble")).to_contain_text("The server does not answer")
    # A view forgets what it had loaded only once the next one is shown.
    for key, view in {"1": "tree", "2": "passes", "4": "values", "5": "time", "6": "model"}.items():
        press(page, key)
        expect(page).to_have_title(re.compile(f"{view} . tracer$"))
        expect(page.locator(".failure").first).to_contain_text("The server does not answer")
        expect(page.locator(".notice:not(.failure)")).to_have_count(0)
    command = [*TRACER, "view", "--headless", f"--port={urlsplit(page.url).port}"]
    with project.start(*command, stdout=subprocess.PIPE) as again:
        try:
            page.context.new_page().goto(again.stdout.readline().strip())
            page.bring_to_front()
            expect(page.locator(".model")).to_contain_text("matmul")
        finally:
            for each in page.context.pages:
                each.close()
            again.terminate()
    page.errors[:] = [each for each in page.errors if not re.search("Failed to load resource|NetworkError", each)]
