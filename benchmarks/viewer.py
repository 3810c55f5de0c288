"""How soon `raykiln view` shows a model, in headless Chromium, and how like Python's picture.

python benchmarks/viewer.py MODEL... [--size 1280 720] [--screenshots DIR]
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from browsing import new_browser, picture_and_camera, wait_for
from measure import row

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


def measure(model: Path, size: tuple[int, int], screenshots: Path | None) -> None:
    with new_browser(size) as page:
        start = time.perf_counter()
        with served(model) as url:
            opened = time.perf_counter()
            page.goto(url, wait_until="commit")
            first = wait_for(page, ".has-picture")
            sharp = wait_for(page, "[data-state=still]")
            picture, camera = picture_and_camera(page)
            if screenshots:
                page.screenshot(path=screenshots / f"{model.name}.png")
            print(f"{page.title()}: {page.text_content('#summary')}")
    row("first picture after the command", first - start, "s", at_most=10)
    row("  of which the server's start", opened - start, "s")
    row("sharp picture after that", sharp - first, "s")
    expected = raykiln.load(model).render(camera).to_uint8()
    row("agreement with Python", psnr(picture, expected), "dB", at_least=40)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="+", help="runs, splat files or octrees")
    parser.add_argument("--size", type=int, nargs=2, default=(800, 600), metavar=("W", "H"))
    parser.add_argument("--screenshots", type=Path, help="a folder")
    options = parser.parse_args()
    for model in options.models:
        measure(model, options.size, options.screenshots)


if __name__ == "__main__":
    main()
