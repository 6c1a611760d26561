"""`tracer view` as a real server, and its page as a user has it."""

import contextlib
import json
import signal
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest
from harness import TRACER, wait_until
from playwright.sync_api import expect

LOGGING = {"log_level": 2, "debug_log_from_routines": True}
# Counts the requests that are under way, and notes what is written on a canvas.
_SPIES = """{
    const [fetched, pen] = [fetch, CanvasRenderingContext2D.prototype];
    const {fillText, scale} = pen;
    Object.assign(window, {waiting: 0, lastAnswer: 0});
    window.fetch = (address, options) => {
        if (address.includes("revision")) return fetched(address, options);
        waiting++;
        return fetched(address, options).finally(() => (waiting--, lastAnswer = performance.now()));
    };
    pen.scale = function (...factors) {  // Each drawing begins with this.
        this.canvas.written = [];
        scale.apply(this, factors);
    };
    pen.fillText = function (text, ...place) {
        this.canvas.written.push(text);
        fillText.call(this, text, ...place);
    };
}"""

expect.set_options(timeout=30_000)


class Viewer:
    def __init__(self, process, address):
        self.process, self.address = process, address
        self.root, self.token = address.split("?token=")

    def request(self, path, method="GET", token=None, **headers):
        """The status, the headers and the body. It sends the right token, unless it is given another."""
        query = urllib.parse.urlencode({"token": self.token if token is None else token})
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        request = urllib.request.Request(
            f"{self.root}{path}{'&' if '?' in path else '?'}{query}", headers=headers, method=method
        )
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
        except urllib.error.HTTPError as refused:
            response = refused
        with response:
            return response.status, response.headers, response.read()

    def ask(self, route, status=200, **parameters):
        query = urllib.parse.urlencode({name.rstrip("_"): value for name, value in parameters.items()})
        found, _, body = self.request(f"api/{route}?{query}")
        assert found == status, body
        return json.loads(body)


@pytest.fixture
def serve(project):
    """Starts a server on the project's database. It must end cleanly, having said nothing."""

    def stop(process):
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)

    def serve(*options):
        command = [*TRACER, "view", "--headless", "--port=0", *options]
        process = project.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        stack.callback(stop, process)
        return Viewer(process, process.stdout.readline().strip())

    with contextlib.ExitStack() as stack:
        yield serve


@pytest.fixture
def visit(serve, page):
    """Opens an address of a new server. The pages close before the server does."""
    page.context.add_init_script(_SPIES)

    def visit(address="", *options):
        page.viewer = serve(*options)
        page.goto(f"{page.viewer.address}#/{address}")
        return page

    yield visit
    for each in page.context.pages:
        each.close()


def go(page, address):
    page.evaluate("address => location.hash = `#/${address}`", address)
    settle(page)  # Or the view before it might pass for this one.


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def click(page, name):
    page.get_by_role("link", name=name).first.click()


def rows(page):
    return page.locator(".row .text")


def chosen(page):
    return page.locator(".row.chosen")


def marked_line(page):
    return page.locator(".half.chosen")


def figures(page):
    settle(page)
    return dict(page.locator(".figure").evaluate_all("all => all.map(each => each.innerText.split('\\n'))"))


def on_canvas(page):
    settle(page)
    return set(page.locator("canvas").evaluate("canvas => canvas.written"))


def settle(page):
    """Waits until the page has had all its answers for a while."""
    page.evaluate("lastAnswer = performance.now()")
    wait_until(lambda: page.evaluate("!waiting && performance.now() - lastAnswer > 300"))


def forget_failed_requests(page):
    page.errors[:] = [error for error in page.errors if not error.startswith("Failed to load resource")]
