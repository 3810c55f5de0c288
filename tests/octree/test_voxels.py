import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.octree.voxels import build_cells, codes_of, coordinates
from tests.trees import ball_tree


def cell_at(cells, levels, place):
    cell = 0
    for shift in reversed(range(levels)):
        x, y, z = (value >> shift & 1 for value in place)
        if (cell := int(cells[cell, 4 * x + 2 * y + z])) <= 0:
            return cell
    raise AssertionError("the tree is too deep")


@given(st.sets(st.integers(0, 8**10 - 1), min_size=1, max_size=20))
def test_each_voxel_is_found_at_its_coordinates(numbers):
    codes = torch.tensor(sorted(numbers), dtype=torch.int32)
    cells = build_cells(codes, 10)
    assert [~cell_at(cells, 10, place) for place in coordinates(codes).tolist()] == [
        *range(len(codes))
    ]


@given(st.integers(0, 1000))
def test_codes_name_the_voxels_of_a_mask(seed):
    mask = torch.rand(64, 64, 64, generator=torch.Generator().manual_seed(seed)) < 0.001
    assert sorted(coordinates(codes_of(mask)).tolist()) == mask.nonzero().tolist()


@given(st.integers(0, 1000), st.floats(0, 1))
def test_pruning_gives_the_tree_that_the_kept_voxels_would(seed, share):
    codes, tree = torch.arange(0, 512, 2, dtype=torch.int32), ball_tree("SH1", 3)
    values = torch.arange(256.0), torch.zeros(256, 3, 1)
    tree = type(tree)(build_cells(codes, 3), *values, tree.cube_transform, tree.scene_info)
    keep = torch.rand(256, generator=torch.Generator().manual_seed(seed)) < share**3
    assert torch.equal(tree.pruned(keep).cells, build_cells(codes[keep], 3))
    assert torch.equal(tree.pruned(keep).density, keep.nonzero()[:, 0].float())
