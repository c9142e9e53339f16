"""Makes trace.png, compare.png and conflict.png, the pictures of the pages. Needs playwright, and Chromium on PATH."""

import io
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from tiletools.cli import main as tiletools

HERE = Path(__file__).resolve().parent
MATMUL = HERE.parents[1] / "fixtures" / "operators" / "matmul.py"
CONFLICT = HERE.parents[1] / "fixtures" / "bugs" / "window_attention.py"


def main():
    line = next(number for number, text in enumerate(MATMUL.read_text().splitlines(), 1) if "T.copy(A[" in text)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        tiletools(["trace", str(MATMUL), "--arch", "sm_90a", "--trace-dir", folder])
        tiletools(["trace", str(MATMUL), "--compare", "sm_80", "sm_90a", "--trace-dir", folder])
        tiletools(["layout", str(CONFLICT), "--buffer", "scores", "-o", folder, "--formats", "html"])
        addresses = {
            "trace": f"matmul/report.html#pass=LowerTileOp&line={line}",
            "compare": "matmul.compare/report.html",
            "conflict": "conflict.html",
        }
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 780})
        for name, address in addresses.items():
            page.goto(f"{Path(folder).as_uri()}/{address}")
            page.wait_for_selector("#steps a, body[data-ready]")
            picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
            smaller = picture.quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)
            smaller.save(HERE / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main()
