"""User interactions with the page, with realistic click and typing delays."""

import csv
import io
import zipfile
from pathlib import Path

from cusvm_plates import generate_photo
from cusvm_plates.files import save_image
from playwright.sync_api import expect

CLICK_DELAY_MS = 100  # between mousedown and mouseup
SINGLE_PLATE = ["京A12345"]
PHONE_VIEWPORT = {"width": 360, "height": 740}
expect.set_options(timeout=30_000)


def click(target):
    target.click(delay=CLICK_DELAY_MS)


def type_text(field, text):
    """Replace the text of `field` key by key, and leave it focused."""
    click(field)
    field.press("Control+a")
    field.press("Delete")
    field.press_sequentially(text, delay=15)


def write_image_files(*images):
    """Write PNG files and return their names. Each image is an array or a list of plate texts."""
    names = [f"照片 {index}.png" for index in range(len(images))]
    for name, image in zip(names, images, strict=True):
        is_list = isinstance(image, list)
        save_image(name, generate_photo(image, size=(640, 400))[0] if is_list else image)
    return names


def upload_images(page, *images):
    """Upload `images`, wait until all are read, and return their cards."""
    page.set_input_files("#files", write_image_files(*images))
    expect(page.locator(".card.read")).to_have_count(len(images))
    return page.locator("#cards > article").all()


def open_tab(page):
    """Open the URL of `page` in another tab of the same browser profile."""
    tab = page.context.new_page()
    tab.goto(page.url)
    return tab


def download_file(page, button_selector):
    with page.expect_download() as download_info:
        click(page.locator(button_selector))
    download_info.value.save_as(download_info.value.suggested_filename)
    return Path(download_info.value.suggested_filename)


def parse_csv(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def download_results(page):
    return parse_csv(download_file(page, "#download-csv").read_bytes())


def download_labels(page):
    with zipfile.ZipFile(download_file(page, "#download-set")) as archive:
        assert archive.testzip() is None
        return parse_csv(archive.read("labels.csv"))


def has_unload_warning(page):
    """Reload the page and return whether a beforeunload dialog appears, which is dismissed."""
    dialog_types = []

    def dismiss_dialog(dialog):
        dialog_types.append(dialog.type)
        dialog.dismiss()

    page.on("dialog", dismiss_dialog)
    page.evaluate("setTimeout(() => location.reload())")
    page.wait_for_timeout(500)
    page.remove_listener("dialog", dismiss_dialog)
    return dialog_types == ["beforeunload"]
