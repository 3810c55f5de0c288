"""Writes a run and two octrees of the demo scene, each with a picture, for test_stored.py.

python -m tests.stored.make tests/stored/format-N

Run it once for each new format version. The folders of released versions are never made again.
"""

import dataclasses
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import raykiln
from raykiln.demo_scene import write_demo_scene
from raykiln.images import write_image
from raykiln.methods.ngp.defaults import choose_recipe
from raykiln.runs.checkpoint import write_checkpoint
from raykiln.runs.folder import RunFolder

SCENE = {"size": 64, "train_views": 24, "val_views": 2, "test_views": 3}
SETTINGS = {"batch_samples": 8192, "log2_entries": 10}
STEPS = 400
CAMERA = raykiln.Camera.looking_at((3, -2.4, 1.8), (0, 0, 0), size=(64, 48))
MODELS = "run", "plain.npz", "compressed.npz"


def picture_of(model):
    return model.with_suffix(".png")


def _with_coarse_occupancy(*arguments):
    """The usual grid alone would take megabytes."""
    recipe = choose_recipe(*arguments)
    return dataclasses.replace(recipe, marching=dataclasses.replace(recipe.marching, resolution=32))


def make(folder, scratch):
    run, plain, compressed = (folder / name for name in MODELS)
    write_demo_scene(scratch / "data", **SCENE)
    with patch("raykiln.methods.ngp.method.choose_recipe", _with_coarse_occupancy):
        raykiln.train(scratch / "data", scratch / "run", steps=STEPS, **SETTINGS)
    checkpoint = RunFolder(scratch / "run").read("field")
    checkpoint.record["scene_info"]["data"] = "/data/orrery"
    write_checkpoint(RunFolder(run).checkpoint, checkpoint)
    raykiln.bake(run, plain, resolution=32, sh_degree=1)
    raykiln.compress(plain, compressed)
    for model in (run, plain, compressed):
        write_image(picture_of(model), raykiln.load(model).render(CAMERA).to_uint8())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(sys.argv[1]), Path(scratch))
