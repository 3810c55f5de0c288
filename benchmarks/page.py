"""How soon a one-file page of 10 MB shows its scene in Chromium, and how like Python's picture.

python benchmarks/page.py SPLATS [--megabytes 10] [--keep FILE.sog] [--screenshot FILE.png]

A scene that is too small for such a page is filled up with shaken copies of its splats. The first
picture is the first that WebGL drew, of the coarse scene. The page's still picture comes sooner.
"""

import argparse
import dataclasses
import statistics
import tempfile
import time
from pathlib import Path

import torch
from browsing import new_browser, picture_and_camera, wait_for
from measure import row

import raykiln
from raykiln.api.load import load_model
from raykiln.evaluation.metrics import psnr
from raykiln.splats.formats import encode_splats
from raykiln.splats.gaussians import SplatScene
from raykiln.viewer.page import page_bytes

FORMAT = ".sog"
PAGE_BYTES_PER_BYTE = 1.4


def with_count(scene: SplatScene, count: int) -> SplatScene:
    torch.manual_seed(0)
    rounds = [torch.randperm(len(scene.splats)) for _ in range(count // len(scene.splats) + 1)]
    splats = scene.splats.select(torch.cat(rounds)[:count])
    shake = torch.randn_like(splats.means) * splats.log_scales.median(1).values.exp()[:, None]
    shake[: len(scene.splats)] = 0
    shaken = dataclasses.replace(splats, means=splats.means + shake)
    return dataclasses.replace(scene, splats=shaken)


def file_for_a_page(scene: SplatScene, page_size: float) -> bytes:
    content = encode_splats(scene, FORMAT, upright=True)
    while abs((growth := page_size / (PAGE_BYTES_PER_BYTE * len(content))) - 1) > 0.05:
        scene = with_count(scene, round(growth * len(scene.splats)))
        content = encode_splats(scene, FORMAT, upright=True)
    return content


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="a splat run or a splat file")
    parser.add_argument("--megabytes", type=float, default=10)
    parser.add_argument("--size", type=int, nargs=2, default=(800, 600), metavar=("W", "H"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="saves the page's splats, for the next time")
    parser.add_argument("--screenshot", type=Path)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        splats = options.keep or Path(scratch, "scene" + FORMAT)
        if not splats.exists():
            scene = load_model(options.model).scene
            splats.write_bytes(file_for_a_page(scene, options.megabytes * 1e6))
        file = Path(scratch, "page.html")
        file.write_bytes(page_bytes(splats.read_bytes(), FORMAT, options.model.stem))
        firsts = []
        wholes = []
        sharps = []
        for _ in range(options.repeats):
            with new_browser(options.size) as page:
                start = time.perf_counter()
                page.goto(file.as_uri(), wait_until="commit")
                firsts.append(wait_for(page, ".has-picture") - start)
                wholes.append(wait_for(page, ":has(#loading[hidden])") - start)
                sharps.append(wait_for(page, "[data-state=still]") - start)
                picture, camera = picture_and_camera(page)
                summary = page.text_content("#summary")
                if options.screenshot:
                    page.screenshot(path=options.screenshot)
        print(summary)
        row("the page", file.stat().st_size / 1e6, "MB")
        row(f"first picture, median of {len(firsts)}", statistics.median(firsts), "s", at_most=3)
        row("first picture of the whole scene", statistics.median(wholes), "s")
        row("sharp picture", statistics.median(sharps), "s")
        expected = raykiln.load(splats).render(camera).to_uint8()
        row("agreement with Python", psnr(picture, expected), "dB", at_least=40)


if __name__ == "__main__":
    main()
