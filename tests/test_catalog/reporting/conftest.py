import pytest
from playwright.sync_api import sync_playwright

import catalog

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser(find_program):
    with sync_playwright() as playwright:
        path = find_program("chromium")
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser):
    """Open a file offline, and fail on any script error, console message or network request."""
    page, errors = browser.new_page(offline=True, viewport={"width": 1280, "height": 800}), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or errors.append(r.url))
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert errors == []


@pytest.fixture(scope="session")
def probe_report(phantom_study, probe_runs, tmp_path_factory):
    return catalog.report(phantom_study, tmp_path_factory.mktemp("report") / "a.html", probe_runs)
