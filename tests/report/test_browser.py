"""The page in Chromium. Without one this skips, unless PCSSL_TEST_BROWSER names it."""

import os
import shutil

import pytest

from tests.report.reading import AWKWARD

QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


def find_browser():
    if named := os.environ.get("PCSSL_TEST_BROWSER"):
        return shutil.which(named) or pytest.fail(f"PCSSL_TEST_BROWSER: there is no {named}")
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    pytest.importorskip("playwright")
    return next(filter(None, found), None) or pytest.skip("install Chromium")


def test_the_page_loads_alone_with_no_request_and_no_console_message(everything, tmp_path):
    executable = find_browser()
    from playwright.sync_api import sync_playwright

    address = shutil.copy(everything.path, tmp_path / "moved.html").as_uri()
    requests, complaints = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET, timeout=0)
        page = browser.new_context(offline=True, viewport={"width": 700, "height": 900}).new_page()
        page.set_default_timeout(300_000)
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "requestfailed"):
            page.on(event, lambda what: complaints.append(what))
        page.goto(address)

        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == len(everything.figures)
        assert min(widths) > 300
        assert AWKWARD[0] in page.inner_text("h1")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.get_by_role("link", name="Settings").click()
        folded = page.get_by_role("rowheader", name="optimizer.momentum")
        assert not folded.is_visible()
        page.get_by_text("The other settings").click()
        assert folded.is_visible()
        browser.close()
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert not complaints
