"""The labelling page in a real Chromium. Image n is grey level 20n, so a rater here answers by looking."""

import json
import shutil

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.ingest.builders import read_csv, smear
from tfcyto.ingest.labelling import hand_out, merge_answers
from tfcyto.ingest.tiling import tile_slides

pytestmark = [
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium"),
    pytest.mark.filterwarnings("ignore:.*has not answered"),
]

CHROMIUM = {
    "executable_path": shutil.which("chromium"),
    "args": ["--disable-background-networking", "--disable-component-update", "--disable-gpu"],
}
CLASSES = ['<b>"low"</b>', "</script><img src=x>", "высокая 'степень'"]
TRUTH = ["1", "2", "3", "U", "1", "2"]  # the key for each image
LABELS = [*CLASSES, "", *CLASSES[:2]]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium


@pytest.fixture(scope="module")
def browser(chromium):
    with chromium.launch(**CHROMIUM) as browser:
        yield browser


@pytest.fixture
def new_profile(browser):
    yield browser.new_context
    for context in browser.contexts:
        context.close()


@pytest.fixture
def manifest(tmp_path):
    for number in range(6):
        Image.new("RGB", (32, 32), (20 * number,) * 3).save(tmp_path / f"secret_{number}.png")
    rows = {"path": [f"secret_{n}.png" for n in range(6)], "label": "", "patient": "secret"}
    pd.DataFrame(rows).to_csv(tmp_path / "manifest.csv", index=False)
    return tmp_path / "manifest.csv"


class Rater:
    def __init__(self, profile, folder):
        self.folder, self.page, self.requests, self.errors = folder, profile.new_page(), [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.goto((folder / "label.html").as_uri())
        self.page.locator("#app").wait_for()

    def looks(self):
        name = self.page.locator("#image img").get_attribute("src")
        return round(Image.open(self.folder / name).getpixel((5, 5))[0] / 20)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def rate(self, images, keys=TRUTH):
        for _ in range(images):
            self.press(keys[self.looks()])

    def sees(self, text):
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    def waits_for_images(self):
        for image in self.page.locator(".cell img").all():
            expect(image).to_have_js_property("complete", True)

    def save(self, name="answers.json"):
        with self.page.expect_download() as download:
            self.press("Control+s")
        download.value.save_as(self.folder / name)
        return self.folder / name

    def load(self, file, report):
        with self.page.expect_file_chooser() as chooser:
            self.page.click("#load")
        chooser.value.set_files(file)
        self.sees(report)
        self.press("Enter")


def answers_in(file):
    return [each["answer"] for _, each in sorted(json.loads(file.read_bytes())["answers"].items())]


def test_by_keyboard_through_undo_reload_and_another_computer_to_labels(new_profile, manifest):
    folder = hand_out(manifest, "Zoë <李>", CLASSES)["Zoë <李>"]
    rater = Rater(new_profile(), folder)
    assert rater.page.locator("#choices bdi").all_text_contents() == [*CLASSES, "unclassifiable"]
    rater.rate(2)
    third = rater.looks()
    rater.press("1" if third == 3 else "U", "Backspace")
    assert rater.looks() == third
    rater.sees("2 answers not yet saved to a file")
    rater.page.reload()
    rater.sees("2 of 6 answered")
    rater.sees("2 answers not yet saved to a file")
    assert rater.looks() == third
    rater.rate(2)
    saved = rater.save()
    rater.sees("All answers are in a file")

    elsewhere = Rater(new_profile(offline=True), folder)
    elsewhere.sees("0 of 6 answered")
    elsewhere.load(saved, "added 4 answers")
    elsewhere.rate(2)
    elsewhere.sees("Every image has an answer")
    elsewhere.press("3")  # a stray key
    elsewhere.save("answers (1).json")
    merged = merge_answers(manifest)
    assert read_csv(merged.manifest).label.tolist() == LABELS
    assert merged.rated.label_note["secret_3.png"] == "unclassifiable"
    for each in (rater, elsewhere):
        assert not each.errors and all(url.startswith(f"{folder.as_uri()}/") for url in each.requests)


def test_two_raters_on_one_computer_and_their_decider(new_profile, manifest):
    profile, folders = new_profile(), hand_out(manifest, ["A", "B"], CLASSES)
    first = Rater(profile, folders["A"])
    first.rate(6)
    second = Rater(profile, folders["B"])
    second.sees("0 of 6 answered")
    second.load(first.save(), "another rater, A")
    second.rate(6, ["2", *TRUTH[1:]])
    second.save()
    decider = Rater(profile, merge_answers(manifest, decider="C").for_decider)
    decider.sees("0 of 1 answered")
    decider.rate(1)
    decider.save()
    merged = read_csv(merge_answers(manifest).manifest)
    assert merged.label.tolist() == LABELS and merged.label_note[0] == "decided by C"
    assert (merged.rater_A[0], merged.rater_B[0]) == tuple(CLASSES[:2])


def test_a_second_tab_and_an_older_file_lose_no_answer(new_profile, manifest):
    profile, folder = new_profile(), hand_out(manifest, "A", ["a", "b"])["A"]
    one, other = Rater(profile, folder), Rater(profile, folder)
    one.rate(1, "1" * 6)
    older = one.save("older.json")
    one.press("Home")
    one.rate(1, "2" * 6)
    other.press("ArrowRight")
    other.rate(1, "1" * 6)
    other.load(older, "the page has a later answer")
    (folder / "cut.txt").write_bytes(older.read_bytes()[20:])
    other.load(folder / "cut.txt", "It is damaged")
    assert answers_in(one.save()) == ["b", "a"]


def test_only_images_that_were_shown_get_an_answer(new_profile, manifest):
    folder = hand_out(manifest, "A", ["a", "b"])["A"]
    sorted(folder.glob("images/*"))[1].write_bytes(b"")
    rater = Rater(new_profile(viewport={"width": 500, "height": 700}, has_touch=True), folder)
    rater.looks()
    for _ in range(4):
        rater.page.keyboard.down("1")  # held down
    rater.page.keyboard.up("1")
    rater.sees("This image cannot be shown")
    rater.press("2", "g", "+", "Home")
    rater.sees("Cannot be shown")
    rater.waits_for_images()
    shown = rater.page.locator(".cell").count()
    assert 2 <= shown < 6
    rater.press("r", "2")
    rater.sees(f"{shown - 1} of 6 answered")
    rater.press("PageDown")
    rater.waits_for_images()
    rater.page.locator(".cell").first.tap()
    rater.page.get_by_role("button", name="unclassifiable").tap()
    assert answers_in(rater.save()) == ["a", *["b"] * (shown - 2), "unclassifiable"]


def test_without_storage_the_page_says_so_and_any_keyboard_reaches_every_class(new_profile, manifest):
    profile = new_profile()
    profile.add_init_script("indexedDB.open = () => { throw new DOMException('', 'SecurityError') }")
    rater = Rater(profile, hand_out(manifest, "A", [f"type {letter}" for letter in "abcdefghijk"])["A"])
    rater.sees("This browser cannot keep your answers")
    # French, Russian, and the number pad.
    for key, code in [("é", "Digit2"), ("и", "KeyB"), ("9", "Numpad9")]:
        rater.looks()
        rater.page.dispatch_event("body", "keydown", {"key": key, "code": code})
    assert answers_in(rater.save()) == ["type b", "type k", "type i"]
    assert rater.page.evaluate("keysFor(['grade 0', 'grade 1', 'other', ''])") == ["0", "1", "A", "U"]


def test_only_crops_of_cells_ask_for_the_cell_in_the_middle(manifest, tmp_path, new_profile):
    Image.fromarray(smear(384, 256, 0)).save(photograph := tmp_path / "field.png")
    points = pd.DataFrame({"x": [100, 250], "y": [100, 150]})
    cells = tile_slides(photograph, tmp_path / "cells", at_points=True, annotations=points, slide_mpp=0.5)
    for images, is_shown in ((cells, True), (manifest, False)):
        page = Rater(new_profile(), hand_out(images, "A", CLASSES)["A"]).page
        expect(page.get_by_text("cell in the middle")).to_be_visible(visible=is_shown)
