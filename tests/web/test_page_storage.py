"""Browser tests of the images and corrections that the page keeps in IndexedDB."""

import zipfile
from pathlib import Path

from playwright.sync_api import expect

from tests.web.page_actions import (
    SINGLE_PLATE,
    download_file,
    download_labels,
    download_results,
    open_tab,
    upload_images,
    write_image_files,
)

COUNT_RECORDS_SCRIPT = """async () => {
    const wait = (request) => new Promise((resolve) => {
        request.onsuccess = () => resolve(request.result);
    });
    const database = await wait(indexedDB.open((await indexedDB.databases())[0].name));
    const count = (name) => wait(database.transaction(name).objectStore(name).count());
    return Promise.all([...database.objectStoreNames].map(count));
}"""


def test_new_tab_restores_images_and_edits_until_cleared(page):
    cards = upload_images(page, SINGLE_PLATE, [], SINGLE_PLATE)
    expected_content = Path("照片 0.png").read_bytes()
    page.route("**/api/explain", lambda route: route.abort())
    page.set_input_files("#files", write_image_files(["沪B54321"]))
    page.locator(".read .text").first.fill("京A12346")
    page.locator(".read .checked").nth(1).check()
    cards[2].locator("+ article .remove").click()
    expected = download_results(page)[:2]
    server_url = page.url
    page.close()  # this runs no unload handler, as in a crash

    tab = page.context.new_page()
    tab.goto(server_url)
    expect(tab.locator(".read h2")).to_have_text(["照片 0 (2).png", "照片 0.png", "照片 1.png"])
    expect(tab.locator("#unsaved")).to_have_text("Unsaved: 2")
    *restored, resumed = download_results(tab)
    assert (restored, resumed["plate"]) == (expected, "沪B54321")
    with zipfile.ZipFile(download_file(tab, "#download-set")) as archive:
        assert archive.read("1_照片_0.png") == expected_content

    for button_name, expected_count in [("Cancel", 3), ("Delete", 0)]:
        tab.click("#clear")
        tab.get_by_role("button", name=button_name).click()
        other_tab = open_tab(tab)
        expect(other_tab.locator(".card")).to_have_count(expected_count)
    expect(other_tab.locator("#empty-list")).to_be_visible()
    assert other_tab.evaluate(COUNT_RECORDS_SCRIPT) == [0, 0, 0]


def test_two_tabs_share_edits_and_late_result_keeps_correction(page):
    tab, held_routes = open_tab(page), []
    tab.route("**/api/explain", lambda route: held_routes.append(route))
    with tab.expect_request("**/api/explain"):
        tab.set_input_files("#files", write_image_files(SINGLE_PLATE))
    page.fill(".text", "京A12346")
    expect(tab.locator(".text")).to_have_value("京A12346")
    with tab.expect_response("**/api/explain"):
        tab.unroute("**/api/explain")
    tab.fill(".text", "京A12347")
    expect(page.locator(".text")).to_have_value("京A12347")  # although it has the focus
    page.click(".remove")
    expect(tab.locator(".card")).to_have_count(0)
    page.click(".undo")
    expect(tab.locator(".card")).to_have_count(1)
    assert [row["plate"] for row in download_labels(tab)] == ["京A12347"]
    expect(page.locator("#unsaved")).to_be_hidden()


def test_full_storage_is_reported_and_recovers_when_quota_is_raised(page, server_url):
    session, origin = page.context.new_cdp_session(page), server_url.rstrip("/")
    session.send("Storage.overrideQuotaForOrigin", {"origin": origin, "quotaSize": 200_000})
    upload_images(page, SINGLE_PLATE)
    page.fill(".text", "京A12346")
    expect(page.locator("#storage-notice")).to_be_visible()
    assert [row["plate"] for row in download_labels(page)] == ["京A12346"]
    session.send("Storage.overrideQuotaForOrigin", {"origin": origin})
    expect(page.locator("#storage-notice")).to_be_hidden()
    expect(open_tab(page).locator(".text")).to_have_value("京A12346")


def test_refused_storage_is_reported_and_downloads_work(page):
    page.add_init_script("indexedDB.open = () => { throw new DOMException('', 'SecurityError') }")
    page.reload()
    upload_images(page, SINGLE_PLATE)
    page.fill(".text", "京A12346")
    expect(page.locator("#storage-notice")).to_be_visible()
    assert [row["plate"] for row in download_labels(page)] == ["京A12346"]
