"""How many photos `poses` places at its defaults, how fast, and how well.

python benchmarks/poses.py DATA_FOLDER [--scenes fox lund] [--release SRC] [--keep FOLDER]

Each scene is also thinned. A photo of a thinned set counts only if it faces as it does in the whole
set's model. Where one is left out, stock COLMAP is run on the same photos, and counted alike.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pycolmap
from measure import raykiln, row

RIGHT_DEGREES = 5


class Scene(NamedTuple):
    photos: str
    thinning: int
    at_least: int
    at_most_seconds: int | None = None


SCENES = {
    "fox": Scene("fox/images", thinning=5, at_least=50),
    "banana": Scene("banana", thinning=2, at_least=15, at_most_seconds=90),
    "lund": Scene("lund", thinning=2, at_least=27, at_most_seconds=90),
    "castle": Scene("castle", thinning=3, at_least=11),
    "beer": Scene("beer/images", thinning=4, at_least=71),
}


def read_poses(folder):
    """Each placed photo's world_from_camera (3, 4), by name."""
    if not folder.exists():
        return {}
    model = pycolmap.Reconstruction(folder)
    images = map(model.image, model.reg_image_ids())
    return {image.name: image.cam_from_world().inverse().matrix() for image in images}


def supplied_poses(transforms):
    frames = json.loads(transforms.read_text())["frames"]
    to_opencv = np.diag([1, -1, -1, 1])
    return {Path(f["file_path"]).name: (f["transform_matrix"] @ to_opencv)[:3] for f in frames}


def degrees_off(found, reference):
    """(photos, photos): each photo's error, when the worlds are aligned by each photo in turn."""
    names = sorted(found.keys() & reference.keys())
    turns = np.array([reference[name][:, :3] @ found[name][:, :3].T for name in names])
    turns = turns.reshape(-1, 9)
    return np.degrees(np.arccos(((turns @ turns.T - 1) / 2).clip(-1, 1)))


def rightly_placed(found, reference):
    return int((degrees_off(found, reference) < RIGHT_DEGREES).sum(1).max(initial=0))


def core_seconds():
    return os.times().children_user + os.times().children_system


def find_poses(label, photos, out, at_most_seconds=None, **environment):
    before = core_seconds()
    report = raykiln("poses", photos, "--out", out, **environment)
    row(f"{label}: time", report["wall_seconds"], "s", at_most=at_most_seconds)
    row(f"{label}: CPU time", core_seconds() - before, "s")
    return read_poses(out / "sparse/0")


def thinned(label, photos, reference, folder):
    (folder / "photos").mkdir(parents=True)
    for photo in photos:
        shutil.copy(photo, folder / "photos")
    found = find_poses(label, folder / "photos", folder / "posed")
    right = rightly_placed(found, reference)
    at_least = len(photos)
    if right < len(photos):
        before = core_seconds()
        program = Path(__file__).with_name("stock_colmap.py")
        subprocess.run([sys.executable, program, folder / "photos", folder / "stock"], check=True)
        stock = read_poses(folder / "stock")
        at_least = rightly_placed(stock, reference)
        row(f"{label}: stock COLMAP's CPU time", core_seconds() - before, "s")
        row(f"{label}: stock COLMAP placed wrongly", len(stock) - at_least, "")
    row(f"{label}: placed rightly, of {len(photos)}", right, "", at_least=at_least)
    row(f"{label}: placed wrongly", len(found) - right, "", at_most=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=SCENES)
    parser.add_argument("--release", help="the src folder of a release that fox must not lag")
    parser.add_argument("--keep", type=Path, help="where to leave the data sets, to train on them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        for name in arguments.scenes:
            scene = SCENES[name]
            folder = arguments.data / scene.photos
            photos = sorted(folder.iterdir())
            limit = scene.at_most_seconds
            if name == "fox" and arguments.release:
                out = scratch / "release"
                earlier = raykiln("poses", folder, "--out", out, PYTHONPATH=arguments.release)
                limit = round(earlier["wall_seconds"], 1)
            found = find_poses(name, folder, (arguments.keep or scratch) / name, limit)
            row(f"{name}: placed, of {len(photos)}", len(found), "", at_least=scene.at_least)
            if name == "fox":
                errors = degrees_off(found, supplied_poses(folder.parent / "transforms.json"))
                row("fox: median rotation from the supplied poses", np.median(errors, 1).min(), "°")
            label = f"{name}, 1 in {scene.thinning}"
            thinned(label, photos[:: scene.thinning], found, scratch / f"{name}-thinned")


if __name__ == "__main__":
    main()
