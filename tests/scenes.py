"""Scenes that tests share."""

import pytest

from raykiln.demo_scene import write_demo_scene


@pytest.fixture(scope="session")
def tiny_scene(tmp_path_factory):
    """The demo scene's folder, at 64×64, with 24 training, 2 validation and 3 test views."""
    folder = tmp_path_factory.mktemp("tiny_scene")
    write_demo_scene(folder, size=64, train_views=24, val_views=2, test_views=3)
    return folder
