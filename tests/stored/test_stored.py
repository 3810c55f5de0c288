"""What users stored with each release still opens, and looks the same."""

import shutil
from pathlib import Path

import pytest

import raykiln
from raykiln.evaluation.metrics import psnr
from raykiln.images import read_image
from raykiln.octree import extras
from tests.stored.make import CAMERA, MODELS, SETTINGS, STEPS, picture_of

HERE = Path(__file__).parent
NEWEST = extras.FORMAT_VERSION


@pytest.fixture(params=range(1, NEWEST + 1))
def stored(request):
    return HERE / f"format-{request.param}"


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("name", MODELS)
def test_it_renders_the_same(stored, name, backend):
    picture = raykiln.load(stored / name, device="cpu", backend=backend).render(CAMERA)
    assert 0.1 < picture.opacity.mean() < 0.9
    assert psnr(picture.to_uint8(), read_image(picture_of(stored / name))[..., :3]) > 50


def test_the_run_resumes(stored, tiny_scene, tmp_path):
    run = shutil.copytree(stored / "run", tmp_path / "run")
    before = raykiln.evaluate(run, tiny_scene).psnr
    assert raykiln.train(tiny_scene, run, steps=STEPS + 32, **SETTINGS).steps == STEPS + 32
    assert raykiln.evaluate(run).psnr == pytest.approx(before, abs=0.5)
