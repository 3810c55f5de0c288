import dataclasses
import math

import pytest
import torch
from hypothesis import given
from torch.nn.functional import huber_loss, normalize

from raykiln.geometry.camera import Rays
from raykiln.geometry.harmonics import CONSTANT_TERM
from raykiln.ops import voxels
from raykiln.ops.fused import Batch, Cutoffs
from raykiln.ops.reference.voxels import sum_records
from raykiln.ops.voxel_grid import COLOUR, MOMENTS, ROW_WIDTH, VoxelGrid, cell_counts
from raykiln.volume.model import whole_spans
from tests.ops.parity import assert_near, seeds, spoil

BACKENDS = "reference", "cpu"
BOX = torch.tensor([[-0.7, -1.0, -0.45], [0.7, 1.0, 0.45]])
SAMPLING = voxels.Sampling(0.7, Cutoffs(0.002, 0.01))
HUBER = 0.2
RMS = voxels.RmsProp(0.9, 1e-2)


def random_grid(seed, share=0.4, log_density=(1.0, 1.5)):
    torch.manual_seed(seed)
    grid = VoxelGrid.blank(8, BOX, torch.rand(cell_counts(8, BOX)) < share)
    grid.log_density[grid.links > 0] = torch.normal(*log_density, (len(grid.rows) - 1,))
    grid.rows[1:, COLOUR].normal_()
    grid.rows[1:, COLOUR.stop :].uniform_(0, 0.01)
    return grid


def copy_of(grid):
    return dataclasses.replace(grid, rows=grid.rows.clone(), log_density=grid.log_density.clone())


def random_batch(count):
    origins = 1.2 * torch.randn(count, 3)
    rays = Rays(origins, normalize(0.3 * torch.randn(count, 3) - origins))
    spans = torch.stack([torch.rand(count), 1 + 4 * torch.rand(count)], dim=1)
    frames = torch.zeros(count, dtype=torch.int32)
    colours = torch.rand(2, count, 3)
    return Batch(rays, frames, torch.rand(count), *colours, torch.rand(count), spans)


def random_rates():
    row = torch.zeros(ROW_WIDTH)
    row[COLOUR].uniform_(0, 0.1)
    return voxels.Rates(row, 0.05)


def render(grid, batch, backend, sampling=SAMPLING):
    return voxels.render(grid, batch.rays, batch.jitter, batch.spans, sampling, backend)


def differentiate(grid, batch, backend, sampling=SAMPLING):
    return voxels.differentiate(grid, batch, batch.spans, sampling, HUBER, backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_block_of_fog_dims_a_ray_by_beers_law(backend):
    grid = random_grid(0, share=1, log_density=(math.log(1.5), 0))
    grid.rows.zero_()[1:, :3] = torch.tensor([0.2, 0.5, 0.9]).logit() / CONSTANT_TERM
    rays = Rays(torch.tensor([[-3.0, 0.1, 0.2]]), torch.tensor([[1.0, 0, 0]]))
    fine = voxels.Sampling(0.01, Cutoffs(0, 1e-4))
    spans = whole_spans(1, rays.origins.device)
    (sums,) = voxels.render(grid, rays, torch.tensor([0.5]), spans, fine, backend)
    opacity = 1 - math.exp(-1.5 * 1.4)
    distance = (2.3 + 1 / 1.5) * opacity - 1.4 * (1 - opacity)
    expected = [0.2 * opacity, 0.5 * opacity, 0.9 * opacity, opacity, distance]
    assert sums.tolist() == pytest.approx(expected, abs=1e-3)


@given(seeds)
def test_the_twins_render_and_differentiate_alike(seed):
    grid = random_grid(seed)
    batch = random_batch(40)
    assert_near(render(grid, batch, "cpu"), render(grid, batch, "reference"), 1e-4)
    expected, actual = (differentiate(grid, batch, backend) for backend in BACKENDS)
    assert len(expected[0]) > 20
    for columns in voxels.PLACE, voxels.DIRECTION, voxels.WEIGHT, voxels.GRADIENT:
        assert_near(actual[0][:, columns], expected[0][:, columns], 1e-4)
    assert_near(actual[1], expected[1], 1e-4)


def test_rays_that_overflow_a_tasks_buffers_are_all_traced():
    grid = random_grid(0, share=1, log_density=(0, 0.3))
    batch = random_batch(700)
    fine = voxels.Sampling(0.1, Cutoffs(0, 1e-4))
    assert_near(render(grid, batch, "cpu", fine), render(grid, batch, "reference", fine), 1e-3)
    expected, actual = (differentiate(grid, batch, backend, fine) for backend in BACKENDS)
    assert len(actual[0]) > 20_000
    assert_near(actual[1], expected[1], 1e-3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_gradient_is_that_of_finite_differences(backend):
    """With no cutoffs in reach, so that the loss is smooth."""
    grid = random_grid(1, log_density=(0, 0.5))
    batch = random_batch(60)
    sampling = voxels.Sampling(0.7, Cutoffs(0, 1e-6))
    vertices, sums = sum_records(grid, differentiate(grid, batch, backend, sampling)[0])

    def loss(along_colour, along_density):
        moved = copy_of(grid)
        moved.rows[grid.links.take(vertices), COLOUR] += along_colour
        moved.log_density.view(-1)[vertices] += along_density
        gathered = render(moved, batch, backend, sampling).double()
        seen = gathered[:, :3] + (1 - gathered[:, 3:4]) * batch.backgrounds
        losses = huber_loss(seen, batch.targets.double(), reduction="none", delta=HUBER)
        return float(losses.sum(1) @ batch.weights.double())

    colour = 0.01 * torch.randn(len(vertices), COLOUR.stop)
    density = 0.01 * torch.randn(len(vertices))
    by_colour = (loss(colour, 0) - loss(-colour, 0)) / 2
    by_density = (loss(0, density) - loss(0, -density)) / 2
    assert float((sums[:, COLOUR] * colour).sum()) == pytest.approx(by_colour, rel=0.01)
    assert float(sums[:, -1] @ density) == pytest.approx(by_density, rel=0.01)


@given(seeds)
def test_the_twins_descend_and_smooth_alike(seed):
    grid = random_grid(seed)
    records, _ = differentiate(grid, random_batch(40), "reference")
    rates = random_rates()
    expected, actual = copy_of(grid), copy_of(grid)
    for moved, backend in zip((expected, actual), BACKENDS, strict=True):
        voxels.descend(moved, records, rates, RMS, backend)
        voxels.smooth(moved, rates, 0.5, seed, backend)
    assert_near(actual.rows - grid.rows, expected.rows - grid.rows, 1e-4)
    assert_near(actual.rows[:, MOMENTS], expected.rows[:, MOMENTS], 1e-4)
    assert_near(actual.log_density, expected.log_density, 1e-6)
    assert not actual.rows[0].any()


def test_smoothing_follows_the_gradient_of_the_total_variation():
    grid = random_grid(2)
    values = grid.log_density.clone().requires_grad_()
    has_row = grid.links > 0
    variation = 0
    for axis, count in enumerate(grid.cells.shape):
        both = has_row.narrow(axis, 0, count) & has_row.narrow(axis, 1, count)
        steps = values.diff(dim=axis)[both]
        variation += huber_loss(steps, 0 * steps.detach(), reduction="sum", delta=0.5) / 0.5
    variation.backward()
    change = 0
    for parity in range(2):
        moved = copy_of(grid)
        voxels.smooth(moved, random_rates(), 0.5, parity, "cpu")
        change += moved.log_density - grid.log_density
    assert_near(change, -0.05 * values.grad, 1e-4)


def test_a_step_does_not_depend_on_the_threads():
    grid = random_grid(3)
    batch = random_batch(2000)
    rates = random_rates()
    threads = torch.get_num_threads()
    results = []
    try:
        for count in 1, 3:
            torch.set_num_threads(count)
            moved = copy_of(grid)
            voxels.descend(moved, differentiate(moved, batch, "cpu")[0], rates, RMS, "cpu")
            results.append(moved.rows)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)


@given(seeds)
def test_rays_that_are_not_finite_leave_the_others_alone(seed):
    grid = random_grid(seed)
    batch = random_batch(40)
    rays = Rays(*(torch.cat([spoil(part[:20]), part[20:]]) for part in batch.rays))
    spoilt = batch._replace(rays=rays)
    assert torch.equal(render(grid, spoilt, "cpu")[20:], render(grid, batch, "cpu")[20:])
    voxels.descend(grid, spoil(differentiate(grid, spoilt, "cpu")[0]), random_rates(), RMS, "cpu")
    assert not grid.rows[0].any()


@pytest.mark.parametrize("backend", BACKENDS)
def test_rays_that_meet_nothing_change_nothing(backend):
    grid = random_grid(0, share=0)
    batch = random_batch(5)
    records, errors = differentiate(grid, batch, backend)
    voxels.descend(grid, records, random_rates(), RMS, backend)
    assert not render(grid, batch, backend).any()
    assert_near(errors, (batch.backgrounds - batch.targets).square().mean(1))
