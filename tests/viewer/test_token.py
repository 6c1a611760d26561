"""Only those who have the printed address can read the database."""

import contextlib
import signal
import socket
import socketserver
import stat
import subprocess
import sys
import threading
import urllib.parse
from pathlib import Path

import pytest
from browser import browsers, page  # noqa: F401
from harness import TRACER, wait_until
from playwright.sync_api import expect
from viewing import Viewer, serve  # noqa: F401

import tracer
from tracer.viewer.app import ROUTES

# ruff: noqa: F811
expect.set_options(timeout=30_000)


@pytest.fixture(autouse=True)
def database(record):
    record(tracer.get_logger().info, "private words")


def shows(page, text="private words"):
    expect(page.locator("main")).to_contain_text(text)


def forget_refusals(page):
    page.close()
    page.errors[:] = [error for error in page.errors if "403" not in error]


@contextlib.contextmanager
def forwarded(port):
    """Another local port that leads to this one, as `ssh -L` makes."""

    def pour(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def handle(near, *_):
        with socket.create_connection(("127.0.0.1", port)) as far:
            threading.Thread(target=pour, args=[near, far], daemon=True).start()
            pour(far, near)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handle) as tunnel:
        tunnel.daemon_threads = True
        threading.Thread(target=tunnel.serve_forever, daemon=True).start()
        try:
            yield tunnel.server_address[1]
        finally:
            tunnel.shutdown()


def test_no_route_answers_without_the_token(serve):
    viewer, other = serve(), serve()
    for token in ("", "é", viewer.token[:-1], other.token):
        assert {viewer.request(f"api/{route}?run=1", token=token)[0] for route in ROUTES} == {403}
    assert viewer.token.encode() not in b"".join(viewer.request(path, token="")[2] for path in ("", "api.js"))


def test_a_visitor_without_the_token_is_told_what_to_do(serve, page):
    page.goto(f"{serve().root}#/tree")
    shows(page, "Open the whole address that tracer view printed")
    expect(page.locator(".trouble")).to_contain_text("Open the whole address")
    assert "private words" not in page.content() and "debug.db" not in page.content()
    forget_refusals(page)


def test_links_reloads_and_several_viewers(serve, page, record):
    record(tracer.get_logger().info, "other words", db="other.db")
    first, second = serve(), serve("--db=other.db")
    page.goto(first.address)
    page.get_by_role("link", name="1", exact=True).click()
    shows(page)
    link = page.url
    page.goto(f"{second.address}#/tree")
    shows(page, "other words")
    for address in (f"{first.root}#/tree", f"{first.root}?token=earlier#/tree"):
        page.goto(address)
        page.reload()
        shows(page)
    assert page.context.cookies() == []  # They would go to any server on this machine.
    with page.context.browser.new_page() as elsewhere:
        elsewhere.goto(link)
        shows(elsewhere)
    forget_refusals(page)


def test_a_forwarded_port(serve, page):
    viewer = serve()
    with forwarded(urllib.parse.urlsplit(viewer.address).port) as port:
        page.goto(f"http://localhost:{port}/?token={viewer.token}#/tree")
        shows(page)
        page.close()


def test_the_browser_gets_the_token_through_a_private_file(project, monkeypatch, page):
    project.write("browser", '#!/bin/sh\necho "$@" > draft && mv draft opened').chmod(0o755)
    monkeypatch.setenv("BROWSER", str(project.folder / "browser"))
    with project.start(*TRACER, "view", "--port=0", stdout=subprocess.PIPE) as server:
        try:
            viewer = Viewer(server, server.stdout.readline().strip())
            wait_until(Path("opened").exists)
            opened = Path("opened").read_text().strip()
            file = Path(opened.removeprefix("file://"))
            assert viewer.token not in opened and stat.S_IMODE(file.stat().st_mode) == 0o600
            page.goto(opened)
            expect(page.get_by_role("link", name="1", exact=True)).to_be_visible()
            page.close()
        finally:
            server.terminate()
    assert not file.exists()


def test_from_python_inside_an_event_loop_as_in_a_notebook(project):
    source = """
        import asyncio, signal, tracer
        signal.signal(signal.SIGINT, signal.default_int_handler)
        tracer.configure(headless=True)
        async def cell():
            tracer.view(port=0)
        asyncio.new_event_loop().run_until_complete(cell())
        print("next cell")
    """
    with project.start(sys.executable, project.write("cell.py", source), stdout=subprocess.PIPE) as kernel:
        try:
            viewer = Viewer(kernel, kernel.stdout.readline().strip())
            assert [viewer.request("api/runs", token=token)[0] for token in ("", viewer.token)] == [403, 200]
        finally:
            kernel.send_signal(signal.SIGINT)
        assert kernel.stdout.read() == "next cell\n"
