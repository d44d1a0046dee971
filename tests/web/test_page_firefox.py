"""Tests persistence and the downloads in Firefox."""

import shutil
import zipfile
from pathlib import Path

import pytest

from tests.web.firefox import run_firefox, wait_until
from tests.web.page_actions import SINGLE_PLATE, parse_csv, write_image_files

BACKSPACE = "\ue003"  # WebDriver's key code


@pytest.fixture
def firefox(tmp_path, tmp_path_factory, monkeypatch):
    if not (executable := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("firefox-esr is not installed")
    monkeypatch.chdir(tmp_path)
    with run_firefox(executable, tmp_path_factory.mktemp("profile"), tmp_path) as firefox:
        yield firefox


def replace_tab(firefox, url):
    handle = firefox.send_command("NewWindow", type="tab")["handle"]
    firefox.send_command("CloseWindow")
    firefox.send_command("SwitchToWindow", handle=handle)
    firefox.send_command("Navigate", url=url)


def download_file(firefox, button_selector, name):
    firefox.click(button_selector)
    # Firefox creates an empty file, and replaces it when the download is complete.
    return wait_until(lambda: Path(name).exists() and Path(name).stat().st_size and Path(name))


def test_firefox_restores_downloads_and_clears_corrected_image(firefox, server_url):
    image_path = Path(*write_image_files(SINGLE_PLATE)).resolve()
    expected_content = image_path.read_bytes()
    firefox.send_command("Navigate", url=server_url)
    firefox.send_keys("#files", str(image_path))
    firefox.send_keys(".text", f"{BACKSPACE}o")
    firefox.find_element(".in-set")
    image_path.unlink()

    replace_tab(firefox, server_url)
    firefox.find_element(".in-set")
    (row,) = parse_csv(download_file(firefox, "#download-csv", "plates.csv").read_bytes())
    assert (row["file"], row["plate"], row["status"]) == ("照片 0.png", "京A12340", "corrected")
    with zipfile.ZipFile(download_file(firefox, "#download-set", "labelled-set.zip")) as archive:
        (row,) = parse_csv(archive.read("labels.csv"))
        assert (row["plate"], archive.read(row["file"])) == ("京A12340", expected_content)

    firefox.click("#clear")
    firefox.click("#confirm-clear")
    replace_tab(firefox, server_url)
    firefox.find_element("#empty-list:not([hidden])")
