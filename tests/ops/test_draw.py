import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.geometry.camera import Camera, CameraStack
from raykiln.geometry.lenses import Lens
from raykiln.ops.draw import TILE_FLOOR, cast_rays, choose_tiles, pick_pixels
from tests.ops.parity import seeds, spoil

BACKENDS = ("cpu", "reference")
LENSES = [
    Lens(),
    Lens(0.1, -0.05, 0.01, p1=0.01, p2=-0.02),
    Lens(-0.2, 0.03),
    Lens(0.52, -2.65, 1.55, d1=0.40, d2=-2.47, d3=1.47),
    Lens(fisheye=True),
    Lens(0.05, k4=0.001, fisheye=True),
]


def words_of(rgba):
    return rgba.to(torch.uint8).view(torch.int32).view(-1, 64)


@pytest.mark.parametrize("backend", BACKENDS)
@given(st.integers(1, 60), st.integers(1, 500), seeds)
def test_each_tile_is_chosen_as_often_as_its_priority_says(backend, tiles, count, seed):
    torch.manual_seed(seed)
    errors = torch.rand(tiles) ** 4 * torch.randint(2, (tiles,))
    priority = errors.sqrt() + TILE_FLOOR * errors.sqrt().mean() + 1e-9
    places, importance_weight = choose_tiles(errors, count, float(torch.rand(())), backend)
    assert (places.bincount(minlength=tiles) - count * priority / priority.sum()).abs().max() < 1.01
    torch.testing.assert_close(importance_weight, priority.mean() / priority[places])


def test_the_cpu_chooses_in_the_references_order():
    errors = torch.linspace(0, 1, 37)
    torch.testing.assert_close(*(choose_tiles(errors, 100, 0.3, on) for on in BACKENDS))


@given(st.integers(1, 60), st.integers(1, 99), seeds)
def test_the_cpu_chooses_real_tiles_whatever_their_errors(tiles, count, seed):
    torch.manual_seed(seed)
    places, _ = choose_tiles(spoil(torch.rand(tiles)).abs(), count, 0.999, "cpu")
    assert 0 <= places.min() <= places.max() < tiles


@given(st.integers(0, 50), st.integers(1, 256), seeds)
def test_the_cpu_picks_the_references_pixels(count, levels, seed):
    torch.manual_seed(seed)
    tiles, origins = words_of(255 - torch.randint(levels, (5, 64, 4))), torch.randint(999, (5, 3))
    places, chances = torch.randint(-2, 7, (count,)), torch.rand(count)
    chances[:3] = torch.tensor([0, 1, -1])[:count]
    inputs = tiles, origins.int(), places, chances, torch.rand(count, 3)
    torch.testing.assert_close(*(pick_pixels(*inputs, on) for on in BACKENDS))


@pytest.mark.parametrize("right", [(255, 255, 255, 255), (0, 0, 0, 0)], ids=["white", "clear"])
def test_an_edge_is_picked_most_and_rarity_undoes_that(right):
    tile, count = words_of(torch.tensor([(0, 0, 0, 255)] * 3 + [right] * 5).repeat(8, 1)), 50_000
    places, chances = torch.zeros(count, dtype=torch.int64), (torch.arange(count) + 0.5) / count
    picks = pick_pixels(tile, torch.zeros(1, 3).int(), places, chances, torch.ones(count, 3), "cpu")
    numbers = 8 * picks.y.long() + picks.x.long()
    assert torch.equal(picks.words, tile[0, numbers])
    assert picks.x.long().bincount()[2:4].sum() > 0.7 * count
    weighted = numbers.bincount(picks.importance_weight) / count
    torch.testing.assert_close(weighted, torch.full((64,), 1 / 64), rtol=0.01, atol=0)


@given(st.integers(0, 200), seeds)
def test_the_cpu_casts_the_references_rays(count, seed):
    torch.manual_seed(seed)
    poses = (Camera.looking_at(torch.randn(3).tolist(), (0, 0, 0)) for _ in LENSES)
    cameras = CameraStack(
        [
            Camera(pose.world_from_camera, 64, 48, 50, 55, 30.5, 25.5, lens)
            for pose, lens in zip(poses, LENSES, strict=True)
        ]
    )
    frames = torch.randint(-1, len(LENSES) + 1, (count,), dtype=torch.int32)
    x, y = torch.randint(64, (count,)) + 0.5, torch.randint(48, (count,)) + 0.5
    x[::9], y[::9] = 30.5, 25.5
    torch.testing.assert_close(*(cast_rays(cameras, frames, x, y, on) for on in BACKENDS))
