import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.geometry.bounds import SHELL
from raykiln.geometry.camera import Rays
from raykiln.methods.neus.opacity import spread_opacity
from raykiln.ops.crossings import MAX_SAMPLES, DistanceGrid, find_crossings
from raykiln.ops.hashgrid import GridLayout, hash_encode
from tests.ops.parity import seeds, spoil

LAYOUT = GridLayout(4, 16, 8, 39)
GAINS = torch.tensor([0.0, 0.5, 0.0, 2.0])
RADIUS = 0.2
"""In the unit cube."""
WIDTH = 0.003
STOP = 0.01


def ball(shell=0.0, roughness=0.0):
    """Every level is dense, so the finest can hold the distance at each of its vertices."""
    cells, *_, start, _ = LAYOUT.rows[-1].tolist()
    along = (torch.arange(cells + 1) - 0.5) / (cells - 1) - 0.5
    distances = torch.cartesian_prod(along, along, along).norm(dim=1) - RADIUS
    table = roughness * torch.randn(LAYOUT.entries, 4)
    table[start : start + len(distances), 0] = distances / GAINS[-1]
    return DistanceGrid(LAYOUT, table, GAINS, shell)


def random_rays(count):
    origins = 3 * torch.nn.functional.normalize(torch.randn(count, 3))
    directions = torch.nn.functional.normalize(0.35 * torch.randn(count, 3) - origins)
    return Rays(origins, directions), torch.rand(count), torch.tensor([1.5, 5]).repeat(count, 1)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("shell", [0.0, SHELL])
def test_rays_stop_on_a_ball_and_its_outline_is_soft(backend, shell):
    torch.manual_seed(0)
    grid = ball(shell)
    rays, jitter, spans = random_rays(1500)
    found = find_crossings(rays, jitter, spans, grid, WIDTH, STOP, backend)
    distances = hash_encode(found.points, grid.table, LAYOUT, "reference")[:, ::4] @ GAINS
    spread = spread_opacity(distances, found.lengths, WIDTH)
    clear = torch.ones(len(spans)).scatter_reduce(0, found.rays, 1 - spread.alphas, "prod")

    side = 2 + 2 * shell
    nearest = -(rays.origins * rays.directions).sum(1)
    miss = (rays.origins + nearest[:, None] * rays.directions).norm(dim=1) / side
    torch.testing.assert_close(clear, torch.sigmoid((miss - RADIUS) / WIDTH), atol=0.08, rtol=0)
    entry = nearest - side * (RADIUS**2 - miss**2).sqrt()
    errors = (spread.middle(found.t[:, None])[:, 0] - entry[found.rays]) / side
    head_on = errors[miss[found.rays] < 0.7 * RADIUS]
    assert len(head_on) > 200
    assert head_on.abs().max() < 0.6 * WIDTH


@given(seeds, st.sampled_from([0.0, SHELL]), st.integers(0, 60))
def test_the_twins_agree(seed, shell, count):
    torch.manual_seed(seed)
    arguments = *random_rays(count), ball(shell, roughness=0.03), 2 * WIDTH, STOP
    expected = find_crossings(*arguments, "reference")
    actual = find_crossings(*arguments, "cpu")
    assert actual.rays.tolist() == expected.rays.tolist()
    assert actual.lengths.tolist() == expected.lengths.tolist()
    torch.testing.assert_close(actual.t, expected.t, atol=2e-3, rtol=0)
    torch.testing.assert_close(actual.points, expected.points, atol=1e-3, rtol=0)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_it_ends_and_keeps_to_its_room_whatever_the_table_holds(backend):
    torch.manual_seed(0)
    rays, jitter, spans = random_rays(200)
    spans[:20] = torch.tensor([1e9, 2e9])
    rays = Rays(torch.cat([rays.origins[:150], spoil(rays.origins[150:])]), rays.directions)
    grid = DistanceGrid(LAYOUT, spoil(0.01 * torch.randn(LAYOUT.entries, 4)), GAINS, 0.0)
    found = find_crossings(rays, jitter, spans, grid, WIDTH, math.ulp(0), backend)
    assert found.lengths.min() >= 2
    assert found.lengths.sum() == len(found.t)
    assert torch.bincount(found.rays, found.lengths).max() <= MAX_SAMPLES
