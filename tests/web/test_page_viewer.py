"""Browser tests of zooming into an image and drawing the box of a missed plate."""

import re

import numpy as np
import pytest
from cusvm_plates.plates import load_labelled_images
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.web.page_actions import PHONE_VIEWPORT, download_file

IMAGE_SIZE = (1600, 800)
BOX = np.array([[830, 420], [890, 420], [890, 440], [830, 440]])


def to_screen(page, point):
    script = """(svg, point) => {
        const { x, y } = new DOMPoint(...point).matrixTransform(svg.getScreenCTM());
        return [x, y];
    }"""
    return np.array(page.locator("#viewer svg").evaluate(script, point.tolist()))


def get_zoom(page):
    return IMAGE_SIZE[0] / page.locator("#viewer svg").evaluate("svg => svg.viewBox.baseVal.width")


def draw_by_mouse(page):
    page.click("#add-box")
    page.mouse.move(*to_screen(page, BOX[0]))
    page.mouse.wheel(0, -600)
    expect(page.locator("#viewer svg")).not_to_have_attribute("viewBox", "0 0 1600 800")
    page.mouse.move(*to_screen(page, BOX[2]))
    page.mouse.down()
    page.mouse.move(*to_screen(page, BOX[0]), steps=2)
    page.mouse.up()


def draw_by_touch(page):
    session = page.context.new_cdp_session(page)

    def swipe(start_points, end_points):
        for phase, points in {"Start": start_points, "Move": end_points, "End": []}.items():
            touch_points = [{"x": x, "y": y} for x, y in points]
            event = {"type": f"touch{phase}", "touchPoints": touch_points}
            session.send("Input.dispatchTouchEvent", event)

    page.tap("#add-box")
    centre, offsets = to_screen(page, BOX[0]), np.array([[-15, 0], [15, 0]])
    swipe(centre + offsets, centre + 8 * offsets)
    swipe([to_screen(page, BOX[0])], [to_screen(page, BOX[2])])


def draw_by_keyboard(page):
    for key in [*"+++", "Shift+Tab", "Shift+Tab", "Enter"]:
        page.keyboard.press(key)
    for corner in BOX[::2]:
        view = page.locator("#viewer svg").bounding_box()
        centre = np.array([view["x"] + view["width"] / 2, view["y"] + view["height"] / 2])
        offset = to_screen(page, corner) - centre
        for key, distance in zip(["ArrowRight", "ArrowDown"], offset, strict=True):
            coarse_count, fine_count = divmod(round(distance / 2), 10)
            for step in [key] * coarse_count + [f"Shift+{key}"] * fine_count:
                page.keyboard.press(step)
        page.keyboard.press("Enter")


@pytest.mark.parametrize("draw_box", [draw_by_mouse, draw_by_touch, draw_by_keyboard])
def test_box_drawn_on_zoomed_image_is_in_labelled_set(draw_box, page):
    page.set_viewport_size(PHONE_VIEWPORT)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotated by 90 degrees
    Image.new("RGB", IMAGE_SIZE[::-1], "grey").save("car.jpg", exif=exif)
    page.set_input_files("#files", "car.jpg")
    page.locator(".zoom:visible").press("Enter")
    image = page.locator("#viewer image")
    expect(image).to_have_attribute("href", re.compile("^blob:"))
    script = """async (element) => {
        const image = Object.assign(new Image(), { src: element.getAttribute("href") });
        await image.decode();
        return [image.width, image.height];
    }"""
    assert tuple(image.evaluate(script)) == IMAGE_SIZE
    draw_box(page)
    expect(page.locator("#viewer .text")).to_be_focused()
    assert get_zoom(page) > 3
    page.keyboard.insert_text("京A12345")
    page.keyboard.press("Escape")
    expect(page.locator(".zoom")).to_be_focused()
    (labelled,) = load_labelled_images(download_file(page, "#download-set"))
    assert labelled.texts == ("京A12345",)
    np.testing.assert_allclose(labelled.corners[0], BOX, atol=2)
