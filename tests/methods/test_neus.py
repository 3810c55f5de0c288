"""One small run is trained, and the other tests use it or the stored one."""

import shutil

import numpy as np
import pytest
import torch
import trimesh

import raykiln
from raykiln.api.load import load_model
from raykiln.demo_scene.orrery import orrery
from raykiln.demo_scene.tracer import distance_to
from raykiln.errors import RaykilnError
from raykiln.evaluation.metrics import psnr
from raykiln.images import read_image
from raykiln.methods.neus.opacity import spread_opacity
from raykiln.methods.neus.stencil import differences, random_axes, stencil_points
from raykiln.ops.fused import Batch
from raykiln.ops.reference import hashgrid
from raykiln.runs.folder import RunFolder
from raykiln.training.loop import Trainer
from tests.stored.make import CAMERA, picture_of
from tests.stored.make_neus import STEPS, STORED

PIXEL = 0.044
"""What one of the tiny scene's covers at the subject."""


def test_opacity_is_that_of_the_paper():
    distances = torch.tensor([0.05, 0.02, -0.01, -0.03, 0.04, 0.01])
    spread = spread_opacity(distances, torch.tensor([4, 2]), 0.01)
    for number, part in enumerate(torch.arange(6).split([4, 2])):
        logistic = torch.sigmoid(distances[part] / 0.01)
        alphas = (logistic[:-1] - logistic[1:]) / logistic[:-1]
        weights = alphas * torch.cat([torch.ones(1), 1 - alphas[:-1]]).cumprod(0)
        middles = (part[:-1] + part[1:]) / 2
        blended = spread.blend(torch.arange(6.0)[:, None])[number, 0]
        torch.testing.assert_close(spread.alphas[number], weights.sum())
        torch.testing.assert_close(blended, weights @ middles / weights.sum())


def test_differences_give_a_balls_normal_and_curvature():
    torch.manual_seed(0)
    normals = torch.nn.functional.normalize(torch.randn(20, 3))
    axes = random_axes(normals.device)
    found = differences(stencil_points(0.5 * normals, 0.02 * axes).norm(dim=1) - 0.5, 0.02)
    torch.testing.assert_close(found.gradients @ axes, normals, atol=2e-3, rtol=0)
    torch.testing.assert_close(found.bends.sum(1) / 0.02, torch.full((20,), 4.0), atol=0.02, rtol=0)


def test_the_fast_gradients_are_those_of_autograd():
    model = load_model(STORED, device="cpu")
    model.begin_round(0, 0.1, np.random.default_rng(0))
    torch.manual_seed(0)
    rays = CAMERA.resized(24, 18).rays()
    count = len(rays.origins)
    frames = torch.zeros(count, dtype=torch.int32)
    batch = Batch(rays, frames, torch.rand(count), *torch.rand(2, count, 3), torch.rand(count))
    field = model.field
    torch.manual_seed(1)
    table, head = torch.autograd.grad(model.loss(batch).total, [field.table, field.head])
    torch.manual_seed(1)
    fast = model.gradients(batch)
    points, features, (filled,) = fast.sparse
    by_features = features[0, :, :filled].transpose(0, 1).flatten(1)
    scattered = hashgrid.backward(points[0, :, :filled].T, by_features, field.layout)
    assert table.any(0).all()
    torch.testing.assert_close(scattered, table, atol=1e-4 * float(table.abs().max()), rtol=0)
    torch.testing.assert_close(fast.dense[0], head)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_the_stored_run_renders_the_same(backend):
    picture = raykiln.load(STORED, device="cpu", backend=backend).render(CAMERA)
    assert 0.1 < picture.opacity.mean() < 0.9
    assert psnr(picture.to_uint8(), read_image(picture_of(STORED))[..., :3]) > 50


def test_it_resumes_exactly(tiny_scene, tmp_path, monkeypatch):
    whole, parted = (shutil.copytree(STORED, tmp_path / name) for name in ("whole", "parted"))
    options = {"model": "neus", "steps": STEPS + 20, "device": "cpu"}
    raykiln.train(tiny_scene, whole, **options)
    run = Trainer.run
    with monkeypatch.context() as patch:
        after_a_round = (STEPS + 1) / (STEPS + 20)
        patch.setattr(
            Trainer, "run", lambda self, *given, **_: run(self, *given[:2], after_a_round)
        )
        assert raykiln.train(tiny_scene, parted, **options).steps == STEPS + 16
    raykiln.train(tiny_scene, parted, **options)
    first, second = (RunFolder(run).read("field").tensors for run in (whole, parted))
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


def test_the_mesh_is_closed_and_lies_on_the_true_surface(tmp_path):
    report = raykiln.mesh(STORED, tmp_path / "orrery.ply", resolution=64)
    mesh = trimesh.load(report.out, process=False)
    assert report.method == "distance"
    assert mesh.is_watertight
    assert mesh.volume > 0
    assert np.abs(distance_to(orrery(), mesh.vertices)).mean() < PIXEL / 2


def test_the_normals_that_it_draws_are_the_true_ones(tmp_path):
    picture = load_model(STORED).showing_normals().render(CAMERA)
    hit = picture.opacity.ravel() == 1
    origins, directions = (part.numpy()[hit] for part in CAMERA.rays())
    distances = picture.depth.ravel()[hit] / (directions @ CAMERA.forward)
    points = origins + distances[:, None] * directions
    normals = 2 * picture.colour.reshape(-1, 3)[hit] - 1
    ahead, back = (distance_to(orrery(), points + arm * normals) for arm in (0.01, -0.01))
    assert np.median((ahead - back) / 0.02) > 0.9

    for name, wanted in ("normals", True), ("colours", False):
        raykiln.render(STORED, tmp_path / name, frames=1, size=(32, 24), normals=wanted)
    drawn = (read_image(tmp_path / name / "0000.png")[..., :3] for name in ("normals", "colours"))
    assert psnr(*drawn) < 25
    with pytest.raises(RaykilnError, match="--model neus"):
        raykiln.render(STORED.parent / "format-1" / "run", tmp_path / "ngp", normals=True)


def test_it_bakes(tmp_path):
    raykiln.bake(STORED, tmp_path / "tree.npz", resolution=64, sh_degree=1)
    tree = raykiln.load(tmp_path / "tree.npz").render(CAMERA).to_uint8()
    assert psnr(tree, read_image(picture_of(STORED))[..., :3]) > 25


def test_it_finds_a_subject_that_has_no_mask(room_scene, tmp_path):
    report = raykiln.train(room_scene, tmp_path / "run", model="neus", steps=100, device="cpu")
    assert report.held_out_psnr > 18
    model = load_model(tmp_path / "run")
    inside_the_sun, above_it, in_the_books = (0, 0, 0.42), (0, 0, 1.4), (0, 0, -0.7)
    distances = model.signed_distance(torch.tensor([inside_the_sun, above_it, in_the_books]))
    assert distances.sign().tolist() == [-1, 1, -1]
