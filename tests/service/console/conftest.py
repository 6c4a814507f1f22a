"""A headless Chromium, and a real server for it to talk to."""

import re
import shutil

import pytest

from tests.service.support import server_process

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
PATIENCE = 120_000  # milliseconds


# Playwright keeps an event loop running, so it must be gone before another module's tests begin.
@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    playwright.expect.set_options(timeout=PATIENCE)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    with server_process(tmp_path_factory.mktemp("console") / "store", "--workers=1") as client:
        yield client


@pytest.fixture
def visit(browser):
    """Opens a page. It may log no error but the `refusals`, and ask nothing of another origin."""
    context = browser.new_context(permissions=["clipboard-read"])
    context.set_default_timeout(PATIENCE)
    page = context.new_page()
    urls, errors, origins, expected = [], [], [], set()
    page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))

    def visit(server, path="", refusals=()):
        origins.append(str(server.base_url.join("/")))
        expected.update(refusals)
        page.goto(origins[-1] + path)
        return page

    yield visit
    context.close()
    assert [url for url in urls if not url.startswith(tuple(origins))] == []
    assert {_status_in(error) or error for error in errors} == expected


def _status_in(error):
    match = re.match(r"Failed to load resource: the server responded with a status of (\d+)", error)
    return match and int(match[1])
