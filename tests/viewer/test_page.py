"""Each view, in Chromium, on real recordings."""

import contextlib
import re
import subprocess
import threading

import named_models
import numpy as np
import tvm
from browser import browsers, in_both_browsers, page  # noqa: F401
from harness import TRACER, wait_until
from loops import loop, outputs
from playwright.sync_api import expect
from programs import WEIGHTS, X, call_graph, call_kernel, layer, scale_function
from tvm.relax.frontend.onnx import from_onnx
from viewing import LOGGING, chosen, marked_line, press, rows, serve, visit  # noqa: F401

import tracer

# ruff: noqa: F811
log = tracer.get_logger()
MARKUP = "<img src=x onerror=alert(1)>\x1b[31m"


def epochs(count=3, steps=4):
    for epoch in range(count):
        with tracer.scope(f"epoch{epoch}"):
            for step in range(steps):
                log.info(f"step{epoch}.{step}")


@in_both_browsers
def test_runs_are_listed_filtered_and_picked_for_comparing(record, visit):
    record(epochs, label="first")
    record(epochs, 2, label="second", log_level=2)
    page = visit()
    expect(page.locator("tbody tr")).to_contain_text(["log_level=2", "first"])
    press(page, "/")
    page.keyboard.type("FIRST ok")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Filter").fill("absent")
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.get_by_label("Filter").fill("")
    page.get_by_label("Pick run 2").check()
    page.get_by_label("Pick run 1").check()
    page.get_by_role("button", name="Compare 2 and 1").click()
    expect(page.locator(".report summary")).to_contain_text("run 2 differs from run 1")
    expect(page.locator(".half.removed")).to_contain_text("epoch2")
    page.go_back()
    expect(page.get_by_label("Pick run 1")).to_be_checked()


def test_a_live_run_and_its_snapshot_appear_and_grow(project, record, visit):
    record(epochs)
    page = visit()
    expect(page.locator("tbody tr")).to_have_count(1)
    project.write(
        "live.py", "import sys, tracer\nwith tracer.scope('loop'):\n for line in sys.stdin: print(line.strip())"
    )
    with project.start(*TRACER, "run", "live.py", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as program:
        print("one", file=program.stdin, flush=True)
        page.locator("tr", has_text="running").get_by_role("link", name="2").click()
        expect(rows(page)).to_contain_text(["loop"])
        expect(page.locator(".twisty").first).not_to_be_empty()
        if not page.locator("[aria-expanded=true]").count():
            page.locator(".twisty").first.click()
        print("two", file=program.stdin, flush=True)
        expect(rows(page)).to_contain_text(["unfinished", "one", "two"])
        project.tracer("snapshot")
        expect(page.get_by_label("Run", exact=True)).to_contain_text("debug-2-1.db")
        print("three", file=program.stdin, flush=True)
    expect(page.locator("header .badge").first).to_contain_text("ok")
    expect(rows(page)).to_have_text([re.compile(r"loop(?!.*unfinished)"), "| one", "| two", "| three"])
    page.get_by_label("Run", exact=True).select_option("debug-2-1.db")
    expect(page.locator("header .badge").first).to_contain_text("snapshot")
    expect(rows(page).filter(has_text="|")).to_have_text(["| one", "| two"])


def test_the_tree_is_highlighted_pruned_and_truncated(record, visit):
    record(epochs)
    page = visit("tree")
    expect(rows(page)).to_have_count(15)
    for name, value in [("highlight", "step1.3|absent"), ("prune", "1"), ("truncate", "2")]:
        page.get_by_label(name, exact=True).fill(value)
        press(page, "Enter")
    shown = ["1 scope pruned", "epoch1", "2 earlier entries", "step1.2", "step1.3", "1 scope pruned"]
    for _ in range(2):
        expect(rows(page)).to_have_text([re.compile(each) for each in shown])
        expect(page.locator(".match")).to_have_text("step1.3")
        page.reload()


def test_the_settings_of_the_command_start_the_tree(record, visit):
    record(epochs)
    expect(visit("tree", "--debug-highlight-pcre=p2[.]1").locator(".match")).to_have_text("p2.1")


@in_both_browsers
def test_a_long_tree_is_paged_searched_and_walked_by_keys(record, visit):
    record(epochs, 700, 3)
    page = visit("tree")
    expect(rows(page).first).to_contain_text("epoch0")
    assert rows(page).count() < 300
    press(page, "G")
    expect(chosen(page)).to_contain_text("epoch699")
    press(page, "l")
    expect(rows(page).last).to_contain_text("step699.2")
    press(page, "j", "j")
    expect(page.locator(".details .title")).to_have_text("step699.1")
    press(page, "/")
    page.keyboard.type("step35.1|step350.2\n")
    expect(chosen(page)).to_contain_text("step35.1")
    press(page, "Escape", "n")
    expect(chosen(page)).to_contain_text("step350.2")
    press(page, "N")
    expect(chosen(page)).to_contain_text("step35.1")
    page.go_back()
    page.reload()
    expect(chosen(page)).to_contain_text("step350.2")
    expect(chosen(page)).to_be_in_viewport()


def test_a_late_answer_does_not_take_the_choice_back(record, visit, page):
    record(lambda: [log.info(f"line{number}") for number in range(3)])
    page.add_init_script("addEventListener('hashchange', (event) => window.isDeaf && event.stopImmediatePropagation())")
    expect(rows(visit("tree"))).to_have_count(3)
    held = []
    page.route("**/api/entry?*", lambda route: held.append(route))
    press(page, "j")
    wait_until(lambda: page.evaluate("1") and held)
    # The answer comes between the next key and the page's hearing of its new address.
    page.evaluate("window.isDeaf = true")
    press(page, "j")
    held[0].continue_()
    expect(page.locator(".details .title")).to_have_text("line0")
    assert "line1" in chosen(page).inner_text()


def test_scrolling_loads_every_entry_and_keeps_few(record, visit):
    record(lambda: [log.info(f"line{number}") for number in range(1200)])
    page, seen = visit("tree"), set()
    expect(rows(page).first).to_be_visible()
    while "line1199" not in seen:
        page.locator(".tree").evaluate("tree => tree.scrollTop += 2000")
        page.wait_for_timeout(50)
        seen |= set(now := re.findall(r"line\d+", page.locator(".tree").inner_text()))
        assert len(now) <= 600
    assert len(seen) == 1200


def test_a_crashed_run_opens_where_it_died(project, visit):
    source = """
        import os, sys, tracer
        sys.setrecursionlimit(5000)
        def descend(depth):
            with tracer.scope(f"level{depth}"):
                descend(depth + 1) if depth < 1000 else os.abort()
        descend(1)
    """
    project.run(source, status=134)
    page = visit("tree")
    expect(chosen(page)).to_contain_text("level1000")
    expect(page.locator("header")).to_contain_text("crashed by SIGABRT")


@in_both_browsers
def test_logged_text_stays_text(record, visit):
    def program():
        with tracer.scope(MARKUP, **{MARKUP: MARKUP}):
            log.info(MARKUP, **{MARKUP: np.ones(2)})

    record(program, label="plain")
    record(lambda: [program(), log.info(MARKUP)], label=MARKUP)
    page = visit()
    for address in ("runs", "tree?entry=1", "compare", "values", "time?entry=1&with=1"):
        page.evaluate("address => location.hash = `#/${address}`", address)
        expect(page.locator("nav a[aria-current=page]")).to_have_text(address.partition("?")[0])
        expect(page.locator("main")).to_contain_text(r"<img src=x onerror=alert(1)>\x1b[31m")
        expect(page.locator("main img")).to_have_count(0)


def test_routine_lines_open_under_their_call(record, visit):
    a, b = np.arange(240, dtype="float32").reshape(60, 4), np.full(4, 2, "float32")
    record(call_kernel, scale_function(rows=60), a, b, np.zeros_like(a), **LOGGING)
    page = visit("tree")
    page.locator(".row", has_text="call main").locator(".twisty").click()
    expect(page.locator(".store")).to_have_count(100)
    page.get_by_role("button", name="last").click()
    expect(page.locator(".store").last).to_have_text("C[59, 3]{=0.00} = 478.00 = A[59, 3]{=239.00} * B[3]{=2.00}")


@in_both_browsers
def test_passes_a_history_and_the_origin_of_a_line(record, visit):
    run = record(call_graph, layer())
    page = visit("passes")
    expect(page.locator("h1")).to_have_text("LegalizeOps")
    expect(page.locator(".removed .mark", has_text="relu").first).to_be_visible()
    expect(page.locator(".added .keyword").first).to_be_visible()
    changed = page.locator(".item").count()
    press(page, "a")
    expect(page.locator(".item")).to_have_count(len(run.passes()) + 1)
    assert changed < len(run.passes()) / 2
    page.get_by_label("Function").select_option("relu")
    page.get_by_role("button", name="History of relu").click()
    expect(page.locator(".item").last).to_contain_text("generated code")
    page.locator(".item", has_text="FlattenBuffer").click()
    page.locator(".half", has_text="T.func_attr").last.locator(".line").click()
    expect(page.locator(".origin")).to_contain_text("was written by tirx.BindTarget")
    page.reload()
    page.locator(".origin a").click()
    expect(page.locator("h1")).to_have_text("tirx.BindTarget")
    expect(marked_line(page)).to_contain_text("T.func_attr")
    page.locator(".item").last.click()
    expect(page.locator(".diff-rows")).to_contain_text("@__tvm_ffi_relu(")


def test_a_long_diff_is_folded_and_only_partly_in_the_page(project, visit):
    def dump(name, changed):
        lines = (f"  %{number} = add i32 {number}, {2 if number in changed else 1}\n" for number in range(20_000))
        return f"*** IR Dump After {name} on f ***\ndefine void @f() {{\n{''.join(lines)}}}\n"

    tracer.import_dump(project.write("dump.ll", dump("First", ()) + dump("Second", (100, 19_000))))
    page = visit("passes?pass=2")
    expect(page.locator(".added .mark")).to_have_text(["2", "2"])
    page.get_by_role("button", name="18,893 unchanged lines").click()
    expect(page.locator(".added")).to_have_count(1)
    press(page, "n", "n")
    expect(page.locator(".added", has_text="%19000")).to_be_in_viewport()
    assert page.locator(".pair").count() < 150


@in_both_browsers
def test_a_comparison_steps_from_the_first_difference_to_an_element(record, visit):
    other = WEIGHTS.copy()
    other[1, 5] += 1
    for weights in (WEIGHTS, other):
        record(call_graph, layer(weights), **LOGGING)
    page = visit("compare")
    expect(page.locator(".stage h1")).to_contain_text("IR before")
    expect(page.locator(".plot .bar")).to_have_count(3)
    page.locator(".plot .bar").first.click()
    expect(page.locator(".stage h1")).to_have_text("matmul")
    press(page, "j")
    expect(page.locator(".stage h1")).to_have_text("relu")
    page.locator(".stage").get_by_role("link", name="in Values").click()
    expect(page.locator(".difference")).to_contain_text("2 of 16 elements differ")
    expect(page.locator(".cell h2")).to_contain_text(f"[0, 5] = {(X @ other)[0, 5]}  and {(X @ WEIGHTS)[0, 5]}")
    page.go_back()
    expect(page.get_by_label("atol")).to_have_value("0")
    page.get_by_label("atol").press_sequentially("100\n")
    expect(page.locator(".report")).to_contain_text("only within the tolerance")


@in_both_browsers
def test_a_click_on_a_nan_shows_its_stores_and_why(record, visit):
    a = np.ones((4, 4), "float32")
    a[2, 3] = np.nan
    record(call_kernel, scale_function(), a, np.full(4, 3, "float32"), np.zeros_like(a), **LOGGING)
    page = visit("values?nonfinite=true")
    expect(page.locator("h1")).to_contain_text("C output of main")
    canvas = page.locator("canvas")
    expect(canvas).to_have_css("width", "288px")
    pixel = "(c, [x, y]) => [...c.getContext('2d').getImageData(x * 72 + 4, y * 34 + 4, 1, 1).data]"
    assert canvas.evaluate(pixel, [3, 2]) != canvas.evaluate(pixel, [2, 3]) == canvas.evaluate(pixel, [0, 0])
    expect(page.get_by_label("NaN: 1 element")).to_be_visible()
    canvas.click(position={"x": 3.5 * 72, "y": 2.5 * 34})
    expect(page.locator(".cell")).to_contain_text("C[2, 3]{=0.00} = nan = A[2, 3]{=nan} * B[3]{=3.00}")
    expect(page.locator(".cell")).to_contain_text("an input")
    page.get_by_label("down").select_option("1")
    expect(page.locator(".heat figcaption")).to_contain_text("↓ axis 1")
    press(page, "ArrowUp")
    expect(page.locator(".cell h2")).to_have_text("C[2, 2] = 3.0")
    page.get_by_role("button", name="Compare with another").click()
    page.locator(".item", has_text="A").first.click()
    expect(page.locator(".difference")).to_contain_text("15 of 16 elements differ")


@in_both_browsers
def test_the_flame_chart_zooms_and_leads_to_a_pass(record, visit):
    run = record(tvm.compile, layer(), "llvm")
    page = visit("time")
    page.locator("canvas").click(position={"x": 700, "y": 60})
    expect(page.locator(".toolbar").last).to_contain_text("compile")
    press(page, "w")
    expect(page).to_have_url(re.compile(r"from=\d+&to=\d+"))
    lines = len(run.ir(after="LegalizeOps").splitlines())
    bar = page.get_by_label(re.compile("^LegalizeOps: "))
    assert lines - 3 <= int(re.search(r"\d+", bar.get_attribute("aria-label"))[0]) <= lines
    bar.click()
    expect(page.locator("h1")).to_have_text("LegalizeOps")


def test_keys_theme_and_the_states_that_say_what_to_do(record, visit):
    record(lambda: None, log_level=0)
    page = visit("tree")
    expect(page.locator(".notice")).to_contain_text("Nothing is recorded")
    for key, words in zip("2345", ["no passes", "no earlier run", "No tensors", "No times"], strict=True):
        press(page, key)
        expect(page.locator(".notice")).to_contain_text(words)
    press(page, "t", "?")
    expect(page.get_by_role("dialog")).to_contain_text("zoom in")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 22, 29)")
    page.evaluate("() => location.hash = '#/tree?run=9'")
    expect(page.get_by_role("alert").first).to_contain_text("No run '9'")
    with contextlib.suppress(ValueError):
        page.errors.remove("Failed to load resource: the server responded with a status of 400 (Bad Request)")


def test_a_failed_run_opens_at_its_error(project, visit):
    project.run("for line in range(300): print(line)\nraise ValueError('the end')", status=1)
    expect(chosen(visit("tree"))).to_contain_text("ValueError: the end")


def test_a_difference_of_samples_says_so(record, visit):
    for _ in range(2):
        record(lambda: log.info("values", values=np.zeros(5000)), max_tensor_bytes=100)
    expect(visit("values?with=1&against=1:field:0").locator(".difference")).to_contain_text("sampled elements differ")


def test_a_long_loop_is_folded_and_a_hashed_tensor_says_how_to_keep_it(visit):
    last = outputs(loop(3000, max_run_tensor_bytes=0))[-1]
    page = visit("tree")
    expect(rows(page).last).to_contain_text("2,999 more calls of main")
    page.evaluate(f"() => location.hash = '#/values?tensor={last.key}'")
    expect(page.locator("body")).to_contain_text("--record-in-full=main:3000")
    page.get_by_label("NaN or inf").check()
    expect(page.locator("body")).to_contain_text("since only hashed: 5,")


def test_back_resets_a_field_that_has_the_focus(record, visit):
    for count in (2, 3):
        record(epochs, count)
    page = visit()
    for view, label, default in [("tree", "truncate", ""), ("compare", "atol", "0")]:
        page.evaluate("view => location.hash = `#/${view}`", view)
        expect(page.get_by_label(label, exact=True)).to_have_value(default)
        page.get_by_label(label, exact=True).fill("2")
        press(page, "Enter")
        expect(page).to_have_url(re.compile(f"{label}=2"))
        page.go_back()
        expect(page.get_by_label(label, exact=True)).to_have_value(default)
    expect(page.locator(".report")).to_contain_text("+ epoch2")
    page.get_by_label("atol", exact=True).evaluate("""field => {
        const address = location.hash;
        field.focus();
        field.value = "3";
        field.dispatchEvent(new Event("change", {bubbles: true}));
        location.hash = address;  // Before the page has seen the edit.
    }""")
    expect(page.get_by_label("atol", exact=True)).to_have_value("0")


def test_the_wheel_scrolls_through_a_thousand_threads(record, visit):
    def program():
        for _ in range(1000):
            (thread := threading.Thread(target=epochs, args=(1, 0))).start()
            thread.join()

    record(program)
    page = visit("time")
    expect(page.locator(".flame")).to_contain_text(re.compile(r"\d+ more threads"))
    page.mouse.move(700, 400)
    page.mouse.wheel(0, 500)
    expect(page.locator("main .scroll")).not_to_have_js_property("scrollTop", 0)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -1500)
    expect(page.locator(".flame")).not_to_contain_text("more threads")


def test_a_narrow_window_holds_every_view(record, visit):
    for weights in (WEIGHTS, -WEIGHTS):
        record(call_graph, layer(weights), label="a-label-of-some-length")
    page = visit()
    page.set_viewport_size({"width": 600, "height": 700})
    for key, part in zip("r123456", [".runs", ".row", ".half", ".half", ".heat", ".flame", ".model"], strict=True):
        press(page, key)
        expect(page.locator(part).first).to_be_visible()
        expect(page.locator("html")).to_have_js_property("scrollWidth", 600)


def test_a_comparison_that_was_cancelled_is_whole_when_tried_again(record, visit):
    for count in (2, 3):
        record(epochs, count)
    page, held = visit(), []
    page.route("**/api/comparison?*", lambda route: route.continue_() if held else held.append(route))
    page.evaluate("() => location.hash = '#/compare'")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".half.added")).to_contain_text("epoch2")


def test_tensors_of_two_shapes_can_be_let_go(record, visit):
    record(lambda: log.info("values", a=np.ones(2), b=np.ones(3)))
    page = visit("values?tensor=1:field:1&with=1&against=1:field:0")
    expect(page.locator(".notice")).to_contain_text("cannot be subtracted")
    page.get_by_role("button", name="Stop comparing").click()
    expect(page.locator(".heat")).to_be_visible()
    page.errors.remove("Failed to load resource: the server responded with a status of 400 (Bad Request)")


def test_the_models_names_are_shown_and_found(record, visit):
    record(lambda: named_models.call(from_onnx(named_models.onnx_layers([1, 2, 3])), named_models.X), log_level=2)
    page = visit("values?filter=layer1/Soft")
    expect(page.locator(".list h3")).to_have_text(["main", "/layer1/Softmax", "/layer2/Log +1"])
    page.locator(".list a", has_text="layer2.bias").last.click()
    expect(page.locator(".nodes pre")).to_have_text("layer2.bias in layer2 (parameter)")
    page.get_by_role("link", name="tree", exact=True).click()
    page.get_by_label("Search", exact=True).fill("layer2/Soft")
    press(page, "Enter")
    expect(chosen(page)).to_contain_text("call /layer2/Softmax")


def test_a_slow_click_after_typing_is_not_lost(record, visit):
    record(epochs)
    page = visit("tree")
    page.get_by_label("highlight", exact=True).fill("p2[.]1")
    page.get_by_label("regex").click(delay=500)
    expect(page.locator(".match")).to_have_text("p2.1")
