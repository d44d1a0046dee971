"""Browser tests with a server that is stopped, unresponsive or busy, or requires a token."""

import signal
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from benchmarks.server import run_server
from tests.web.page_actions import (
    SINGLE_PLATE,
    click,
    download_labels,
    download_results,
    type_text,
    upload_images,
    write_image_files,
)


def test_page_after_server_restart_resumes_reading_and_validation(page):
    forwarded_routes, blocked_routes = [], []

    def forward_first_eight(route):
        (forwarded_routes if len(forwarded_routes) < 8 else blocked_routes).append(route)
        if route in forwarded_routes:
            route.continue_()

    with run_server() as (server_url, _):
        page.goto(server_url)
        page.route("**/api/explain", forward_first_eight)
        page.set_input_files("#files", write_image_files(SINGLE_PLATE) * 40)
        expect(page.locator(".card.read")).to_have_count(8)
    for route in blocked_routes:
        route.continue_()
    page.unroute("**/api/explain")
    expect(page.locator("#server-notice")).to_contain_text("does not answer")
    type_text(page.locator(".text").first, "京a·12346")
    expect(page.locator("#status")).to_have_text("Photos done: 8 / 40")
    with run_server("--port", str(urlsplit(server_url).port)):
        expect(page.locator(".card.read")).to_have_count(40)
        expect(page.locator("#server-notice")).to_be_hidden()
        assert [row["plate"] for row in download_labels(page)] == ["京A12346"]


def test_downloads_with_unresponsive_server_succeed(page):
    with run_server() as (server_url, process):
        page.goto(server_url)
        (card,) = upload_images(page, SINGLE_PLATE)
        process.send_signal(signal.SIGSTOP)
        try:
            type_text(card.locator(".text"), "京A12346")
            assert [(row["plate"], row["status"]) for row in download_results(page)] == [
                ("京A12346", "unverified")
            ]
            assert [row["plate"] for row in download_labels(page)] == ["京A12346"]
            expect(page.locator("#download-warnings")).to_contain_text("照片 0.png")
            expect(page.locator("#server-notice")).to_be_visible()
        finally:
            process.send_signal(signal.SIGCONT)
        expect(card).to_contain_text("Corrected from")
        expect(page.locator("#server-notice")).to_be_hidden()


@pytest.mark.parametrize(("status", "message"), [(503, "busy"), (502, "does not answer")])
def test_page_busy_or_gateway_error_retries(status, message, page):
    page.route("**/api/**", lambda route: route.fulfill(status=status))
    click(page.locator("#sample"))
    expect(page.locator("#server-notice")).to_contain_text(message)
    page.unroute("**/api/**")
    expect(page.locator(".card.read")).to_have_count(1)


def test_page_repeatedly_aborted_upload_is_marked_failed(page):
    page.route("**/api/explain", lambda route: route.abort())
    page.set_input_files("#files", write_image_files(SINGLE_PLATE))
    expect(page.locator(".card.failed")).to_have_count(1)
    expect(page.locator("#server-notice")).to_be_hidden()


def test_page_behind_prefix_stripping_proxy_works_without_trailing_slash(page, server_url):
    prefix = f"{server_url}api/plates"

    def strip_prefix(route):
        if not route.request.url.startswith(prefix):
            return route.fulfill(status=404)
        path = route.request.url.removeprefix(prefix).lstrip("/")
        return route.fulfill(response=route.fetch(url=server_url + path))

    upload_images(page, [])
    page.route("**/*", strip_prefix)
    page.goto(prefix, wait_until="commit")
    expect(page.locator("#empty-list")).to_be_visible()  # each path has its own storage
    assert page.url == f"{prefix}/"


def test_token_dialog_reports_wrong_token_and_can_be_cancelled(page):
    dialog, field = page.locator("#token"), page.locator("#token input")
    with run_server("--token", "open-sesame") as (server_url, _):
        page.goto(server_url)
        page.set_input_files("#files", write_image_files(SINGLE_PLATE) * 5)
        expect(dialog).to_be_visible()
        expect(dialog.locator(".error")).to_be_hidden()
        for wrong_token, cancel in [
            ("open-barley", lambda: click(page.locator("#cancel"))),
            ("芝麻开门", lambda: page.keyboard.press("Escape")),
        ]:
            field.fill(wrong_token)
            with page.expect_response("**/api/explain"):
                field.press("Enter")
            expect(dialog.locator(".error:visible")).to_contain_text("wrong")
            cancel()
            page.wait_for_timeout(500)
            expect(dialog).to_be_hidden()
            expect(page.locator("#status")).to_have_text("Photos done: 0 / 5")
            click(page.locator("#enter-token"))
        field.fill(" open-sesame ")
        field.press("Enter")
        expect(page.locator(".card.read")).to_have_count(5)
        expect(page.locator("#server-notice")).to_be_hidden()
