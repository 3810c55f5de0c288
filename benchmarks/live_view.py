"""What an open but idle page costs training: steps a second, with it open and closed in turn.

python benchmarks/live_view.py DATA [--turns 4] [--window 12] [--screenshot FILE.png]

The browser shares the cores with the trainer, so its own work is counted too.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

from measure import row
from playwright.sync_api import sync_playwright

WARM_UP_SECONDS = 20
"""Of training: the first steps are slower, while space is still being pruned."""


@contextmanager
def training(data: Path) -> Iterator[str]:
    no_display = {**os.environ, "DISPLAY": "", "WAYLAND_DISPLAY": "", "BROWSER": ""}
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        run = Path(scratch, data.resolve().name)
        arguments = "train", data, "--out", run, "--seconds", "300", "--view"
        no_saves = "--save-every", "300"  # which would fall in some windows and not in others
        command = [sys.executable, "-m", "raykiln", *arguments, *no_saves]
        with log.open("w") as file, subprocess.Popen(command, stderr=file, env=no_display) as child:
            try:
                while not (url := re.search(r"http://\S+/", log.read_text())):
                    if child.poll() is not None:
                        sys.exit(log.read_text())
                    time.sleep(0.2)
                yield url[0]
            finally:
                child.kill()


def status(url: str) -> dict:
    with urlopen(url + "status.json") as response:
        return json.load(response)


def steps_in(seconds: float, url: str) -> int:
    first = status(url)["step"]
    time.sleep(seconds)
    return status(url)["step"] - first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--turns", type=int, default=4)
    parser.add_argument("--window", type=float, default=12, help="seconds of each measurement")
    parser.add_argument("--screenshot", type=Path)
    options = parser.parse_args()

    with sync_playwright() as driver, training(options.data) as url:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        while status(url)["seconds"] < WARM_UP_SECONDS:
            time.sleep(1)
        closed = [steps_in(options.window, url)]
        opened = []
        for _ in range(options.turns):
            page = browser.new_page(viewport={"width": 1280, "height": 720})
            page.goto(url)
            page.wait_for_selector("[data-state=still]", state="attached", timeout=120_000)
            opened.append(steps_in(options.window, url))
            if options.screenshot:
                page.screenshot(path=options.screenshot)
            page.close()
            closed.append(steps_in(options.window, url))

    # Each open window is held against its two neighbours, which cancels a steady drift.
    cost = 1 - 2 * sum(opened) / (sum(closed[:-1]) + sum(closed[1:]))
    print(f"steps with the page closed  {closed}\nsteps with the page open    {opened}")
    row("an idle page costs", 100 * cost, "%", at_most=10)


if __name__ == "__main__":
    main()
