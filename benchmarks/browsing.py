"""What the benchmarks in Chromium share. They need Playwright, and `chromium` on the PATH."""

import base64
import io
import math
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright

import raykiln

_START_UP_SECONDS = 3
"""A new browser is busy with its own windows for a while."""


@contextmanager
def new_browser(size: tuple[int, int]) -> Iterator[Page]:
    """An empty tab, in a browser with nothing in its caches."""
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        viewport = {"width": size[0], "height": size[1]}
        page = browser.new_page(viewport=viewport, reduced_motion="reduce")
        page.set_default_timeout(0)
        time.sleep(_START_UP_SECONDS)
        yield page


def wait_for(page: Page, selector: str) -> float:
    """Gives the time at which our page's body first matched `selector`."""
    either = f"{selector}, [data-state=problem]"
    page.wait_for_function("either => document.body?.matches(either)", arg=either, polling=20)
    now = time.perf_counter()
    if page.get_attribute("body", "data-state") == "problem":
        sys.exit(page.inner_text("#problem"))
    return now


def decode(data_url: str) -> np.ndarray:
    png = base64.b64decode(data_url.partition(",")[2])
    return np.array(Image.open(io.BytesIO(png)).convert("RGB"))


def picture_and_camera(page: Page) -> tuple[np.ndarray, raykiln.Camera]:
    """What our page shows, and the camera that its address names."""
    page.wait_for_url("**/*#eye=*")
    picture = decode(page.eval_on_selector("#picture", "canvas => canvas.toDataURL()"))
    fields = dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))
    eye, target, up = (np.array(fields[key].split(","), float) for key in ("eye", "target", "up"))
    size = picture.shape[1], picture.shape[0]
    half_span = math.tan(math.radians(float(fields["fov"])) / 2) * size[0] / min(size)
    across = math.degrees(2 * math.atan(half_span))
    return picture, raykiln.Camera.looking_at(eye, target, up, size, across)
