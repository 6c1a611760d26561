from browser import browsers, page  # noqa: F401
from harness import ROOT
from playwright.sync_api import expect
from viewing import serve  # noqa: F401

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
