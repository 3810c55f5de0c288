"""Scenes that tests share."""

import shutil

import numpy as np
import pytest
from PIL import Image

from raykiln.data.read import read_scene
from raykiln.demo_scene import write_demo_scene
from raykiln.settings.data import DataSettings

ROOM_RADIUS = 9.0


@pytest.fixture(scope="session")
def tiny_scene(tmp_path_factory):
    """The demo scene's folder, at 64×64, with 24 training, 2 validation and 3 test views."""
    folder = tmp_path_factory.mktemp("tiny_scene")
    write_demo_scene(folder, size=64, train_views=24, val_views=2, test_views=3)
    return folder


@pytest.fixture(scope="session")
def room_scene(tiny_scene, tmp_path_factory):
    """The same views with no alpha: the orrery stands in a round room with patterned walls."""
    return write_room_scene(tiny_scene, tmp_path_factory.mktemp("room_scene"))


def write_room_scene(cut_out_scene, folder):
    shutil.copytree(cut_out_scene, folder, dirs_exist_ok=True)
    for frame in read_scene(folder, DataSettings()).frames:
        rgba = np.array(Image.open(frame.image)) / 255
        walls = _walls(frame.camera.rays()).reshape(*rgba.shape[:2], 3)
        pixels = rgba[..., :3] * rgba[..., 3:] + walls * (1 - rgba[..., 3:])
        Image.fromarray(np.rint(255 * pixels).astype(np.uint8)).save(frame.image)
    return folder


def _walls(rays):
    """The colour (N, 3) where each ray leaves a sphere about the origin."""
    origins, directions = (tensor.numpy() for tensor in rays)
    along = (origins * directions).sum(1)
    distance = np.sqrt(along**2 - (origins**2).sum(1) + ROOM_RADIUS**2) - along
    hits = origins + distance[:, None] * directions
    return 0.5 + 0.35 * np.sin(0.6 * hits)
