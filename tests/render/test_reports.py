import contextlib
import html
import os
import re
from pathlib import Path

import onnx
import pytest
from browser import browsers, page  # noqa: F401
from harness import ROOT, refusal
from markdown_it import MarkdownIt
from programs import call_graph, layer

import tracer
from tracer.log import state

log = tracer.get_logger()
markdown = MarkdownIt("gfm-like", {"linkify": False, "html": True})

HOSTILE = [
    "<script>alert(1)</script><img src=x onerror=alert(2)>",
    "</pre></details></summary><!-- &amp;",
    "**bold** _it_ [a](http://example.invalid) ![b](c) # @someone #12 | ~~x~~ \\",
    "`one` ``two`` ```",
    "[bold red]rich[/]",
    "  indented  ",
]


def hostile():
    for text in HOSTILE:
        with tracer.scope(text):
            log.info(f"{text}\n```\n{text}", **{text: 1})
    log.info("\x1b[2J\x1b]8;;x\x07\r\u202e\udc80")


def nested():
    with tracer.scope("outer"):
        with tracer.scope("middle"), tracer.scope("inner"):
            log.info("needle")
        with tracer.scope("wide"):
            for step in range(5):
                log.info("step", step=step)


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_no_report_can_steer_a_terminal(record, format):
    report = record(hostile, label="\x1b[31m").report(format=format)
    assert "\\x1b[2J" in report and not set(report) & set("\x1b\x07\r\u202e\udc80")


@pytest.mark.parametrize("settings", [{}, {"debug_highlight_pcre": "[<`*]", "toc_entry_minimal_size": 0}])
def test_logged_text_stays_text_in_markdown(record, settings):
    run = record(hostile, label=HOSTILE[2])
    rendered = markdown.render(run.report(format="markdown", location_format="no_location", **settings))
    assert set(re.findall(r"<(\w+)", rendered)) <= {"h2", "h3", "p", "ul", "li", "code", "pre", "ins", "b", "a"}
    assert all(address.startswith("#user-content-e") for address in re.findall('href="(.*?)"', rendered))
    outside_code = re.sub(r"<code.*?</code>", "", rendered, flags=re.DOTALL)
    assert not re.search("@someone|#12|example", outside_code)
    seen = html.unescape(re.sub("<.*?>", "", rendered))
    assert all(seen.count(text) >= 4 for text in HOSTILE)


def test_markdown_has_a_tree_tables_and_diffs(record):
    report = record(call_graph, layer()).report(format="markdown")
    tokens = markdown.parse(report)
    assert max(token.level for token in tokens if token.type == "list_item_open") >= 7
    assert sum(token.type == "table_open" for token in tokens) == 3
    diffs = [token.content for token in tokens if token.type == "fence" and token.info == "diff"]
    assert re.search(r"^- .*R\.nn\.relu", diffs[0], re.MULTILINE)
    assert len(report) < 65_536


def test_logged_text_stays_text_in_a_browser(project, record, page):  # noqa: F811
    record(hostile, label=HOSTILE[0]).report("r.html", debug_highlights="alert|pre")
    page.goto((project.folder / "r.html").as_uri())
    assert page.locator("script, img").count() == 0
    assert all(page.inner_text("#tree").count(text) >= 4 for text in HOSTILE)
    assert set(page.locator("mark").all_inner_texts()) == {"alert", "pre"}


def test_the_page_of_a_compile(project, record, page):  # noqa: F811
    run = record(call_graph, layer())
    run.report("r.html", hyperlink_prefix="https://example.invalid/")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (project.folder / "r.html").as_uri())
    assert requests == [address]

    widths = [bar.bounding_box()["width"] for bar in page.locator("table").first.locator(".bar div").all()]
    assert len(widths) == 10 and widths == sorted(widths, reverse=True) and widths[0] > widths[-1]
    removed = page.locator("del", has_text="R.nn.relu")
    assert not removed.is_visible()
    page.locator("nav a", has_text="LegalizeOps").click()
    page.locator(":target").click()
    assert removed.is_visible()
    colours = {
        page.locator(tag).first.evaluate("e => getComputedStyle(e).backgroundColor") for tag in ("ins", "del", "h1")
    }
    assert len(colours) == 3
    idle = page.locator("#tree p", has_text="LoopPartition")
    assert not idle.is_visible()
    idle.locator("xpath=../summary").click()
    assert idle.is_visible()


def test_resnet_50_fits_a_few_screens_and_a_small_page(project, page):  # noqa: F811
    model = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
    project.tracer("run", "--debug-backend=html", ROOT / "benchmarks/compile_model.py", model)
    assert len(project.tracer("show").stdout.splitlines()) < 100
    report = project.folder / "log_files/debug-1.html"
    assert report.stat().st_size < 5e6
    assert len(project.last().report(format="markdown")) < 65_536
    page.goto(report.as_uri())
    # What a browser need not lay out cannot stall it.
    laid_out = page.evaluate("[...document.querySelectorAll('#tree *')].filter(each => each.checkVisibility()).length")
    assert laid_out < 1000 < page.locator("ins").count()


def test_ir_past_the_budget_is_counted_and_all_lifts_it(record, monkeypatch):
    monkeypatch.setattr("tracer.render.run.report_html._IR_BUDGET", 5000)
    run = record(call_graph, layer())
    small, whole = run.report(format="html"), run.report(format="html", everything=True)
    assert ("cut short or left out: tracer ir 1 --after" in small, "left out" in whole) == (True, False)
    assert small.count("<ins>") < whole.count("<ins>") / 2


def test_a_long_list_opens_in_parts(project, record, page):  # noqa: F811
    def program():
        with tracer.scope("long"):
            for step in range(2500):
                log.info("step", step=step)
        log.info("after")

    record(program).report("r.html")
    page.goto((project.folder / "r.html").as_uri())
    assert (page.locator("#tree p").count(), page.locator("#tree p:visible").count()) == (2501, 1001)
    assert "after" in page.inner_text("#tree > p")


def test_scopes_nested_ten_thousand_deep(project, record, page):  # noqa: F811
    def program():
        with contextlib.ExitStack() as stack:
            for _ in range(10_000):
                stack.enter_context(tracer.scope("level"))
            log.info("bottom")

    run = record(program)
    text = project.tracer("show", "--debug-highlights=bottom", "--debug-log-prune-upto=99999").stdout
    assert "[10001] info bottom" in text and len(text) < 3e6
    assert "(depth 10001)" in markdown.render(run.report(format="markdown"))
    run.report("r.html")
    page.goto((project.folder / "r.html").as_uri())
    assert page.locator("#tree p", has_text="[10001] info bottom").count() == 1


def contents(run, **thresholds):
    listed = re.search(r"Contents\n(.*?)\n?\n\S*scope", run.report(time_tagged="not_tagged", **thresholds), re.DOTALL)
    in_page = re.findall(r'<a href="#e\d+".*?>(.*?)</a>', run.report(format="html", **thresholds))
    assert listed[1].split() == in_page
    return in_page


def test_a_scope_enters_the_contents_when_it_exceeds_every_threshold(record):
    run = record(nested)
    assert contents(run, toc_entry_minimal_depth=0) == ["outer", "middle", "inner", "wide"]
    assert contents(run, toc_entry_minimal_depth=1) == ["outer", "middle"]
    assert contents(run, toc_entry_minimal_size=2) == ["outer", "wide"]
    assert contents(run, toc_entry_minimal_size=2, toc_entry_minimal_depth=1) == ["outer"]
    longest = max(entry.seconds for entry in run.entries() if entry.text in ("middle", "wide"))
    assert contents(run, toc_entry_minimal_span=f"{longest * 1e6 + 0.001}us") == ["outer"]
    assert "Contents" not in run.report()


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_the_contents_tell_scopes_of_one_name_apart(format):
    with tracer.record() as run:
        for number in (1, 2):
            with tracer.scope("epoch", number=number):
                log.info("step")
    listed = re.search("Contents(.*?)scope", run.report(format=format, toc_entry_minimal_size=0), re.DOTALL)[1]
    assert re.findall(r"epoch number=(\d)", listed) == ["1", "2"]


@pytest.mark.parametrize(
    ("prefix", "path", "address"),
    [
        ("./", "r.html", "./my%20code/a.py#L3"),
        ("./", "log_files/r.html", "../my%20code/a.py#L3"),
        ("https://example.invalid/blob/main/", "r.html", "https://example.invalid/blob/main/my%20code/a.py#L3"),
        ("vscode://file/home/me/", "r.html", "vscode://file/home/me/my%20code/a.py:3:5"),
        ('x"><b>', "r.html", "x%22%3E%3Cb%3Emy%20code/a.py#L3"),
        ("JavaScript:alert(1)//", "r.html", None),
    ],
)
def test_links_to_source(project, record, prefix, path, address):
    source = project.write("my code/a.py", "import tracer\nif True:\n    tracer.get_logger().info('x')")
    run = record(exec, compile(source.read_text(), str(source), "exec"), {})
    run.report(path, hyperlink_prefix=prefix)
    assert re.findall(r'<a href="([^#].*?)">my code', (project.folder / path).read_text()) == [address] * bool(address)


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_a_report_opens_on_the_verdict_of_blame(record, format):
    def program():
        log.info("first")
        state.recorder.note("FuseOps broke main\nat C[0]", blame={"pass": "FuseOps"})

    report = record(program).report(format=format)
    assert report.count("FuseOps broke main") == 1
    assert report.index("FuseOps broke main") < report.index("at C[0]") < report.index("first", report.index("at C[0]"))


@pytest.mark.parametrize(("backend", "suffix"), [("text", "txt"), ("markdown", "md"), ("html", "html")])
def test_a_back_end_writes_its_report_and_leaves_other_files_alone(project, record, backend, suffix):
    mine = project.write(f"log_files/debug-1.{suffix}", "mine")
    run = record(nested, debug_backend=backend, debug_highlights="needle", debug_log_prune_upto=2)
    written = (project.folder / f"log_files/debug-1.2.{suffix}").read_text()
    assert ("needle" in written, "wide" in written, mine.read_text()) == (True, False, "mine")
    assert sum(entry.text == "step" for entry in run.entries()) == 5


def test_trouble_with_a_report_is_not_the_programs(project):
    project.write("program.py", "print('a' * 5000 + '!')")
    done = project.tracer("run", "--debug-backend=html", r"--debug-highlight-pcre=(a|aa)+(a*)*\1$", "program.py")
    assert "run 1 is saved, but has no report: debug_highlight_pcre: the pattern '(a|aa)+" in done.stderr
    assert (project.last().status, os.listdir("log_files").count("debug-1.html")) == ("ok", 0)


def test_the_command(project, record):
    run = record(nested)
    assert project.tracer("report").stdout == run.report()
    assert project.tracer("report", "--format=markdown").stdout.startswith("## Run 1")
    assert "wrote out/r.html" in project.tracer("report", "-o", "out/r.html").stderr
    assert (project.folder / "out/r.html").read_text().startswith("<!DOCTYPE html>")
    assert "is a database" in project.refusal("report", "-o", "log_files/debug.db")
    assert "cannot write out" in project.refusal("report", "-o", "out")
    assert "Choose from: text, markdown, html" in refusal(run.report, format="pdf")
    assert "Did you mean debug_highlights" in refusal(run.report, highlights="x")


def test_a_run_and_a_comparison_in_a_notebook(record, page):  # noqa: F811
    def program(text):
        log.info(text)
        for _ in range(500):
            log.info(text * 100)

    a, b = (record(program, text) for text in HOSTILE[:2])
    cells = [b._repr_html_(), tracer.diff(a, b, everything=True)._repr_html_()]
    assert max(map(len, cells)) < 50_000
    page.set_content("".join(cells))
    assert set(page.eval_on_selector_all("body *", "all => all.map(each => each.localName)")) == {"pre", "span"}
    run, comparison = page.locator("pre").all_inner_texts()
    assert run.startswith("run 2") and HOSTILE[1] in run and run.endswith("has the rest")
    assert comparison.startswith("run 2 differs from run 1") and HOSTILE[0] in comparison
