"""Browser tests of adding and displaying images."""

import re
from pathlib import Path

import pytest
from cusvm_plates.files import save_image
from PIL import Image
from playwright.sync_api import expect

from tests.web.page_actions import (
    PHONE_VIEWPORT,
    click,
    download_labels,
    download_results,
    type_text,
    upload_images,
    write_image_files,
)


def test_page_sample_by_keyboard_on_phone_renders_in_chinese(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    for key in ("Tab", "Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("车牌识别")
    expect(page.locator("polygon.accepted")).to_have_count(1)
    assert page.locator(".characters b").all_inner_texts() == list(page.input_value(".text"))
    assert page.locator(".timings dt").all_inner_texts() == ["定位", "对齐", "验证", "识别"]
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize(
    "event", ["ClipboardEvent('paste', {clipboardData})", "DragEvent('drop', {dataTransfer})"]
)
def test_page_pasted_or_dropped_image_is_read(event, page):
    page.evaluate(f"""async () => {{
        const dataTransfer = new DataTransfer(), clipboardData = dataTransfer;
        dataTransfer.items.add(new File([await (await fetch("api/sample")).blob()], "a.jpg"));
        document.dispatchEvent(new {event});
    }}""")
    expect(page.locator("polygon.accepted")).to_have_count(1)


def test_page_file_names_and_corrections_are_escaped(page, sample_image):
    name = '=1+1,"$&<img src=x onerror=alert(1)>.png'
    save_image(name, sample_image)
    page.set_input_files("#files", name)
    expect(page.locator(".card.read h2")).to_have_text(name)
    type_text(page.locator(".text"), "=2+2")
    (row,) = download_results(page)
    assert (row["file"], row["typed"], row["read_as"]) == (f"'{name}", "'=2+2", "京A12345")
    expect(page.locator("#download-warnings")).to_contain_text(name)


def test_page_format_unsupported_by_browser_shows_preview(page, sample_image):
    Image.fromarray(sample_image[..., ::-1]).save("car.tiff")
    page.set_input_files("#files", "car.tiff")
    expect(page.locator(".thumbnail")).not_to_have_js_property("naturalWidth", 0)
    click(page.locator(".checked"))
    assert [(row["file"], row["plate"]) for row in download_labels(page)] == [
        ("1_car.tiff", "京A12345")
    ]


@pytest.mark.parametrize("status", [400, 403, 408, 413, 415, 422, 500])
def test_page_error_response_is_localised_and_retryable(status, page):
    error_response = {"detail": "OSError: broken data stream"}
    page.route("**/api/explain", lambda route: route.fulfill(status=status, json=error_response))
    page.set_input_files("#files", write_image_files(["京A12345"]))
    message = page.locator(".failed .message")
    expect(message).to_have_text(re.compile(r"^Th[ -~]+\.$"))
    expect(page.locator("#status")).to_contain_text("1 failed")
    click(page.locator("#language"))
    expect(message).to_have_text(re.compile(r"^[一-龥].*。$"))
    assert "OSError" not in page.inner_text("body")
    page.unroute("**/api/explain")
    click(page.locator(".retry"))
    expect(page.locator(".text")).to_have_value("京A12345")


@pytest.mark.parametrize("language", ["en", "zh"])
def test_page_batch_on_phone_keeps_controls_in_viewport(language, page):
    page.set_viewport_size(PHONE_VIEWPORT)
    if language == "zh":
        page.tap("#language")
    cards = upload_images(page, *[["京A12345"]] * 6, [], ["沪AD12345"])
    field, name = (cards[0].locator(selector).bounding_box() for selector in (".text", "h2"))
    assert field["y"] < name["y"]
    assert cards[0].bounding_box()["height"] < PHONE_VIEWPORT["height"] / 4
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
    cards[5].scroll_into_view_if_needed()
    for control in ("#download-csv", "#download-set", "#doubtful"):
        expect(page.locator(control)).to_be_in_viewport(ratio=1)

    page.tap("#doubtful")
    expect(page.locator(".card:visible h2")).to_have_text(["照片 6.png"])
    cards[6].locator(".add").tap()
    page.keyboard.type("京B11111", delay=15)
    expect(page.locator("#doubtful")).to_contain_text("0")
    expect(cards[6].locator(".text")).to_be_focused()


def test_page_empty_file_and_empty_list_are_named(page):
    expect(page.locator("#empty-list")).to_have_text("There are no photos in the list.")
    upload_images(page, ["京A12345"])
    expect(page.locator("#empty-list")).to_be_hidden()
    page.click("#doubtful")
    expect(page.locator("#empty-list")).to_have_text("No photo is doubtful.")
    Path("empty.jpg").touch()
    page.set_input_files("#files", "empty.jpg")
    expect(page.locator(".failed .message")).to_have_text("This file is empty.")


def test_page_at_320_pixels_with_notices_shows_focus_and_does_not_overflow(page):
    page.set_viewport_size({"width": 320, "height": 568})
    cards = upload_images(page, *[["京A12345"]] * 3)
    cards[0].locator(".details").click()
    cards[1].locator(".add").click()
    page.route("**/api/**", lambda route: route.abort())
    page.keyboard.insert_text("京A12346")
    page.click("#download-set")
    expect(page.locator("footer .notice:visible")).to_have_count(2)
    page.focus("#doubtful")
    control_count = page.locator("#cards :is(button, input):visible").count()
    for key in ["Tab"] * control_count + ["Shift+Tab"] * (control_count - 1):
        page.keyboard.press(key)
        assert page.evaluate("""() => {
            const [focus, filters, footer] = [":focus", "#filters", "footer"].map(
                (selector) => document.querySelector(selector).getBoundingClientRect());
            return filters.bottom <= focus.top && focus.bottom <= footer.top;
        }""")
    for _ in ("en", "zh"):
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        cards[1].locator(".zoom").click()
        expect(page.locator("#viewer")).to_have_js_property("scrollWidth", 320)
        page.keyboard.press("Escape")
        page.click("#language")


def test_page_typing_during_large_batch_keeps_focus_and_updates_one_card(page):
    image_count, (name,) = 100, write_image_files(["京A12345"])
    response_body = page.request.post(f"{page.url}api/explain", data=Path(name).read_bytes()).body()
    page.route("**/api/explain", lambda route: route.fulfill(body=response_body))
    page.set_input_files("#files", [name] * image_count)
    field = page.locator(".text").first
    type_text(field, "沪b·543210")
    field.press("ArrowLeft")
    expect(page.locator("#status")).to_contain_text(
        f"{image_count} / {image_count}", timeout=120_000
    )
    page.evaluate("""() => {
        window.mutatedCards = new Set();
        new MutationObserver((changes) => changes.forEach(({ target }) => {
            mutatedCards.add(target.parentElement.closest(".card") ?? target.closest(".card"));
        })).observe(cards, { subtree: true, childList: true, attributes: true });
    }""")
    page.keyboard.press("Delete")
    expect(field).to_be_focused()
    expect(field).to_have_value("沪b·54321")
    expect(page.locator("#labelled-count")).to_have_text("1")
    assert page.evaluate("[...mutatedCards].filter(Boolean).length") == 1
