from browser import browsers, page  # noqa: F401
from harness import ROOT
from playwright.sync_api import expect
from viewing import click, marked_line, serve  # noqa: F401

# ruff: noqa: F811


def test_a_finding_is_drawn_and_marked_in_the_ir_of_its_own_compile(project, serve, page):
    project.tracer("sanitize", ROOT / "examples/shared_transpose.py", "--both", status=1)
    page.goto(serve().address)
    page.get_by_role("link", name="1 finding in transpose").click()
    expect(page.locator("h1")).to_contain_text("race on tile in transpose")
    expect(page.locator(".thread-map line")).to_have_count(2 * 64)
    expect(page.locator(".thread-map line.faulty")).to_have_text(["1 writes tile[0, 1]", "8 reads tile[0, 1]"])
    expect(page.locator(".excerpt .flagged")).to_have_count(2)

    page.locator(".finding h2 a").click()
    expect(page.locator(".half.chosen[data-flagged]")).to_contain_text("tile[threadIdx_x] = A[threadIdx_x]")
    page.locator("a.sign").first.click()
    expect(page.locator(".thread-map")).to_be_visible()

    page.go_back()
    page.locator(".item", has_text="tirx.FlattenBuffer").first.click()
    expect(page.locator(".half.added").first).to_be_visible()
    expect(page.locator(".half[data-flagged]")).to_have_count(0)
    page.close()


WIDENED = """
    import tvm
    from tvm.script import tirx as T

    def kernel(threads):
        @T.prim_func(s_tir=True)
        def double(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
            for t in T.thread_binding(threads, thread="threadIdx.x"):
                B[t] = A[t % 8] * 2
        return tvm.IRModule({"double": double})

    widen = tvm.transform.module_pass(lambda *_: kernel(16), opt_level=0, name="Widen")
    tvm.compile(widen(kernel(8)), tvm.target.Target({"kind": "cuda", "arch": "sm_80"}))
"""


def test_a_finding_leads_to_the_pass_that_brought_it_in(project, serve, page):
    project.tracer("sanitize", project.write("widened.py", WIDENED), status=1)
    page.goto(serve().address)
    click(page, "1 finding in double")
    click(page, "What Widen changed")
    expect(page.locator("h1")).to_have_text("Widen")
    expect(marked_line(page)).to_be_visible()
    expect(page.locator(".item[aria-current]")).to_contain_text("sanitizer")
    page.close()
