"""The numbers that the page shows, and the way to a NaN or a difference."""

import re

import named_models
import numpy as np
import pytest
import tvm
from browser import browsers, in_both_browsers, page  # noqa: F401
from playwright.sync_api import expect
from programs import call_graph, call_kernel, graph, layer, machine, scale_function
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx
from viewing import LOGGING, click, figures, forget_failed_requests, go, on_canvas, press, serve, settle, visit  # noqa: F401

import tracer

# ruff: noqa: F811, RUF001
log = tracer.get_logger()


def logged(record, *arrays, **settings):
    return record(lambda: [log.info(f"array{at}", a=each) for at, each in enumerate(arrays)], **settings)


def element(page):
    return page.locator(".cell h2")


def test_no_digit_of_a_whole_number_is_rounded_away(record, visit):
    ids = [101, 2023, 30521, 2**62 + 1]
    logged(record, np.zeros(4, "int64"), np.array([30521.5, 1], "float32"))
    _, floats = logged(record, np.array(ids), np.array([30521.5, 1], "float32")).tensors()
    page = visit("values")
    for address, name in [
        ("values?tensor=1:field:0", "max"),
        ("values?tensor=1:field:0&with=1&against=1:field:0", "max difference"),
    ]:
        go(page, address)
        expect(page.locator(".figures")).to_contain_text(f"{name}{ids[-1]}")
        page.locator("canvas").hover(position={"x": 5, "y": 5})
        expect(page.locator(".heat figcaption")).to_contain_text("[0] = 101")
        assert on_canvas(page) == set(map(str, ids))
    go(page, f"values?tensor={floats.key}")
    expect(page.locator(".figures")).to_contain_text("max30522")


def test_a_difference_has_its_own_figures_and_the_tolerance_of_the_comparison(record, visit):
    a, b = np.array([100, 200, np.nan, 400, 500]), np.array([100.5, 190, np.nan, np.nan, 500])
    logged(record, np.ones(2), a)
    logged(record, np.zeros(2), b, diff_rtol=0.01)
    page = visit("compare")
    expect(page.get_by_label("rtol")).to_have_value("0.01")
    page.locator(".item", has_text="array1").first.click()
    expect(page.locator(".stage .heat")).to_be_visible()
    page.locator(".stage").get_by_role("link", name="a[1] in Values").click()
    expect(page.locator(".difference")).to_contain_text(
        "2 of 5 elements differ beyond atol 0 and rtol 0.01, and 1 within"
    )
    wanted = {"min difference": "-10", "max difference": "0.5", "NaN": "1", "inf": "0"}
    assert figures(page).items() >= wanted.items()
    page.go_back()
    page.get_by_label("atol").fill("20")
    press(page, "Enter")
    click(page, "a[3] in Values")
    expect(page.locator(".difference")).to_contain_text("1 of 5 elements differ beyond atol 20 and rtol 0.01")


def test_messages_use_the_words_of_the_page(record, visit):
    for value in (1, 2):
        logged(record, np.full(2, value))
    page = visit("compare?with=1&atol=much")
    expect(page.locator(".failure")).to_contain_text("Atol cannot be 'much'")
    go(page, "compare?with=1&atol=5")
    expect(page.locator(".report")).to_contain_text("the tolerance is atol=5, rtol=0")
    go(page, "tree?highlight=(&regex=true")
    expect(page.locator(".failure p")).to_have_text("Bad pattern '(': missing ) at position 1.")
    forget_failed_requests(page)


@in_both_browsers
def test_a_click_on_the_mark_of_a_nan_gives_that_element(record, visit):
    values = np.zeros((2048, 2048), "float16")
    logged(record, values)
    values[1001, 1003] = np.nan
    logged(record, values)
    page = visit()
    for address, aside in [("compare", 0), ("values?tensor=1:field:0&at=0,0", 3)]:
        go(page, address)
        expect(page.locator(".heat figcaption")).to_contain_text("each cell is 16 × 6 elements")
        expect(canvas := page.locator("canvas")).to_have_attribute("style", re.compile("height"))
        box = canvas.bounding_box()
        canvas.click(position={"x": box["width"] * 1005 / 2052 + aside, "y": box["height"] * 1000 / 2048 - aside})
        expect(element(page)).to_contain_text("a[1001, 1003] = nan")


def test_values_opens_at_the_first_nan_that_a_kernel_made_and_steps_on(record, visit):
    def attention(scores, mask):
        raised = relax.op.exp(relax.op.add(scores, mask))
        return relax.op.sqrt(relax.op.divide(raised, relax.op.sum(raised, axis=3, keepdims=True)))

    shape = 2, 8, 4, 2
    mask = np.zeros(shape, "float32")
    mask[1, 5, 3] = mask[1, 7, 0] = -np.inf
    arguments = map(tvm.runtime.tensor, (np.ones(shape, "float32"), mask))
    record(lambda: machine(graph(attention, scores=shape, mask=shape))["main"](*arguments), log_level=2)
    page = visit("values")
    expect(page.locator(".alarm")).to_contain_text("divide is the first to turn finite inputs into NaN")
    expect(page.locator(".item", has_text="made NaN")).to_have_attribute("aria-current", "true")
    expect(page.locator(".stepper")).to_contain_text("NaN 1 of 4, in 2 planes")
    expect(element(page)).to_contain_text("[1, 5, 3, 0] = nan")
    for key, index in [("n", "1, 5, 3, 1"), ("p", "1, 7, 0, 0"), ("N", "1, 5, 3, 1")]:
        press(page, key)
        expect(element(page)).to_contain_text(f"[{index}] = nan")
    page.get_by_label("axis 1 at").focus()
    for index in (4, 3):
        press(page, "ArrowDown")
        expect(element(page)).to_contain_text(f"[1, {index}, 3, 1] = 0.5")
        expect(page.get_by_label("axis 1 at")).to_be_focused()


def test_stores_have_enough_digits_to_differ_beside_the_other_runs(record, visit):
    for factor in (3, 3.0002):
        b = np.array([3, 3, factor, 3], "float32")
        record(call_kernel, scale_function(), np.ones((4, 4), "float32"), b, np.zeros((4, 4), "float32"), **LOGGING)
    page = visit("compare")
    page.locator(".item", has_text="C[0, 2]").click()
    click(page, "C[0, 2] in Values")
    expect(page.locator(".sides > div")).to_have_text(
        [
            f"run {run}C[0, 2]{{=0.0000}} = {b} = A[0, 2]{{=1.0000}} * B[2]{{={b}}}"
            for run, b in [(1, "3.0000"), (2, "3.0002")]
        ]
    )


@pytest.mark.parametrize("budget", ["1GiB", "20KiB"])
def test_a_long_loop_is_checked_as_far_as_its_values_were_kept(record, visit, budget):
    def program():
        main = machine(layer(activation=relax.op.sqrt))["main"]
        for step in range(3000):
            main(tvm.runtime.tensor(np.full((2, 4), -1 if step == 2500 else step, "float32")))

    run = record(program, max_run_tensor_bytes=budget)
    hashed = sum(each.is_hashed for each in run.tensors())
    unchecked = f"not checked for NaN and inf: {hashed:,} tensors whose values were hashed"
    page = visit("values")
    if hashed:
        expect(page.locator("main .banner")).to_contain_text(unchecked)
    else:
        expect(page.locator(".alarm")).to_contain_text("step 2501 of main")
        expect(element(page)).to_have_text("output[0, 0] = nan")
    press(page, "6")
    expect(page.locator("main .banner")).to_contain_text(unchecked if hashed else "inside a function are not checked")
    expect(page.locator(".model td:last-child")).to_have_text(["?"] * 3)
    page.locator(".model tr", has_text="sqrt").last.click()
    expect(page.locator(".details h3")).to_contain_text("3,000 calls")
    press(page, "5")
    expect(page.locator(".costs tr", has_text="matmul")).to_contain_text("× 3,000")
    assert bool(hashed) == (budget == "20KiB")


def test_a_loop_that_differs_throughout_is_measured_only_at_its_start(record, visit):
    def program(sign):
        main = machine(layer())["main"]
        for step in range(1, 3000):
            main(tvm.runtime.tensor(np.full((2, 4), sign * step, "float32")))

    for sign in (1, -1):
        record(program, sign)
    page = visit("compare")
    expect(page.locator(".report")).to_contain_text("the tensors after the first 500 that differ")
    press(page, "6")
    expect(page.locator("main .banner")).to_contain_text("not compared: the tensors after the first 500")


def test_the_model_shows_the_layer_where_two_runs_part(record, visit):
    for biases in ([1, 2, 3], [1, -0.25, 3]):
        record(lambda b=biases: named_models.call(from_onnx(named_models.onnx_layers(b)), named_models.X), log_level=2)
    page = visit("model")

    def row(name):
        return page.locator(".model tr", has=page.get_by_text(name, exact=True))

    expect(page.locator(".model .bold")).to_have_text(["layer0", "layer1", "layer2"])
    expect(row("layer0").locator("td")).to_contain_text(["none", "same"])
    expect(row("layer1").locator("td")).to_contain_text(["made NaN", "NaN or inf"])
    expect(row("layer2").locator("td")).to_contain_text(["has NaN", "NaN or inf"])
    expect(page.locator(".model .chosen")).to_contain_text("bias parameter ✕ first difference")
    expect(page.locator(".model .chosen")).to_contain_text("2.3")
    row("layer0").locator(".twisty").click()
    page.reload()
    expect(row("layer0")).to_have_attribute("aria-expanded", "false")
    press(page, "j", "j")
    expect(page.locator(".details .title")).to_contain_text("/layer1/Add")
    click(page, "Its NaN")
    expect(page.locator("h1")).to_contain_text("/layer1/Log")
    click(page, "in the model")
    expect(page.locator(".details .title")).to_contain_text("/layer1/Log")


TWO_FUNCTIONS = """
    import sys, numpy as np, tvm
    from tvm.script import ir as I, relax as R

    @I.ir_module
    class Model:
        @R.function
        def prefill(x: R.Tensor((2,), "float32")):
            a = R.exp(x)
            return a

        @R.function
        def decode(x: R.Tensor((2,), "float32")):
            a = R.sqrt(x)
            return a

    machine = tvm.relax.VirtualMachine(tvm.compile(Model, "llvm"), tvm.cpu())
    good, bad = (tvm.runtime.tensor(np.full(2, each, "float32")) for each in (1, -1))
    machine["prefill"](good), machine["decode"](good)
    if "timed" in sys.argv:
        machine.time_evaluator("decode", tvm.cpu())(bad)
    elif "saved" in sys.argv:
        machine.save_function("decode", "saved", bad)
        machine["saved"]()
    else:
        machine["decode"](bad)
"""


@pytest.mark.parametrize(
    ("how", "of_exp", "of_sqrt"), [("plain", "none", "made NaN"), ("timed", "?", "?"), ("saved", "none", "?")]
)
def test_each_node_has_its_own_row_and_is_clean_only_if_all_its_calls_were_seen(project, visit, how, of_exp, of_sqrt):
    project.tracer("run", "--log-level=2", project.write("program.py", TWO_FUNCTIONS), how)
    page = visit("model")
    for name, text in [("a exp", of_exp), ("a sqrt", of_sqrt)]:
        expect(page.locator(".model tr", has_text=name).locator("td").last).to_have_text(text)


def test_the_list_of_tensors_is_the_same_after_a_reload(project, visit):
    project.tracer("run", "--log-level=2", project.write("program.py", TWO_FUNCTIONS))
    page = visit("values")
    expect(page.locator(".item[aria-current]")).to_contain_text("made NaN")
    settle(page)
    before = page.locator(".list").inner_text()
    page.reload()
    expect(page.locator(".list")).to_have_text(before, use_inner_text=True)


def test_a_kernel_without_a_node_is_not_called_the_same(record, visit):
    for value in (1, np.nan):
        arrays = np.full((4, 4), value, "float32"), np.ones(4, "float32"), np.zeros((4, 4), "float32")
        record(call_kernel, scale_function(), *arrays, log_level=2)
    expect(visit("model").locator(".model tr").last.locator("td")).to_contain_text(["main", "has NaN", "NaN or inf"])


def test_the_html_pages_say_which_run_is_which_and_mark_a_nan(record, project, page):
    for label, sign in [("good<b>", 1), ("bad", -1)]:
        run = record(call_graph, layer(sign * np.ones((4, 8), "float32"), relax.op.sqrt), label=label, log_level=2)
    project.tracer("diff", "-o", "diff.html", status=1)
    page.goto((project.folder / "diff.html").as_uri())
    heads = ["- run 1 (good<b>)", "+ run 2 (bad)"]
    expect(page.locator(".runs tr").first.locator("th")).to_have_text(heads)
    expect(page.locator("details table").first.locator("th")).to_have_text(heads)
    expect(page.locator(".runs td")).to_contain_text([run.command, run.started[:19].replace("T", " ")])
    run.report("report.html")
    page.goto((project.folder / "report.html").as_uri())
    expect(page.get_by_text("made a NaN")).to_have_count(1)
    page.locator("p", has_text="the first NaN").get_by_role("link").click()
    expect(page.locator(":target")).to_contain_text("made a NaN call")
    expect(page.locator(":target")).to_contain_text("sqrt")
