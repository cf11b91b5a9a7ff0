"""How quickly a labelling page of 10,000 images is made, opens, and shows the next image, in Chromium.

python benchmarks/labelling_page.py MANIFEST [OUT]
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

import tfcyto

IMAGES, PRESSES = 10_000, 40
FLAGS = ["--disable-background-networking", "--disable-component-update"]
UNTIL_SHOWN = """() => new Promise((resolve) => {
  const look = () => (document.querySelector("#image img") ? resolve(performance.now()) : requestAnimationFrame(look));
  look();
})"""
# From a key to the end of the frame that has the next image.
PRESS = f"""async () => {{
  const start = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", {{ key: "1", code: "Digit1", bubbles: true }}));
  await ({UNTIL_SHOWN})();
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - start;
}}"""


def measure(page: Page, address: str, state: str) -> None:
    page.goto(address, wait_until="commit")
    opening, presses = page.evaluate(UNTIL_SHOWN), []
    for _ in range(PRESSES):
        page.wait_for_timeout(200)
        presses.append(page.evaluate(PRESS))
    print(
        f"{state}: opens in {opening:.0f} ms; next image in {statistics.median(presses):.0f} ms "
        f"(median), {max(presses):.0f} ms (most)"
    )


def main(manifest: Path, out: Path) -> None:
    start = time.process_time()
    folder = tfcyto.hand_out(manifest, "A", ["normal", "abnormal"], out, labelled_too=True, sample=IMAGES)[
        "A"
    ]
    print(f"Handing out: {time.process_time() - start:.1f} processor seconds")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page, address = browser.new_page(), (folder / "label.html").as_uri()
        measure(page, address, "No answers")
        page.evaluate("answers.set(PACKET.ids.slice(0, -100).map((id) => [id, 'normal'])), answers.refresh()")
        measure(page, address, "Nearly all answered")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2] if len(sys.argv) > 2 else scratch).absolute())
