import math

import pytest
import torch

from raykiln.api.bake import bake
from raykiln.api.evaluate import evaluate
from raykiln.api.train import train
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Rays
from raykiln.methods.nerf.method import load
from raykiln.methods.nerf.model import NerfModel, sample_histogram
from raykiln.methods.nerf.settings import NerfSettings
from raykiln.protocols import SceneInfo
from raykiln.runtime.devices import choose_compute
from raykiln.volume.method import state_of
from tests.trees import CUBE, tree_camera

CPU = choose_compute("cpu")
SCENE_INFO = SceneInfo(CUBE, (0, 0, 1), (tree_camera(),))
SMALL = {"width": 48, "depth": 2, "coarse_samples": 12, "fine_samples": 12, "rays": 256}


def options(**settings):
    return {f"nerf_{name}": value for name, value in settings.items()}


def design(**settings):
    return NerfSettings(**options(**settings))


def test_the_default_has_the_papers_two_networks():
    shapes = [(63, 256), *[(256, 256)] * 6, (256 + 63, 256), (256, 1), (256, 48)]
    weights = sum(value.numel() for value in NerfModel(design(), SCENE_INFO, CPU).parameters())
    assert weights == 2 * sum((inputs + 1) * outputs for inputs, outputs in shapes)


def test_the_rate_warms_up_and_falls_log_linearly():
    model = NerfModel(design(**SMALL, warm_up_steps=90), SCENE_INFO, CPU)
    moments = (0, 0), (30, 0), (90, 0), (500, 0.5), (1000, 1)
    rates = [model.learning_rate("", *moment) for moment in moments]
    assert rates == pytest.approx([5e-6, 5e-4 * 0.505, 5e-4, 5e-5, 5e-6])


def test_fine_samples_follow_the_coarse_weights():
    edges, weights = torch.tensor([[0.0, 1, 2, 4]]), torch.tensor([[0.25, 0, 0.75]])
    found = sample_histogram(edges, weights, torch.tensor([[0.125, 0.625, 1.0]]))
    assert found.tolist() == [pytest.approx([0.5, 3, 4], abs=1e-3)]


@pytest.mark.parametrize("head", ["sh", "view"])
def test_even_fog_follows_beers_law_and_is_reopened(head):
    made = design(**SMALL, head=head)
    model = NerfModel(made, SCENE_INFO, CPU)
    torch.nn.init.zeros_(model.field.to_density.weight)
    model = load(state_of(model, {"settings": vars(made)}), CPU, None)
    rays = Rays(torch.tensor([[-3.0, 0, 0]] * 2), torch.eye(3)[:2])
    assert model.trace(rays).opacity.tolist() == pytest.approx([1 - math.exp(-0.3), 0])
    clipped = model.trace(rays, near=torch.full((2,), 3.0))
    assert clipped.opacity.tolist() == pytest.approx([1 - math.exp(-0.15), 0])


def test_a_scene_with_surroundings_is_refused():
    scene_info = SceneInfo(Bounds.around((0, 0, 0), 1, unbounded=True), (0, 0, 1), ())
    with pytest.raises(RaykilnError, match="ngp-sh"):
        NerfModel(design(), scene_info, CPU)


def test_a_small_one_learns_the_demo_scene_and_bakes(tiny_scene, tmp_path):
    """An untrained one scores about 10 dB.

    The bound says that it learns the scene's shapes, which is all that two layers of 48 can do in
    400 steps. The tests above hold its sampling and compositing to exact answers.
    """
    small = options(**SMALL, sparsity_points=256, warm_up_steps=20, final_rate=0.1)
    train(
        tiny_scene, tmp_path, model="nerf-sh", steps=400, learning_rate=0.02, sh_degree=1, **small
    )
    field = evaluate(tmp_path).psnr
    assert field > 16.5
    assert evaluate(bake(tmp_path, tmp_path / "tree.npz", resolution=64).out).psnr > field - 0.7
