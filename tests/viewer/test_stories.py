"""Each story of the tutorial in the viewer alone, from the list of runs to the cause."""

import os

import pytest
from browser import browsers, in_both_browsers, page  # noqa: F401
from harness import ROOT, Project
from playwright.sync_api import expect
from viewing import chosen, click, go, marked_line, on_canvas, press, serve, visit  # noqa: F401

# ruff: noqa: F811, RUF001
pytestmark = in_both_browsers
COMMANDS = [
    ("run --label good low_rank_layer.py", 0),
    ("run --skip ExpandMatmulOfSum low_rank_layer.py --expand", 0),
    ("run low_rank_layer.py --expand", 0),
    ("blame low_rank_layer.py --expand", 1),
    ("run --log-level=2 --debug-log-from-routines masked_softmax.py", 0),
    ("blame last_token.py", 1),
    ("run --label quick tuned_projections.py", 0),
    ("run tuned_projections.py --combine", 0),
]
OVERFLOWING = 'lv: R.Tensor((2, 4), dtype="float16") = R.matmul(x, w'


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("stories"))
    for command, status in COMMANDS:
        words = [ROOT / "examples" / word if word.endswith(".py") else word for word in command.split()]
        path = os.devnull if "last_token" in command else str(ROOT / "tests/without_torch")
        project.tracer(*words, status=status, env={"PYTHONPATH": path})
    return project.folder / "log_files/debug.db"


@pytest.fixture
def after_clicks(database, visit):
    """Clicks a link in a run's row, and then each of the others."""

    def after_clicks(run, first, *others):
        page = visit("runs", f"--db={database}")
        page.locator("tbody tr").nth(len(COMMANDS) - run).get_by_role("link", name=first).click()
        for name in others:
            click(page, name)
        return page

    return after_clicks


def test_right_yesterday_takes_two_clicks(after_clicks):
    """Run 2 is an experiment, so it is not what run 3 is compared with."""
    page = after_clicks(3, "Compare with 1", "What ExpandMatmulOfSum changed")
    expect(marked_line(page)).to_contain_text(OVERFLOWING)
    go(page, "compare?run=3")
    expect(page.get_by_label("The other run")).to_have_value("1")
    page.get_by_label("The other run").select_option(label="run 2 · experiment")
    for address, part in [("compare?run=3&with=2", ".toolbar"), ("time?run=2", "header"), ("runs", "tbody")]:
        go(page, address)
        expect(page.locator(f"{part} .experiment")).to_have_text("experiment: --skip ExpandMatmulOfSum")


def test_a_guilty_pass_takes_one_click_and_is_marked(after_clicks):
    page = after_clicks(4, "the pass ExpandMatmulOfSum breaks main")
    expect(marked_line(page)).to_contain_text(OVERFLOWING)
    expect(page.locator(".item", has_text="named by blame")).to_contain_text("ExpandMatmulOfSum")
    click(page, "The wrong element")
    expect(page.locator(".cell h2")).to_have_text("output[1, 0] = inf")
    press(page, "1")
    expect(chosen(page)).to_contain_text("named by blamepass ExpandMatmulOfSum")


def test_never_right_takes_two_clicks(after_clicks):
    page = after_clicks(5, "5", "The first NaN")
    expect(page.locator("h1")).to_contain_text("weights (masked_softmax.py:18)")
    expect(page.locator(".cell")).to_contain_text("= nan = kept[1, 0]{=0.00} / total[1, 0]{=0.00}")
    expect(page.locator(".cell")).to_contain_text("an input: mask[1, 0] of main")


def test_right_in_pytorch_takes_one_click(after_clicks):
    page = after_clicks(6, "the PyTorch importer breaks the node select")
    expect(page.locator(".model .chosen")).to_contain_text("select aten.select.int ✕ named by blame")
    expect(page.locator(".details .title")).to_contain_text("last_token.py:12")
    click(page, "Its line in the IR")
    expect(marked_line(page)).to_contain_text("R.take(lv3, R.const(-1")


def test_quick_yesterday_takes_two_clicks(after_clicks):
    page = after_clicks(8, "Compare with 7", "What CombineParallelMatmul changed")
    expect(marked_line(page)).to_contain_text("R.concat((wq, wk)")
    press(page, "5")
    expect(page.locator(".report")).to_contain_text("run 8 is slower than run 7")
    expect(page.locator(".report")).to_contain_text("no tuning record matched")
    expect(page.locator(".costs tr", has_text="concatenate").locator("td")).to_contain_text(["–", "× 10"])
    assert {text.partition(":")[0] for text in on_canvas(page) if "MainThread" in text} == {"run 7", "run 8"}
    click(page, "What CombineParallelMatmul changed")
    expect(marked_line(page)).to_contain_text("R.concat((wq, wk)")
