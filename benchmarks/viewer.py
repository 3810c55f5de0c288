"""How soon the viewer shows a model, in headless Chromium, and how well.

python benchmarks/viewer.py TREE.npz [--screenshot FILE.png] [--size 1280 720]
python benchmarks/viewer.py RUN --screenshot FILE.png
"""

import argparse
import base64
import io
import json
import math
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from measure import row
from PIL import Image
from playwright.sync_api import Page, sync_playwright

import raykiln
from raykiln.evaluation.metrics import psnr


@contextmanager
def served(model: Path) -> Iterator[str]:
    arguments = "view", str(model), "--port", "0", "--no-browser", "--json"
    command = [sys.executable, "-m", "raykiln", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline() or sys.exit(1))["url"]
        finally:
            server.terminate()


def wait_for(page: Page, selector: str) -> float:
    page.wait_for_selector(f"{selector}, [data-state=problem]", state="attached", timeout=0)
    if page.is_visible("#problem"):
        sys.exit(page.inner_text("#problem"))
    return time.perf_counter()


def agreement(page: Page, model: Path) -> float:
    """PSNR of the canvas against the Python renderer, from the camera in the page's address."""
    encoded = page.eval_on_selector("#picture", "canvas => canvas.toDataURL()").partition(",")[2]
    picture = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB")
    fields = parse_qsl(urlsplit(page.evaluate("location.href")).fragment)
    eye, target, up, (fov,) = (np.array(value.split(","), float) for _, value in fields)
    across = 2 * math.atan(math.tan(math.radians(fov) / 2) * picture.width / min(picture.size))
    camera = raykiln.Camera.looking_at(eye, target, up, picture.size, math.degrees(across))
    return psnr(np.array(picture), raykiln.load(model).render(camera).to_uint8())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--size", type=int, nargs=2, default=(800, 600), metavar=("W", "H"))
    parser.add_argument("--screenshot", type=Path)
    options = parser.parse_args()

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": options.size[0], "height": options.size[1]})
        start = time.perf_counter()
        with served(options.model) as url:
            opened = time.perf_counter()
            page.goto(url)
            first = wait_for(page, ".has-picture")
            sharp = wait_for(page, "[data-state=still]")
            page.wait_for_url("**/#eye=*")
            if options.screenshot:
                page.screenshot(path=options.screenshot)
            print(f"{page.title()}: {page.text_content('#summary')}")
            row("first picture after the command", first - start, "s", at_most=10)
            row("  of which the server's start", opened - start, "s")
            row("sharp picture after that", sharp - first, "s")
            row("agreement with Python", agreement(page, options.model), "dB", at_least=40)


if __name__ == "__main__":
    main()
