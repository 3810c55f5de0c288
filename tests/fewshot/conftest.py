import colorsys
import json

import numpy as np
import pytest

from raykiln.api.fewshot_train import fewshot_train
from raykiln.demo_scene import demo_camera
from raykiln.demo_scene.materials import Material, plain
from raykiln.demo_scene.shapes import Box, Cylinder, Sphere
from raykiln.demo_scene.tracer import Solid, photograph
from raykiln.images import write_image
from tests.fewshot.sets import SMALL

SPLITS = ["train", "validation", "train", "test"] * 3
SHOTS = 4


def _concept(number):
    shapes = [
        Sphere((0, 0, 0), 0.9),
        Box((0, 0, 0), (1.3, 1.3, 1.3)),
        Cylinder((0, 0, -0.8), (0, 0, 0.8), 0.7),
    ]
    rgb = colorsys.hsv_to_rgb(number / len(SPLITS), 0.9, 0.9)
    code = "#" + bytes(round(255 * value) for value in rgb).hex()
    return shapes[number % 3], Material(plain(code))


@pytest.fixture(scope="session")
def primitives(tmp_path_factory):
    """Coloured solids from several sides, as split/concept/shot/image.png: 6, 3 and 3 classes."""
    root, random = tmp_path_factory.mktemp("primitives"), np.random.default_rng(0)
    for number, split in enumerate(SPLITS):
        shape, material = _concept(number)
        for shot in range(SHOTS):
            folder = root / split / f"{type(shape).__name__.lower()}_{number:02}" / f"{shot:02}"
            camera = demo_camera(random.uniform(0, 360), random.uniform(10, 50), 20)
            write_image(folder / "image.png", photograph([Solid(shape, material)], camera))
            (folder / "label.json").write_text(json.dumps({"0": {"mesh": "solid"}}))
    (root / "metadata.json").write_text("{}")
    return root


@pytest.fixture(scope="session")
def runs(primitives, tmp_path_factory):
    """A briefly trained run of each learner."""
    folder = tmp_path_factory.mktemp("fewshot_runs")
    for learner in ("protonet", "trident"):
        fewshot_train(primitives, folder / learner, learner=learner, steps=12, **SMALL)
    return folder
