"""Writes a small NeuS run of the demo scene, with a picture, for tests/methods/test_neus.py.

python -m tests.stored.make_neus

Once a release has had this run, it is never made again.
"""

import dataclasses
import tempfile
from pathlib import Path
from unittest.mock import patch

import raykiln
from raykiln.demo_scene import write_demo_scene
from raykiln.images import write_image
from raykiln.methods.neus.recipe import choose_recipe
from tests.stored.make import CAMERA, SCENE, picture_of, store_run

STORED = Path(__file__).with_name("neus")
STEPS = 400


def _small(*arguments):
    """The usual table alone would take megabytes."""
    recipe = choose_recipe(*arguments)
    layout = dataclasses.replace(recipe.layout, log2_entries=12, coarsest=12, finest=64)
    return dataclasses.replace(recipe, layout=layout, first_resolution=32, rays=1024)


def make(scratch):
    write_demo_scene(scratch / "data", **SCENE)
    with patch("raykiln.methods.neus.method.choose_recipe", _small):
        raykiln.train(scratch / "data", scratch / "run", model="neus", steps=STEPS)
    store_run(scratch / "run", STORED)
    write_image(picture_of(STORED), raykiln.load(STORED).render(CAMERA).to_uint8())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch))
