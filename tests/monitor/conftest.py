import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.brokers import skip_unless
from tests.monitor.output_topics import OutputTopics


@pytest.fixture
def output_topics(bootstrap, topic):
    return OutputTopics(bootstrap, topic)


# Playwright runs an event loop in this thread, so it must stop before other modules' tests.
@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    skip_unless(executable, "Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    """A page that fails the test on a script error, CSP violation or cross-origin request."""
    page = browser.new_page(viewport={"width": 1400, "height": 900}, timezone_id="UTC")
    errors, urls = [], []
    page.on("pageerror", errors.append)
    page.on(
        "console",
        lambda line: line.type == "error" and "net::" not in line.text and errors.append(line.text),
    )
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page_url = page.url.partition("#")[0]
    page.close()
    assert not errors
    assert all(url.startswith((page_url, "data:")) for url in urls)
