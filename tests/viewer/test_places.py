"""Going from view to view, and keeping the user's place."""

import re
import sqlite3
import time

import numpy as np
import tvm
from browser import browsers, in_both_browsers, page  # noqa: F401
from playwright.sync_api import expect
from programs import call_graph, layer, machine, module_pass, scale_function
from tvm import relax
from viewing import LOGGING, chosen, click, go, marked_line, press, rows, serve, settle, visit  # noqa: F401

import tracer

# ruff: noqa: F811
log = tracer.get_logger()
CUT_OFF = """selector => [...document.querySelectorAll(selector)].filter((each) => {
    const range = document.createRange();
    range.selectNodeContents(each);
    const [text, box] = [range.getBoundingClientRect(), each.parentElement.getBoundingClientRect()];
    return text.right > Math.min(box.right, innerWidth) + 1 || text.bottom > box.bottom + 1;
}).map((each) => each.textContent)"""


def epochs(count, steps):
    for epoch in range(count):
        with tracer.scope(f"epoch{epoch}"), tracer.scope("inner"):
            for step in range(steps):
                log.info(f"step{epoch}.{step}")


def search(page, text):
    page.get_by_label("Search", exact=True).fill(text)
    page.get_by_label("Search", exact=True).press("Enter")


def test_a_call_leads_to_its_own_ir_code_tensors_and_stores(record, visit):
    def program():
        first, _ = machine(layer()), machine(layer(np.ones((4, 16), "float32")))
        first["main"](tvm.runtime.tensor(np.ones((2, 4), "float32")))

    record(program, **LOGGING)
    page = visit("tree")
    page.locator(".row", has_text=re.compile(r"call .*relu")).click()
    for name, part, text in [
        ("Its IR", ".diff-rows", "T.int64(2), T.int64(8)"),
        ("Its code", ".diff-rows", "@__tvm_ffi_relu("),
        ("Its tensors", "h1", "compute output of relu"),
        ("Its stores", ".store.chosen", "compute[0, 0]"),
    ]:
        click(page, name)
        expect(page.locator(part)).to_contain_text(text)
        page.go_back()


@in_both_browsers
def test_a_search_lands_on_the_line_and_is_a_step_in_the_history(record, visit):
    record(call_graph, layer(), **LOGGING)
    page = visit("tree")
    for text, entry, line in [
        ("T.max(", "pass", marked_line(page)),
        ("@__tvm_ffi_relu(", "codegen llvm", marked_line(page)),
        ("compute[1, 7]", "relu", page.locator(".store.chosen")),
    ]:
        search(page, text)
        expect(page.locator(".hit .match").first).to_have_text(text)
        expect(chosen(page)).to_contain_text(entry)
        page.locator(".hit").first.click()
        expect(line).to_contain_text(text)
        expect(line).to_be_in_viewport()
        page.go_back()
    page.get_by_label("Search", exact=True).focus()
    page.go_back()
    expect(page.get_by_label("Search", exact=True)).to_have_value("@__tvm_ffi_relu(")
    expect(chosen(page)).to_contain_text("codegen llvm")


def test_a_store_is_found_by_the_text_that_the_tree_shows(record, visit):
    record(call_graph, layer(), ll_ident_style="name_and_label", **LOGGING)
    page = visit("tree")
    search(page, "compute[1, 7]")
    page.locator(".hit").first.click()
    expect(page.locator(".store.chosen")).to_contain_text("compute[1, 7]")


def test_the_pass_and_the_function_stay_chosen_across_tabs(record, visit):
    record(call_graph, layer())
    page = visit("passes")
    page.locator(".item", has_text="FlattenBuffer").click()
    expect(page.locator("h1")).to_have_text("tirx.FlattenBuffer")
    page.get_by_label("Function").select_option("relu")
    click(page, "tree")
    expect(chosen(page)).to_contain_text("FlattenBuffer")
    for tab in ("values", "time", "model", "passes"):
        page.locator("header").get_by_role("link", name=tab).click()
        settle(page)
    expect(page.locator("h1")).to_have_text("tirx.FlattenBuffer")
    expect(page.get_by_label("Function")).to_have_value("relu")
    press(page, "1")
    page.locator(".row", has_text="NarrowDataType").click()
    expect(page.locator(".details .title")).to_contain_text("NarrowDataType")
    press(page, "2")
    expect(page.locator("h1")).to_have_text("tirx.NarrowDataType")


def test_a_long_start_up_does_not_merge_the_passes(record, visit):
    def program():
        time.sleep(3)
        slow = module_pass("Slow", lambda module: (time.sleep(0.001), module)[1])
        tvm.transform.Sequential([module_pass("Quick"), slow, module_pass("Last")], name="Outer")(layer())

    run = record(program)
    page = visit("time")
    expect(canvas := page.locator("canvas")).to_have_attribute("style", re.compile("height"))
    outer, _, slow, _ = run.passes()
    widths = {}
    for row, name in enumerate(["Outer", "Slow"]):
        tips = canvas.evaluate(
            """(canvas, y) => Array.from({length: 200}, (_, at) => {
                const {left, top, width} = canvas.getBoundingClientRect();
                const place = {clientX: left + width * at / 200, clientY: top + y};
                canvas.dispatchEvent(new PointerEvent("pointermove", place));
                return document.querySelector(".tip").hidden ? "" : document.querySelector(".tip").textContent;
            })""",
            60 + 20 * row,
        )
        widths[name] = sum(tip.startswith(f"pass {name}") for tip in tips)
    assert widths["Outer"] > 180
    assert abs(widths["Slow"] - widths["Outer"] * slow.seconds / outer.seconds) <= 3 and widths["Slow"] > 0


@in_both_browsers
def test_reload_and_back_give_the_same_branches_and_place(record, visit):
    record(epochs, 150, 30)
    page = visit("tree")

    def in_sight():
        settle(page)
        return page.evaluate("""() => {
            const {top} = document.querySelector(".tree").getBoundingClientRect();
            const isSeen = (row) => row.getBoundingClientRect().top >= top - 1;
            return [...document.querySelectorAll(".row")].filter(isSeen).map((row) => row.textContent).slice(0, 25);
        }""")

    page.locator(".row", has_text="epoch0").click()
    for name in ("epoch99", "epoch120"):
        page.locator(".row", has_text=name).locator(".twisty").click()
        page.locator(".node", has_text=name).locator(".inside .twisty").click()
        expect(page.get_by_text(f"step{name[5:]}.29")).to_be_attached()
    page.get_by_text("step120.3").evaluate("row => row.scrollIntoView({block: 'center'})")
    before = in_sight()
    assert any("step120.3" in row for row in before)
    page.reload()
    assert in_sight() == before
    click(page, "time")
    expect(page.locator("canvas")).to_be_visible()
    page.go_back()
    assert in_sight() == before
    search(page, "step140.1")
    expect(chosen(page)).to_contain_text("step140.1")
    page.go_back()
    assert in_sight() == before and not page.get_by_text("step140.1").count()


@in_both_browsers
def test_reload_and_back_scroll_each_panel_to_where_it_was(record, visit):
    record(call_graph, layer(bias=np.ones(8, "float32")), **LOGGING)
    page = visit()
    page.set_viewport_size({"width": 1400, "height": 260})
    for view in ("passes", "values", "time"):
        go(page, view)
        (panel := page.locator("main .scroll").first).evaluate("panel => panel.scrollTop = 25")
        page.wait_for_function("() => history.state?.scrolled[0] === 25")
        page.reload()
        expect(panel).to_have_js_property("scrollTop", 25)
        go(page, "runs")
        expect(page.locator(".runs")).to_be_visible()
        page.go_back()
        expect(panel).to_have_js_property("scrollTop", 25)


def test_a_slower_compile_leads_to_the_pass_that_made_its_input_larger(record, visit):
    def build(is_unrolled):
        schedule = tvm.s_tir.Schedule(scale_function(rows=64))
        for loop in schedule.get_loops("C") if is_unrolled else []:
            schedule.unroll(loop)
        tvm.compile(schedule.mod, "llvm")

    record(build, False), record(build, True)
    with sqlite3.connect("log_files/debug.db") as connection:
        seconds = "iif(kind = 'pass', 0.01, iif(run = 1, 0.1, 2.0))"
        change = f"fields = json_set(fields, '$.cpu_seconds', {seconds})"
        connection.execute(f"UPDATE entries SET {change} WHERE kind IN ('pass', 'codegen')")
    page = visit("time?run=2&with=1")
    click(page, "Compile time: What tirx.UnrollLoop changed")
    expect(page.locator("h1")).to_have_text("tirx.UnrollLoop")
    expect(marked_line(page)).to_contain_text("C")


def test_pruning_shows_all_its_matches(record, visit):
    record(epochs, 12, 3)
    page = visit("tree?highlight=step2.1|step7.0|step11.2&prune=2")
    expect(page.locator(".match")).to_have_text(["step2.1", "step7.0", "step11.2"])
    page.locator(".row", has_text="epoch7").locator(".twisty").click()
    page.reload()
    expect(page.locator(".match")).to_have_text(["step2.1", "step11.2"])


def test_j_skips_no_child(record, visit):
    record(epochs, 5, 102)
    page = visit("tree")
    expect(rows(page)).to_have_count(5)
    page.route("**/api/children?*", lambda route: (time.sleep(0.2), route.continue_()))
    press(page, "j", "l", "j", "l", *["j"] * 102)
    expect(chosen(page)).to_contain_text("step0.101")
    press(page, "j")
    expect(chosen(page)).to_contain_text("epoch1")


def test_at_900_pixels_nothing_needed_is_cut_off_and_the_panel_widens(project, visit):
    source = """
        import tvm
        module = tvm.IRModule({})
        for number in range(2):
            rename = lambda module, _: module.with_attr("number", number)
            module = tvm.transform.module_pass(rename, opt_level=0, name="ConvertBlocksToOpaqueAndThenSome")(module)
    """
    project.write("a_folder_with_a_long_name/and_a_program_with_a_long_name.py", source)
    command = ["a_folder_with_a_long_name/and_a_program_with_a_long_name.py", "--option=" + "long" * 20]
    for options in ([], ["--label=a-label-of-some-length", "--debug-log-from-routines", "--max-tensor-bytes=2KiB"]):
        project.tracer("run", *options, *command)
    page = visit()
    page.set_viewport_size({"width": 900, "height": 700})
    expect(page.get_by_role("link", name="Compare with 1")).to_be_in_viewport(ratio=1)
    assert page.evaluate(CUT_OFF, ".runs td > *") == []
    go(page, "passes")
    expect(page.locator(".item").last).to_contain_text("#2")
    assert page.evaluate(CUT_OFF, "header code, .item > span, h1") == []
    narrow, edge = page.locator(".side").bounding_box()["width"], page.get_by_role("separator")
    edge.hover()
    page.mouse.down()
    page.mouse.move(narrow + 100, 300)
    page.mouse.up()
    edge.press("ArrowRight")
    page.reload()
    expect(page.locator(".side")).to_have_css("width", f"{narrow + 140:.0f}px")


def test_the_focus_is_always_visible(record, visit):
    for activation in (relax.op.nn.relu, relax.op.tanh):
        record(call_graph, layer(activation=activation))
    page = visit()
    for view in ("runs?pick=1,2", "tree", "passes", "compare", "values", "time", "model"):
        go(page, view)
        press(page, "Tab")  # A focus that a script moves is then one of the keyboard's.
        hidden = page.evaluate("""() => [...document.querySelectorAll("*")].filter((each) => each.tabIndex >= 0)
            .filter((each) => (each.focus(), each.matches(":focus") && getComputedStyle(each).outlineStyle === "none"))
            .map((each) => each.outerHTML)""")
        assert hidden == [], view
