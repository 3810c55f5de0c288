"""Writes what test_stored.py opens: models of each kind, with the results that they gave.

python -m tests.stored.make tests/stored/format-N [NAME ...]

Run it when a format version is released. The folders of released versions are never made again.
"""

import dataclasses
import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

import raykiln
from raykiln.demo_scene import write_demo_scene
from raykiln.images import write_image
from raykiln.methods.ngp.defaults import choose_recipe
from raykiln.octree.npz import save_octree
from raykiln.runs.checkpoint import write_checkpoint
from raykiln.runs.folder import RunFolder
from tests.fewshot.sets import SMALL as FEWSHOT_SETTINGS
from tests.scenes import write_room_scene
from tests.trees import ball_tree, in_ndc

SCENE = {"size": 64, "train_views": 24, "val_views": 2, "test_views": 3}
CAMERA = raykiln.Camera.looking_at((3, -2.4, 1.8), (0, 0, 0), size=(64, 48))
STEPS = 400
FEWSHOT_STEPS = 24

_SMALL = {"batch_samples": 4096, "log2_entries": 8}
_SMALL_MLP = {
    "model": "nerf-sh",
    "learning_rate": 0.005,
    "nerf_width": 24,
    "nerf_depth": 6,
    "nerf_rays": 96,
    "nerf_coarse_samples": 12,
    "nerf_fine_samples": 12,
    "nerf_sparsity_points": 64,
}
RUNS = {
    "run": {"batch_samples": 8192, "log2_entries": 10},
    "unbounded": {**_SMALL, "appearance": True},
    "ngp-sh": {**_SMALL, "model": "ngp-sh", "sh_degree": 1},
    "nerf-sh": {**_SMALL_MLP, "sh_degree": 1},
    "ngp-sg": {**_SMALL, "model": "ngp-sh", "sg_lobes": 4},
    "nerf-sg": {**_SMALL_MLP, "sg_lobes": 4},
    "own-field": {"batch_samples": 4096},
    "splat": {"model": "splat", "sh_degree": 1, "max_splats": 500},
}
TREES = "plain.npz", "compressed.npz", "panorama.npz", "ndc.npz"
LEARNERS = "protonet", "trident"
IN_THE_ROOM = "unbounded", "panorama.npz"


class Voxels(raykiln.Field):
    """A user's own field, as the first release's manual had it."""

    def __init__(self):
        super().__init__()
        self.grid = torch.nn.Parameter(torch.zeros(1, 4, 12, 12, 12))

    def density(self, points):
        where = points[None, None, None] / 1.3
        values = torch.nn.functional.grid_sample(self.grid, where, align_corners=True).view(4, -1)
        return (values[0] * 10).exp(), values[1:].T * 10

    def colour(self, features, directions, frame):
        return features.sigmoid()


def field_for(name):
    return Voxels() if name == "own-field" else None


def picture_of(model):
    return model.with_suffix(".png")


def write_letters(folder):
    """Each class is a pattern of black and white, with a few pixels flipped in each image."""
    random = np.random.default_rng(0)
    for split, letters in {"train": "abcdef", "val": "ghi", "test": "jkl"}.items():
        for letter in letters:
            pattern = random.random((4, 4)) > 0.5
            (folder / split / letter).mkdir(parents=True)
            for number in range(3):
                pixels = np.kron(pattern, np.ones((4, 4), bool)) ^ (random.random((16, 16)) < 0.1)
                Image.fromarray(pixels).save(folder / split / letter / f"{number}.png")
    return folder


def answers_of(run, letters):
    """A few-shot run's label and probability for each test image, among classes new to it."""
    support = letters.with_name("support")
    for image in letters.glob("test/*/0.png"):
        (support / image.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, support / image.parent.name)
    images = sorted(letters.glob("test/*/[12].png"))
    rows = raykiln.fewshot_predict(run, support, images, device="cpu").predictions
    return [[row.label, row.probability] for row in rows]


def _with_coarse_occupancy(*arguments):
    """The usual grid alone would take megabytes."""
    recipe = choose_recipe(*arguments)
    return dataclasses.replace(recipe, marching=dataclasses.replace(recipe.marching, resolution=16))


def make_run(out, data, scratch, options):
    with patch("raykiln.methods.ngp.method.choose_recipe", _with_coarse_occupancy):
        raykiln.train(data, scratch, field=field_for(out.name), steps=STEPS, **options)
    store_run(scratch, out)


def store_run(run, out):
    """Only the checkpoint, without the path of the machine that made it."""
    checkpoint = RunFolder(run).read("field")
    checkpoint.record["scene_info"]["data"] = "/data/orrery"
    write_checkpoint(RunFolder(out).checkpoint, checkpoint)


def _make_tree(out):
    if out.name == "compressed.npz":
        raykiln.compress(out.with_name("plain.npz"), out)
    elif out.name == "ndc.npz":
        with out.open("wb") as file:
            save_octree(file, in_ndc(ball_tree("SH4", levels=3)))
    else:
        run = out.with_name("unbounded" if out.name in IN_THE_ROOM else "run")
        raykiln.bake(run, out, resolution=16 if out.name in IN_THE_ROOM else 32, sh_degree=1)


def _make_learner(out, letters, scratch):
    raykiln.fewshot_train(
        letters, scratch, learner=out.name, steps=FEWSHOT_STEPS, **FEWSHOT_SETTINGS
    )
    checkpoint = RunFolder(scratch).read("fewshot")
    checkpoint.record["data"] = "/data/letters"
    for tensor in checkpoint.tensors.values():
        if tensor.dtype == torch.float32:  # with three bits of mantissa, git packs them well
            tensor.view(torch.int32).bitwise_and_(-(2**20))
    write_checkpoint(RunFolder(out).checkpoint, checkpoint)
    out.with_suffix(".json").write_text(json.dumps(answers_of(out, letters)) + "\n")


def make(folder, names, scratch):
    write_demo_scene(scratch / "orrery", **SCENE)
    write_room_scene(scratch / "orrery", scratch / "room")
    letters = write_letters(scratch / "letters")
    for name in names:
        out = folder / name
        if name in LEARNERS:
            _make_learner(out, letters, scratch / name)
            continue
        if name in RUNS:
            data = scratch / ("room" if name in IN_THE_ROOM else "orrery")
            make_run(out, data, scratch / name, RUNS[name])
        else:
            _make_tree(out)
        picture = raykiln.load(out, field=field_for(name)).render(CAMERA)
        write_image(picture_of(out), picture.to_uint8())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(sys.argv[1]), sys.argv[2:] or [*RUNS, *TREES, *LEARNERS], Path(scratch))
