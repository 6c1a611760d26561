"""A page in Chromium or Firefox. Import the fixtures: `from browser import browsers, page  # noqa: F401`."""

import contextlib
import functools
import os
import shutil

import pytest

_NAMES = {
    "chromium": ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable"),
    "firefox": ("firefox", "firefox-esr"),
}

in_both_browsers = pytest.mark.parametrize("page", _NAMES, indirect=True)


@pytest.fixture(scope="module")
def browsers():
    """For one module, since Playwright keeps an event loop running, and other tests start their own."""
    from playwright.sync_api import sync_playwright

    @functools.cache
    def started(kind):
        if not (path := next(filter(None, map(shutil.which, _NAMES[kind])), None)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"none of {', '.join(_NAMES[kind])} is installed")
        # Without this channel, Playwright drives only its own build of Firefox.
        options = {"channel": "moz-firefox"} if kind == "firefox" else {}
        return stack.enter_context(getattr(playwright, kind).launch(executable_path=path, **options))

    with sync_playwright() as playwright, contextlib.ExitStack() as stack:
        yield started


@pytest.fixture
def page(browsers, request):
    """The test fails if anything is left in `page.errors`: console errors, uncaught exceptions and dialogs."""
    context = browsers(getattr(request, "param", "chromium")).new_context(viewport={"width": 1400, "height": 900})
    errors = []

    def watch(page):
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: (errors.append(f"a dialog opened: {dialog.message}"), dialog.dismiss()))

    context.on("page", watch)
    page = context.new_page()
    page.errors = errors
    yield page
    context.close()
    assert errors == []
