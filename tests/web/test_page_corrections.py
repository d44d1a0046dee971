"""Browser tests of corrections and of the downloads that contain them."""

import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from cusvm_plates import PlateReader, generate_photo
from cusvm_plates.plates import load_labelled_images
from playwright.sync_api import expect

from tests.plates.test_commands import generate_site_image
from tests.web.page_actions import (
    CLICK_DELAY_MS,
    SINGLE_PLATE,
    click,
    download_file,
    download_labels,
    download_results,
    has_unload_warning,
    type_text,
    upload_images,
    write_image_files,
)


def check_by_keyboard(card):
    card.page.keyboard.press("Tab")
    card.page.keyboard.press("Space", delay=CLICK_DELAY_MS)


CHECK_METHODS = {
    "checkbox": lambda card: click(card.locator(".checked")),
    "slow click": lambda card: card.locator(".checked").click(delay=8 * CLICK_DELAY_MS),
    "double click": lambda card: card.locator(".checked").dblclick(delay=CLICK_DELAY_MS),
    "label": lambda card: click(card.get_by_text("Checked")),
    "tap": lambda card: card.locator(".checked").tap(),
    "keyboard": check_by_keyboard,
}


@pytest.mark.parametrize("method", CHECK_METHODS)
def test_checkbox_after_edit_keeps_correction(method, page):
    (card,) = upload_images(page, SINGLE_PLATE)
    type_text(card.locator(".text"), "京a·12346")
    CHECK_METHODS[method](card)
    expect(card.locator(".checked")).to_be_checked()
    expect(card.locator(".text")).to_have_value("京A12346")
    assert [row["plate"] for row in download_labels(page)] == ["京A12346"]


def test_corrected_image_is_in_labelled_set_until_unchecked(page):
    (card,) = upload_images(page, SINGLE_PLATE)
    type_text(card.locator(".text"), "京A12346")
    assert [row["plate"] for row in download_labels(page)] == ["京A12346"]
    for _ in range(2):
        click(card.locator(".checked"))
    expect(page.locator("#labelled-count")).to_have_text("0")
    expect(card).to_contain_text("not in the set")


def test_corrected_card_hides_original_prediction(page):
    plate_card, empty_card = upload_images(page, SINGLE_PLATE, [])
    click(plate_card.locator(".details"))
    assert "%" in plate_card.locator(".characters").inner_text()
    type_text(plate_card.locator(".text"), "京A12346")
    expect(plate_card).to_contain_text("Corrected from 京A12345")
    assert "%" not in plate_card.inner_text()
    expect(empty_card).to_contain_text("No plate was found")
    click(empty_card.locator(".add"))
    page.keyboard.type("沪B54321")
    expect(empty_card).not_to_contain_text("No plate was found")


@pytest.mark.parametrize("plates", [[], SINGLE_PLATE])
@pytest.mark.parametrize("is_checked", [False, True])
def test_added_then_cleared_plate_leaves_results_unchanged(plates, is_checked, page):
    (card,) = upload_images(page, plates)
    if is_checked:
        click(card.locator(".checked"))
    expected = download_results(page)
    click(card.locator(".add"))
    page.keyboard.type("沪B54321")
    page.keyboard.press("Tab")
    if not (plates or is_checked):
        # This confirms the added plate, which is then cleared.
        click(card.locator(".checked"))
    type_text(card.locator(".text").last, " ")
    assert download_results(page) == expected
    expect(page.locator("#labelled-count")).to_have_text(str(int(is_checked)))


def test_unload_with_unsaved_edits_warns(page):
    first, second = upload_images(page, SINGLE_PLATE, SINGLE_PLATE)
    click(first.locator(".checked"))
    download_results(page)
    assert has_unload_warning(page)  # the CSV contains no images
    type_text(second.locator(".text"), "京A1")
    download_labels(page)
    expect(page.locator("#download-warnings")).to_contain_text("照片 1.png")
    assert has_unload_warning(page)  # the labelled set omits invalid text
    download_results(page)
    expect(page.locator("#unsaved")).to_be_hidden()
    type_text(first.locator(".text"), "京A12346")
    assert has_unload_warning(page)  # the input still has the focus
    download_labels(page)
    assert not has_unload_warning(page)


def test_edit_reverted_after_download_is_unsaved(page):
    first, second = upload_images(page, SINGLE_PLATE, SINGLE_PLATE)
    field, unsaved = first.locator(".text"), page.locator("#unsaved")
    second.locator(".checked").check()
    for download in (download_labels, download_results):
        field.fill("京A12346")
        download(page)
        field.fill("京a·12345")
        expect(page.locator("#labelled-count")).to_have_text("1")
        expect(unsaved).to_have_text("Unsaved: 1")
        download(page)
        expect(unsaved).to_be_hidden()
    second.locator(".checked").uncheck()
    expect(unsaved).to_have_text("Unsaved: 1")
    download_results(page)
    expect(page.locator("#download-warnings")).to_have_text(re.compile("outdated.*照片 1.png"))


def test_downloads_have_normalised_text_without_duplicates(page):
    (card,) = upload_images(page, ["京A12345", "沪B54321"])
    read_texts = [field.input_value() for field in card.locator(".text").all()]
    for text in ["粤BB86OA", "粤b·b860a", read_texts[0].lower()]:
        card.locator(".add").click()
        page.keyboard.insert_text(text)
    expect(card.locator(".error:visible")).to_have_text(["This photo already has this plate."] * 2)
    expected = [*read_texts, "粤BB860A"]
    assert [row["plate"] for row in download_results(page)] == expected
    assert [row["plate"] for row in download_labels(page)] == ["|".join(expected)]
    card.locator(".text").first.fill(read_texts[1])
    expect(card).to_contain_text("not in the set")


def test_results_csv_distinguishes_images_with_one_name(page):
    content = Path(*write_image_files([])).read_bytes()
    for names in (["a.png", "a.png", "a (2).png"], ["a.png"]):
        files = [{"name": name, "mimeType": "image/png", "buffer": content} for name in names]
        page.set_input_files("#files", files)
    expected = ["a.png", "a (3).png", "a (2).png", "a (4).png"]
    expect(page.locator(".card h2")).to_have_text([expected[-1], *expected[:-1]])
    assert [row["file"] for row in download_results(page)] == expected


@pytest.mark.parametrize("method", ["double click", "two clicks", "held key"])
def test_repeated_remove_removes_one_image_and_undo_restores_edits(method, page):
    cards = upload_images(page, SINGLE_PLATE, SINGLE_PLATE, SINGLE_PLATE)
    type_text(cards[0].locator(".text"), "京A12346")
    button = cards[0].locator(".remove")
    box = button.bounding_box()
    if method == "double click":
        button.dblclick(delay=CLICK_DELAY_MS)
    if method == "two clicks":
        for _ in range(2):
            page.mouse.click(box["x"] + 9, box["y"] + 9, delay=CLICK_DELAY_MS)
    if method == "held key":
        button.focus()
        for _ in range(4):
            page.keyboard.down("Enter")
        page.keyboard.up("Enter")
    assert [row["file"] for row in download_results(page)] == ["照片 1.png", "照片 2.png"]
    click(cards[0].locator(".undo"))
    assert [row["plate"] for row in download_results(page)] == [
        "京A12346",
        *SINGLE_PLATE,
        *SINGLE_PLATE,
    ]


def test_results_csv_has_status_for_every_row(page):
    cards = upload_images(page, SINGLE_PLATE, SINGLE_PLATE, SINGLE_PLATE, SINGLE_PLATE, [], [])
    for card, text in zip(cards[1:], ["京A12346", "京A1", ""], strict=False):
        type_text(card.locator(".text"), text)
    click(cards[4].locator(".add"))
    page.keyboard.type("沪B54321")
    Path("notes.jpg").write_text("words")
    page.set_input_files("#files", "notes.jpg")
    expect(page.locator(".card.failed")).to_contain_text("not an image")
    page.route("**/api/explain", lambda route: route.abort())
    page.set_input_files("#files", shutil.copy("照片 0.png", "late.png"))
    actual = [
        (row["status"], row["plate"], row["typed"], bool(row["confidence"]))
        for row in download_results(page)
    ]
    assert actual == [
        ("read", "京A12345", "", True),
        ("corrected", "京A12346", "", False),
        ("rejected", "", "京A1", False),
        ("deleted", "", "", False),
        ("added", "沪B54321", "", False),
        ("no plate", "", "", False),
        ("failed", "", "", False),
        ("waiting", "", "", False),
    ]
    with pytest.warns(UserWarning, match="left out: 照片 2.png, notes.jpg, late.png"):
        assert len(load_labelled_images("plates.csv")) == 5


def test_labelled_set_keeps_content_of_moved_or_modified_files(page):
    names = write_image_files(SINGLE_PLATE, ["沪AD12345"], SINGLE_PLATE)
    expected = [Path(name).read_bytes() for name in names]
    page.route("**/api/**", lambda route: route.abort())
    page.set_input_files("#files", names)
    expect(page.locator("#server-notice")).to_be_visible()
    page.wait_for_timeout(500)
    Path(names[0]).write_text("another file")
    Path(names[2]).rename("moved.png")  # while it is still queued
    page.unroute("**/api/**")
    expect(page.locator(".card.read")).to_have_count(3)
    Path(names[1]).unlink()
    for checkbox in page.locator(".checked").all():
        click(checkbox)
    with zipfile.ZipFile(download_file(page, "#download-set")) as archive:
        assert [archive.read(name) for name in archive.namelist()[1:]] == expected


@pytest.mark.slow
def test_training_on_labelled_set_with_multiple_plates_reads_all_plates(
    page, run_plates_cli, reader
):
    def make_scene(seed):
        """Return an image with one standard and two site-specific plates, and their texts."""
        (left, first, _), (right, second, _) = (
            generate_site_image(seed),
            generate_site_image(seed + 1),
        )
        standard = generate_photo([f"京B{seed:05}"], size=(480, 320), seed=seed)[0]
        return np.hstack([standard, left, right]), [f"京B{seed:05}", first, second]

    scenes = [make_scene(seed) for seed in range(0, 10, 2)]
    cards = upload_images(page, *(image for image, _ in scenes))
    for card, (image, texts) in zip(cards, scenes, strict=True):
        tile_indices = [int(plate.corners[0][0] // 480) for plate in reader.read(image)]
        for input_index, tile_index in enumerate(
            [*tile_indices, *sorted({0, 1, 2} - set(tile_indices))]
        ):
            if input_index >= len(tile_indices):
                click(card.locator(".add"))
            type_text(card.locator(".text").nth(input_index), texts[tile_index].lower())
    output = run_plates_cli(
        "train",
        download_file(page, "#download-set"),
        "--out",
        "site.plates",
        "--quiet",
        "--size",
        "0.4",
    )
    assert "not found" not in output.err
    trained_reader = PlateReader("site.plates")
    for image, texts in [*scenes, make_scene(24)]:
        assert {plate.text for plate in reader.read(image)} != set(texts)
        assert {plate.text for plate in trained_reader.read(image)} == set(texts)


def test_labelled_set_has_corners_of_each_plate(page, reader):
    image, _ = generate_photo(["京A12345", "沪AD12345", "苏E1234学"])
    (card,) = upload_images(page, image)
    _, second, third = reader.read(image)
    type_text(card.locator(".text").nth(0), "")
    type_text(card.locator(".text").nth(2), "粤B11111")
    click(card.locator(".add"))
    page.keyboard.type("粤B22222")
    (labelled,) = load_labelled_images(download_file(page, "#download-set"))
    assert labelled.texts == (second.text, "粤B11111", "粤B22222")
    np.testing.assert_allclose(labelled.corners[:2], [second.corners, third.corners], atol=0.2)
    assert labelled.corners[2] is None
