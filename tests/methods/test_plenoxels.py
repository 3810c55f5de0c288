import shutil

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st

import raykiln
from raykiln.demo_scene.orrery import orrery
from raykiln.demo_scene.tracer import distance_to
from raykiln.errors import RaykilnError
from raykiln.evaluation.metrics import psnr
from raykiln.geometry.bounds import Bounds
from raykiln.images import read_image
from raykiln.methods.plenoxels.regrid import first_grid, refined
from raykiln.ops.voxel_grid import PEAK
from raykiln.runs.folder import RunFolder
from raykiln.training.loop import Trainer
from tests.stored.make import CAMERA, picture_of
from tests.stored.make_plenoxels import STEPS, STORED

OPTIONS = {"model": "plenoxels", "steps": 250, "grid_resolution": 48, "device": "cpu"}
PIXEL = 0.044
"""What one of the tiny scene's covers at the subject."""


@pytest.fixture(scope="module")
def trained(tiny_scene, tmp_path_factory):
    return raykiln.train(tiny_scene, tmp_path_factory.mktemp("plenoxels"), **OPTIONS)


def local_vertices(grid):
    return grid.to_local(grid.links.nonzero().float())


@given(st.tuples(*[st.floats(0.3, 1)] * 3), st.sampled_from([16, 24, 32]))
def test_refining_keeps_the_values_and_drops_what_was_not_seen(halves, resolution):
    grid = first_grid(torch.ones(16, 16, 16, dtype=torch.bool), Bounds.around((0, 0, 0), halves))
    slope = torch.tensor([1.0, -2.0, 3.0])
    grid.log_density[grid.links > 0] = grid.rows[1:, 0] = local_vertices(grid) @ slope
    grid.rows[1:, PEAK] = local_vertices(grid)[:, 0] < 0

    new = refined(grid, resolution, 0.5)
    vertices = local_vertices(new)
    inside = (vertices.abs() <= grid.box[1]).all(1)
    for values in new.log_density[new.links > 0], new.rows[1:, 0]:
        torch.testing.assert_close(values[inside], vertices[inside] @ slope, atol=1e-4, rtol=0)
    half = len(new.cells) // 2
    assert new.cells[:half].all()
    assert not new.cells[half:].any()
    assert not new.rows[:, PEAK].any()


def test_it_learns_a_sparse_grid(trained):
    assert trained.held_out_psnr > 24
    cells = raykiln.load(trained.run).field.grid.cells
    assert max(cells.shape) == 48
    assert cells.float().mean() < 0.3


def test_it_resumes_exactly(trained, tiny_scene, tmp_path, monkeypatch):
    run = Trainer.run
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run", lambda self, *given, **_: run(self, *given[:2], 0.05))
        raykiln.train(tiny_scene, tmp_path, **OPTIONS, save_every=0)
    assert RunFolder(tmp_path).read("field").record["progress"]["step"] == 16
    raykiln.train(tmp_path)
    first, second = (RunFolder(run).read("field").tensors for run in (trained.run, tmp_path))
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


def test_it_trains_in_plain_pytorch_as_on_the_kernels(tiny_scene, tmp_path):
    options = OPTIONS | {"steps": 12, "grid_resolution": 16}
    plain, fast = (
        raykiln.train(tiny_scene, tmp_path / backend, **options, backend=backend).held_out_psnr
        for backend in ("reference", "auto")
    )
    assert plain == pytest.approx(fast, abs=0.3)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_the_stored_run_renders_the_same(backend):
    picture = raykiln.load(STORED, device="cpu", backend=backend).render(CAMERA)
    assert 0.1 < picture.opacity.mean() < 0.9
    assert psnr(picture.to_uint8(), read_image(picture_of(STORED))[..., :3]) > 50


def test_the_stored_run_goes_on_at_its_own_resolution(tiny_scene, tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    before = raykiln.train(tiny_scene, run)
    after = raykiln.train(tiny_scene, run, steps=STEPS + 8)
    assert (after.steps, after.voxels) == (STEPS + 8, before.voxels)
    assert after.held_out_psnr != before.held_out_psnr
    assert after.held_out_psnr == pytest.approx(before.held_out_psnr, abs=0.5)


def test_it_bakes_with_no_fitting(trained, tmp_path, monkeypatch):
    monkeypatch.delattr("raykiln.octree.fill.fit_harmonics")
    raykiln.bake(trained.run, tmp_path / "tree.npz", resolution=128)
    tree, grid = (
        raykiln.load(path).render(CAMERA) for path in (tmp_path / "tree.npz", trained.run)
    )
    assert psnr(tree.to_uint8(), grid.to_uint8()) > 30


def test_the_mesh_lies_on_the_true_surface(trained, tmp_path):
    mesh = trimesh.load(raykiln.mesh(trained.run, tmp_path / "orrery.ply", resolution=64).out)
    assert np.median(np.abs(distance_to(orrery(), mesh.vertices))) < PIXEL


def test_a_scene_with_surroundings_is_refused(room_scene, tmp_path):
    with pytest.raises(RaykilnError, match=r"surroundings.*--model ngp"):
        raykiln.train(room_scene, tmp_path / "run", **OPTIONS)
