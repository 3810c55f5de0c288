"""Trees whose model space is not the data set's world."""

import dataclasses

import numpy as np
import pytest
import torch

from raykiln.geometry.placement import Placement
from raykiln.octree.npz import read_octree, write_octree
from tests.trees import OBLONG, ball_tree, with_codebook

PLACEMENTS = {
    "far": Placement(origin=(583000.3, 4507000.7, 35.1)),
    "tiny": Placement(unit=2.0**-15),
    "far and huge": Placement((4e7, -2e8, 1e6), 2.0**14),
}


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", PLACEMENTS)
def test_svox_keys_describe_the_world_and_the_tree_comes_back(tmp_path, name, compressed):
    placement = PLACEMENTS[name]
    tree = ball_tree("SH4", levels=3, box=OBLONG)
    tree = with_codebook(tree) if compressed else tree
    scene_info = dataclasses.replace(tree.scene_info, placement=placement)
    write_octree(tmp_path / "tree.npz", dataclasses.replace(tree, scene_info=scene_info))

    keys = np.load(tmp_path / "tree.npz")
    corners = np.array([OBLONG.low, OBLONG.high]) * placement.unit + placement.origin
    in_cube = corners * keys["invradius3"] + keys["offset"]
    np.testing.assert_allclose(in_cube, [[0, 0, 0], [1, 1, 1]], atol=1e-6)
    density = keys["sigma"] if compressed else keys["data"][..., -1]
    assert density.max() * placement.unit == tree.density.max()
    position = scene_info.cameras[0].position * placement.unit + placement.origin
    np.testing.assert_allclose(keys["camera"][:3, 3], position, rtol=0, atol=1e-6 * placement.unit)

    found = read_octree(tmp_path / "tree.npz")
    assert found.scene_info.placement == placement
    assert torch.equal(found.density.sort().values, tree.density.sort().values)
    np.testing.assert_allclose(found.box.low, OBLONG.low, atol=1e-6)
    np.testing.assert_allclose(found.box.high, OBLONG.high, atol=1e-6)
