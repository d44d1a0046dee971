"""Fixtures that open the page in headless Chromium."""

import shutil

import pytest

from benchmarks.server import run_server


@pytest.fixture(scope="module")
def browser():
    # The API tests do not require Playwright.
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    # Playwright's default switches disable background networking, updates and metrics uploads.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="package")
def server_url():
    with run_server() as (server_url, _):
        yield server_url


@pytest.fixture
def page(browser, server_url, tmp_path, monkeypatch):
    """The open page, in an empty working directory. Script errors and external requests fail."""
    monkeypatch.chdir(tmp_path)
    errors = []
    with browser.new_context(locale="en-GB", has_touch=True) as context:
        context.on("weberror", lambda web_error: errors.append(web_error.error))
        context.on(
            "request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url)
        )
        page = context.new_page()
        page.goto(server_url)
        yield page
    assert [error for error in errors if not str(error).startswith("data:")] == []
