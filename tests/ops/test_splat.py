"""Each tuned back end's splat ops against the reference's."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raykiln.ops import splat
from raykiln.ops import splat_records as at
from raykiln.ops.reference.splat import bin_splats
from raykiln.runtime.devices import Compute
from raykiln.runtime.threads import set_thread_count, thread_count
from tests.ops.parity import assert_near, seeds, spoil
from tests.ops.splat_scenes import (
    LENSES,
    RATES,
    Pipeline,
    camera_with,
    moved,
    random_splats,
    random_target,
    view_of,
)

REFERENCE = Compute(torch.device("cpu"), "reference")
CPU = Compute(torch.device("cpu"), "cpu")

scenes = given(
    seed=seeds,
    count=st.sampled_from([40, 150, 5, 0]),
    lens=st.sampled_from(list(LENSES)),
    degree=st.sampled_from([3, 2, 1, 0]),
    antialiased=st.booleans(),
)


def twins(compute, seed, count, lens, degree, antialiased):
    torch.manual_seed(seed)
    splats, view = random_splats(count), view_of(camera_with(lens), antialiased)
    return Pipeline(splats, view, compute, degree), Pipeline(splats, view, REFERENCE, degree)


def assert_near_in_norm(actual, expected, tolerance):
    """Rounding puts the odd alpha on the other side of a threshold, so not value by value."""
    assert actual.shape == expected.shape
    assert (actual.cpu() - expected).norm() <= tolerance * expected.norm()


@scenes
def test_footprints(compute, seed, count, lens, degree, antialiased):
    tuned, reference = twins(compute, seed, count, lens, degree, antialiased)
    found, expected = moved(tuned.project(), "cpu"), reference.project()
    assert (found.boxes != expected.boxes).any(0).sum() <= 1
    seen = (expected.boxes[2] > 0) & (found.boxes[2] > 0)
    assert_near(found.distances[seen], expected.distances[seen])
    for column in range(at.DEPTH_BY_Y + 1):
        assert_near(found.footprints[seen, column], expected.footprints[seen, column], 1e-3)


@pytest.mark.parametrize("count", [20, 700])
def test_bins_are_sorted_by_distance_and_then_by_number(compute, count):
    torch.manual_seed(count)
    splats, view = random_splats(count), view_of(camera_with(size=(100, 64)))
    splats.rows[::3] = splats.rows[0].clone()
    projected, found = Pipeline(splats, view, compute).binned()
    expected = bin_splats(moved(projected, "cpu"), view, None, found.tile_side)
    assert found.starts.tolist() == expected.starts.tolist()
    assert found.splats[: found.starts[-1]].tolist() == expected.splats.tolist()


@scenes
def test_pictures(compute, seed, count, lens, degree, antialiased):
    found, expected = (
        twin.picture() for twin in twins(compute, seed, count, lens, degree, antialiased)
    )
    assert_near_in_norm(found[..., :4], expected[..., :4], 1e-3)
    assert ((found[..., 4] - expected[..., 4]).abs() > 1e-3).float().mean() < 0.005


@scenes
def test_screen_gradients(compute, seed, count, lens, degree, antialiased):
    tuned, reference = twins(compute, seed, count, lens, degree, antialiased)
    target = random_target(tuned.view)
    found, expected = tuned.fit(target), reference.fit(target)
    torch.testing.assert_close(found.totals.cpu(), expected.totals, rtol=1e-3, atol=1e-5)
    sums, expected_sums = splat.summed(found.gradients), splat.summed(expected.gradients)
    for column in range(at.SUM_ERROR + 1):
        assert_near_in_norm(sums[:, column], expected_sums[:, column], 5e-3)


@scenes
def test_updates(compute, seed, count, lens, degree, antialiased):
    tuned, reference = twins(compute, seed, count, lens, degree, antialiased)
    target = random_target(tuned.view)
    reference.step(target)
    tuned.splats = moved(reference.splats, compute.device)
    gradients = reference.fit(random_target(tuned.view)).gradients
    by_camera = [
        splat.update(
            twin.splats, degree, twin.view, moved(gradients, twin.device), RATES, twin.backend
        )
        for twin in (tuned, reference)
    ]
    assert_near(*by_camera, 2e-3)
    for column in range(at.WIDTH):
        assert_near(
            tuned.splats.moments[0, :, column], reference.splats.moments[0, :, column], 2e-3
        )
    for found, expected in zip(tuned.splats, reference.splats, strict=True):
        assert_near(found, expected, 1e-3)


@settings(max_examples=8)
@given(seed=seeds, lens=st.sampled_from(list(LENSES)))
def test_hostile_splats_stay_inside_the_picture(compute, seed, lens):
    torch.manual_seed(seed)
    splats, view = random_splats(60), view_of(camera_with(lens))
    splats.rows[:40] = spoil(splats.rows[:40])
    pipeline = Pipeline(splats, view, compute)
    boxes = pipeline.project().boxes.cpu()
    assert (boxes >= 0).all() and (boxes[2] <= view.width).all() and (boxes[3] <= view.height).all()
    assert (boxes[2:] >= boxes[:2]).all()
    pipeline.step(random_target(view))


def test_a_tile_that_outgrows_the_tape():
    torch.manual_seed(0)
    splats, view = (
        random_splats(600, spread=0.2, log_scale=0.5),
        view_of(camera_with(size=(32, 32))),
    )
    splats.rows[:, at.OPACITY_LOGIT] = -4.8
    target = random_target(view)
    found, expected = (Pipeline(splats, view, on).fit(target) for on in (CPU, REFERENCE))
    assert_near_in_norm(splat.summed(found.gradients), splat.summed(expected.gradients), 2e-3)


def test_the_thread_count_changes_no_bit():
    torch.manual_seed(0)
    splats, view = random_splats(9000, log_scale=-4), view_of(camera_with(size=(200, 150)))
    target, usual, results = random_target(view), thread_count(), []
    try:
        for threads in (1, 3):
            set_thread_count(threads)
            pipeline = Pipeline(splats, view, CPU)
            results.append([pipeline.step(target), pipeline.step(target), *pipeline.splats])
    finally:
        set_thread_count(usual)
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("count", "spread", "log_scale"),
    [(5, 1, -2), (4099, 1, -4), (2500, 0.2, 0.5)],
    ids=["less than a vector", "several ranges", "every buffer overflows"],
)
def test_steps_in_one_kernel_give_the_same_bits(threads, count, spread, log_scale):
    torch.manual_seed(0)
    splats = random_splats(count, spread=spread, log_scale=log_scale)
    splats.rows[:, at.OPACITY_LOGIT] -= 4
    views = [view_of(camera_with(lens, (70 + 30 * n, 60))) for n, lens in enumerate(LENSES)]
    lattices = [at.Lattice(3, 2, 1), at.Lattice(1, 0, 0), at.Lattice(2, 0, 1)]
    steps = [
        at.Step(v, random_target(v), some, RATES) for v, some in zip(views, lattices, strict=True)
    ]

    apart, totals, by_camera = Pipeline(splats, views[0], CPU), [], []
    for view, target, (stride, column, row), _ in steps:
        apart.view = view.strided(stride, column, row)
        target = target._replace(pixels=target.pixels[row::stride, column::stride].contiguous())
        totals.append(apart.fit(target).totals)
        by_camera.append(apart.step(target))

    usual = thread_count()
    try:
        set_thread_count(threads)
        found = splat.take_cpu_steps(splats, 3, steps, apart.stop, at.Workspace(CPU.device))
    finally:
        set_thread_count(usual)
    expected = [torch.stack(totals), torch.stack(by_camera), *apart.splats]
    assert all(map(torch.equal, [*found, *splats], expected))


@pytest.mark.parametrize(("stride", "column", "row"), [(2, 1, 0), (3, 2, 1)])
def test_a_strided_view_shows_some_of_the_same_pixels(compute, stride, column, row):
    torch.manual_seed(0)
    splats, view = random_splats(60, log_scale=-3), view_of(camera_with("opencv"))
    whole = Pipeline(splats, view, REFERENCE).picture()[row::stride, column::stride]
    strided = view.strided(stride, column, row)
    assert_near_in_norm(Pipeline(splats, strided, compute).picture()[..., :4], whole[..., :4], 0.01)
    target = random_target(strided)
    tuned, plain = (Pipeline(splats, strided, twin).step(target) for twin in (compute, REFERENCE))
    assert_near_in_norm(tuned, plain, 0.01)
