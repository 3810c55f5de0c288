"""`--antialias`, mostly on a stored run that was trained as the first release's plain one was."""

import shutil

import numpy as np
import pytest
from PIL import Image

import raykiln
from raykiln.api.load import load_model
from raykiln.data.pixels import read_frame
from raykiln.evaluation.held_out import score_held_out
from raykiln.evaluation.metrics import psnr
from raykiln.evaluation.protocol import composite
from raykiln.geometry.upright_box import UprightBox
from raykiln.images import read_image
from raykiln.protocols import Picture
from tests.datasets import read, write_mipnerf
from tests.stored.make import CAMERA, STEPS
from tests.stored.make_antialiased import PICTURES, STORED

PLAIN = STORED.with_name("format-1") / "run"


def score(run, frames):
    model = raykiln.load(run)
    pairs = [(model.render(f.camera).to_uint8(), composite(read_frame(f))) for f in frames]
    return np.mean([psnr(*pair) for pair in pairs])


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_the_stored_run_renders_the_same(backend):
    model = raykiln.load(STORED, device="cpu", backend=backend)
    for path, camera in PICTURES.items():
        assert psnr(model.render(camera).to_uint8(), read_image(path)[..., :3]) > 50


def test_small_pictures_are_better_and_large_ones_hardly_worse(tiny_scene):
    large, small = (read(tiny_scene, downscale=factor).split("test") for factor in (1, 4))
    assert score(STORED, small) > score(PLAIN, small) + 3
    assert score(STORED, large) > score(PLAIN, large) - 1


def test_thin_rays_see_the_full_size_picture():
    """They are what baking and meshing trace."""
    model, rays = load_model(STORED), CAMERA.rays()
    thin = Picture.from_traced(model.trace(rays), CAMERA, rays.directions)
    assert psnr(thin.to_uint8(), model.render(CAMERA).to_uint8()) > 35


def test_a_cropped_picture_is_antialiased_too():
    model, camera = load_model(STORED), CAMERA.resized(16, 12)
    cropped = model.cropped(UprightBox.between(np.full(3, -2), np.full(3, 2), np.eye(3)))
    np.testing.assert_allclose(cropped.render(camera).colour, model.render(camera).colour)


def test_the_quick_score_skips_pixels_but_does_not_widen_them(tiny_scene):
    model, scene = load_model(STORED), read(tiny_scene)
    scores = []
    for frame in scene.split("val"):
        pair = model.render(frame.camera).to_uint8(), composite(read_frame(frame))
        scores.append(psnr(*(picture[::4, ::4] for picture in pair)))
    assert score_held_out(model, scene, 2 * 16**2).psnr == pytest.approx(np.mean(scores), abs=0.05)


@pytest.mark.parametrize("scene", ["tiny_scene", "room_scene"])
def test_training_teaches_the_small_scales(scene, request, tmp_path):
    data = request.getfixturevalue(scene)
    options = {"steps": 160, "batch_samples": 4096, "log2_entries": 10, "device": "cpu"}
    raykiln.train(data, tmp_path, antialias=True, **options)
    model = load_model(tmp_path)
    gains = []
    for frame in read(data, downscale=8).split("train"):
        rays, truth = frame.camera.rays(), composite(read_frame(frame))
        thin = Picture.from_traced(model.trace(rays), frame.camera, rays.directions)
        smooth = model.render(frame.camera)
        gains.append(psnr(smooth.to_uint8(), truth) - psnr(thin.to_uint8(), truth))
    assert np.mean(gains) > 0.5


def test_the_stored_run_resumes(tiny_scene, tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    assert raykiln.train(tiny_scene, run, steps=STEPS + 8).steps == STEPS + 8
    assert "--antialias" in raykiln.inspect(run).command
    with pytest.raises(raykiln.RaykilnError, match="--antialias"):
        raykiln.train(tiny_scene, shutil.copytree(PLAIN, tmp_path / "plain"), antialias=True)


def test_multi_scale_data_gets_the_model_of_its_largest_pictures(tiny_scene, tmp_path):
    views = []
    for factor in 1, 2, 4, 8:
        for frame in read(tiny_scene, downscale=factor).split("train"):
            name = f"{frame.name}_{factor}.png"
            Image.fromarray(read_frame(frame)).save(tmp_path / name)
            views.append(("train", name, frame.camera))
    for data, run in (write_mipnerf(tmp_path, views), "several"), (tiny_scene, "one"):
        raykiln.train(data, tmp_path / run, antialias=True, steps=4, holdout=0, device="cpu")
    several, one = load_model(tmp_path / "several"), load_model(tmp_path / "one")
    assert len(several.cameras) == 4 * len(one.cameras)
    assert several.box == pytest.approx(one.box)
    assert vars(several.recipe.field) == pytest.approx(vars(one.recipe.field))


def test_it_bakes_and_meshes_as_well_as_a_plain_run(tiny_scene, tmp_path):
    frames = read(tiny_scene).split("test")
    scores, meshes = {}, {}
    for run in STORED, PLAIN:
        raykiln.bake(run, tmp_path / f"{run.name}.npz", resolution=64, sh_degree=1)
        scores[run] = score(tmp_path / f"{run.name}.npz", frames)
        meshes[run] = raykiln.mesh(run, tmp_path / f"{run.name}.ply", resolution=32)
    assert scores[STORED] > scores[PLAIN] - 1
    assert meshes[STORED].faces == pytest.approx(meshes[PLAIN].faces, rel=0.15)
