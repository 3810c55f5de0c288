"""The fast path against its specification, the autograd path on the reference ops."""

import dataclasses

import pytest
import torch
from hypothesis import given, settings

from raykiln.geometry.camera import Camera, Rays
from raykiln.ops.fused import BY_DIRECTION, BY_LOG_GAIN, BY_ORIGIN, Batch
from raykiln.ops.reference import hashgrid
from raykiln.runtime.devices import Compute
from raykiln.sampling.rig import Rig
from tests.grids import HEADS, REFERENCE, random_batch, random_model
from tests.ops.parity import assert_near, assert_near_in_half, seeds, spoil

TOLERANCE = 2e-3
HALF_TOLERANCE = 0.02
WIDEST = 0.3


def assert_agrees(actual, expected, compute):
    if compute.backend == "cuda":
        assert_near_in_half(actual, expected, HALF_TOLERANCE)
    else:
        assert_near(actual, expected, TOLERANCE)


def table_gradient(sparse, layout):
    points, features, counts = (part.cpu() for part in sparse)
    filled = torch.arange(points.shape[2]) < counts[:, None]
    features = features.transpose(1, 2)[filled].flatten(1)
    return hashgrid.backward(points.transpose(1, 2)[filled], features, layout)


def all_gradients(model, batch):
    gradients = model.gradients(batch.to(model.compute.device))
    return [table_gradient(gradients.sparse, model.field.layout), *gradients.dense], gradients


@pytest.mark.parametrize("unbounded", [False, True])
@pytest.mark.parametrize("head", HEADS)
def test_gradients_agree(compute, head, unbounded):
    slow, fast = random_model(head, unbounded), random_model(head, unbounded, compute)
    batch = random_batch(150)
    expected = slow.gradients(batch)
    dense, actual = all_gradients(fast, batch)
    assert int(actual.samples) == pytest.approx(int(expected.samples), rel=TOLERANCE)
    assert int(expected.samples) > 500
    assert_agrees(actual.errors, expected.errors, compute)
    for ours, theirs in zip(dense, expected.dense, strict=True):
        assert_agrees(ours, theirs, compute)


@pytest.mark.parametrize("unbounded", [False, True])
@pytest.mark.parametrize("head", ["codes", "sh2"])
def test_pictures_agree(compute, head, unbounded):
    rays = random_batch(150).rays
    near, far = torch.rand(150) * 4, 3 + torch.rand(150) * 9
    expected = random_model(head, unbounded).trace(rays, near, far)
    actual = random_model(head, unbounded, compute).trace(rays, near, far)
    assert (expected.opacity > 0.999).any()
    assert ((expected.opacity > 0.1) & (expected.opacity < 0.9)).any()
    for ours, theirs in zip(actual, expected, strict=True):
        assert_agrees(ours, theirs, compute)


@pytest.mark.parametrize(("head", "unbounded"), [("mlp", False), ("sh2", True)])
def test_antialiasing_agrees(compute, head, unbounded):
    """The footprints run from too narrow to fade any level, to past the widest."""
    slow = random_model(head, unbounded, widest_footprint=WIDEST)
    fast = random_model(head, unbounded, compute, widest_footprint=WIDEST)
    thin = random_batch(60)
    batch = thin._replace(footprints=torch.linspace(0, 0.7, 60) ** 2)
    expected = slow.gradients(batch)
    dense, actual = all_gradients(fast, batch)
    by_table = expected.dense[0]
    assert (by_table - slow.gradients(thin).dense[0]).norm() > 0.2 * by_table.norm()
    assert_agrees(actual.errors, expected.errors, compute)
    for ours, theirs in zip(dense, expected.dense, strict=True):
        assert_agrees(ours, theirs, compute)
    camera = Camera.looking_at((1, 2, -1), (1, 2, 3), size=(6, 6))
    ours, theirs = (torch.from_numpy(model.render(camera).colour) for model in (fast, slow))
    assert (theirs.view(-1, 3) - slow.trace(camera.rays()).colour).abs().max() > 0.05
    assert_agrees(ours, theirs, compute)


def test_the_cpus_threads_give_the_same_bits_whichever_takes_which_rays(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    model, batch = (
        random_model("codes", True, Compute(torch.device("cpu"), "cpu")),
        random_batch(999),
    )
    first, *others = (all_gradients(model, batch)[0] for _ in range(5))
    torch.testing.assert_close(others, [first] * 4, rtol=0, atol=0)
    expected = random_model("codes", True).gradients(batch).dense
    for ours, theirs in zip(first, expected, strict=True):
        assert_near(ours, theirs, TOLERANCE)


def test_drawing_samples_for_the_backward_pass_is_unbiased(compute):
    if compute.backend != "cpu":
        pytest.skip("only the CPU draws samples")
    model, batch = random_model("mlp", False, compute), random_batch(150)
    exact, everything = all_gradients(model, batch)
    learning = dataclasses.replace(model.recipe.learning, backward_share=0.3)
    model.recipe = dataclasses.replace(model.recipe, learning=learning)
    mean, draws = [torch.zeros_like(part) for part in exact], 400
    for _ in range(draws):
        shuffled = batch.select(torch.randperm(150))
        drawn, gradients = all_gradients(model, shuffled)
        mean = [total + part / draws for total, part in zip(mean, drawn, strict=True)]
    assert gradients.sparse.counts.sum() < 0.32 * everything.samples
    for estimate, once, truth in zip(mean[:3], drawn, exact, strict=False):
        assert (estimate - truth).norm() < 0.15 * (once - truth).norm()


@pytest.mark.parametrize("head", ["codes", "sh4"])
@settings(max_examples=8)
@given(seed=seeds)
def test_any_batch_and_any_weights_are_safe(compute, head, seed):
    model = random_model(head, bool(seed % 2), compute, 16, WIDEST * (head == "codes"))
    torch.manual_seed(seed)
    count = seed % 150
    rays, _, *rest, _, _ = random_batch(count)
    frames = torch.randint(-9, 9, (count,), dtype=torch.int32)
    batch = Batch(Rays(*map(spoil, rays)), frames, *map(spoil, rest))
    batch = batch._replace(footprints=spoil(torch.rand(count))).to(compute.device)
    if seed % 3 == 0:
        model.field.table.data.copy_(spoil(model.field.table.data.cpu()))
    gradients = model.gradients(batch)
    model.apply_gradients(gradients, 1, 0.0)
    assert len(gradients.errors) == len(model.trace(batch.rays).opacity) == count


@pytest.mark.parametrize(("unbounded", "levels"), [(False, 4), (True, 4), (True, 2)])
@pytest.mark.parametrize("widest", [0.0, WIDEST])
def test_the_rays_gradients_agree(compute, unbounded, levels, widest):
    if compute.backend == "cuda":
        pytest.skip("the Triton kernels leave the rays' gradients to autograd")
    batch = random_batch(150)._replace(footprints=torch.linspace(0, 0.2, 150))
    found = []
    for on in compute, REFERENCE:
        model = random_model("mlp", unbounded, on, widest_footprint=widest)
        model.rig = Rig(model.scene_info.cameras, model.scene_info.bounds, "all", {})
        model.field.ray_levels = levels
        found.append(model.gradients(batch.to(model.compute.device)).by_ray)
    for columns in BY_ORIGIN, BY_DIRECTION, BY_LOG_GAIN:
        assert found[1][:, columns].any(1).sum() > 75
        assert_agrees(found[0][:, columns], found[1][:, columns], compute)
