"""Whole steps of training on the Triton kernels."""

import shutil

import pytest
import torch

import raykiln
from raykiln.diagnosis.trials import TRIALS, try_out
from raykiln.ops.fused import FastPath, Loss
from raykiln.ops.hashgrid import GridLayout, hash_encode
from raykiln.runs.folder import RunFolder
from raykiln.volume.model import whole_spans
from tests.grids import random_batch, random_model
from tests.ops.parity import assert_near, assert_near_in_half, assert_twins_agree


def test_a_few_steps_follow_autograd(cuda):
    slow, fast = random_model("mlp", False), random_model("mlp", False, cuda)
    start, batch = slow.field.trunk.detach().clone(), random_batch(40)
    errors = {slow: [], fast: []}
    for model in errors:  # Bases found from so few steps would be set by rounding.
        for name, soap in model.optimiser.soaps.items():
            state = model.optimiser.group.moments[name] = soap.new_state()
            for basis in soap._parts(state)[-2:]:
                basis.copy_(torch.eye(basis.shape[1]))
    for step in range(20, 23):
        for model, seen in errors.items():
            gradients = model.gradients(batch.to(model.compute.device))
            model.apply_gradients(gradients, step, 0.5)
            seen.append(float(gradients.errors.mean()))
    assert errors[fast] == pytest.approx(errors[slow], rel=0.02)
    assert errors[fast][-1] < 0.9 * errors[fast][0]
    assert_near_in_half(fast.field.trunk.detach().cpu() - start, slow.field.trunk - start, 0.1)


def test_a_full_record_drops_the_rest(cuda):
    model, batch = random_model("codes", False, cuda), random_batch(20).to(cuda.device)
    batch = batch._replace(rays=model._local(batch.rays))
    path = FastPath(model.field.fused(), 32, "cuda")
    spans = whole_spans(20, cuda.device)
    gradients = path.gradients(batch, spans, *model.training_plan, Loss(0.1, 0, 0), 1)
    model.apply_gradients(gradients, 1, 0.0)
    assert gradients.sparse.counts.tolist() == [32]
    assert gradients.samples > 32


def test_rays_marched_in_groups_give_the_same_gradients(cuda, monkeypatch):
    model, batch = random_model("sh0", False, cuda), random_batch(12).to(cuda.device)
    whole = model.gradients(batch)
    monkeypatch.setattr(
        "raykiln.ops.cuda.march.LISTED_STEPS", 7 * model.training_plan.march_grid.steps
    )
    grouped = model.gradients(batch)
    assert grouped.samples == whole.samples
    assert_near(grouped.errors, whole.errors.cpu())
    assert_near(grouped.dense[0], whole.dense[0].cpu(), 2e-3)


def test_twelve_levels_with_indices_that_overflow(cuda):
    layout = GridLayout(12, 17, 16, 2**16)
    points = 1 - torch.randint(256, (40, 3)) / 256  # exact at every level
    table = torch.randn(layout.entries, 4, requires_grad=True)
    assert 2**16 * layout.rows[-1, 1].long() > 2**31
    assert_twins_agree(
        lambda points, table, backend: hash_encode(points, table, layout, backend),
        [points, table],
        cuda,
        1e-4,
    )


def test_a_run_moves_between_the_cpu_and_the_gpu_kernels(cuda, tiny_scene, tmp_path, monkeypatch):
    options = {"batch_samples": 256, "log2_entries": 10, "downscale": 8, "device": "cpu"}
    first, second = tmp_path / "first", tmp_path / "second"
    raykiln.train(tiny_scene, first, steps=40, **options)
    shutil.copytree(first, second)
    with monkeypatch.context() as patch:
        patch.setattr("raykiln.api.train.choose_compute", lambda *_: cuda)
        moved = raykiln.train(tiny_scene, first, steps=42, **options)
    # The reference, like the GPU's kernels and unlike the CPU's, backpropagates every sample.
    stayed = raykiln.train(tiny_scene, second, steps=42, backend="reference", **options)
    assert (moved.backend, stayed.backend) == ("cuda", "reference")
    assert moved.train_psnr == pytest.approx(stayed.train_psnr, abs=0.1)
    ours, theirs = (RunFolder(run).read("field").tensors for run in (first, second))
    assert_near_in_half(ours["model.field.table"], theirs["model.field.table"], 0.01)
    assert raykiln.train(tiny_scene, first, steps=44, **options).steps == 44


@pytest.mark.parametrize("name", TRIALS)
def test_the_doctors_trials_pass(cuda, name):
    assert try_out(name, cuda) is None
