import math

import pytest
import torch

from raykiln.data.pixels import PixelStore
from raykiln.data.read import read_scene
from raykiln.errors import RaykilnError
from raykiln.evaluation.protocol import score_views
from raykiln.geometry.bounds import Bounds
from raykiln.models.build import open_model
from raykiln.models.nerf import NerfModel, nerf_design, spread
from raykiln.models.renderer import Staging
from raykiln.octree.bake import bake_model
from raykiln.octree.renderer import OctreeRenderer
from raykiln.runtime.devices import choose_compute
from raykiln.runtime.signals import StopRequest
from raykiln.settings.bake import BakeSettings
from raykiln.settings.data import DataSettings
from raykiln.settings.train import ModelSettings
from raykiln.training.batches import RayDrawer
from raykiln.training.budget import Budget
from raykiln.training.loop import Progress, Trainer
from tests.trees import CUBE, tree_camera

CPU = choose_compute("cpu")
STAGING = Staging(CUBE, (0, 0, 1), (tree_camera(),))
SMALL = {"width": 48, "depth": 2, "coarse_samples": 12, "fine_samples": 12, "rays": 256}


def design(rate=None, sh_degree=None, **settings):
    made = nerf_design(ModelSettings(model="nerf-sh", learning_rate=rate, sh_degree=sh_degree))
    made["settings"] |= {f"nerf_{name}": value for name, value in settings.items()}
    return made


def test_the_default_has_the_papers_two_networks():
    shapes = [(63, 256), *[(256, 256)] * 6, (256 + 63, 256), (256, 1), (256, 48)]
    weights = sum(value.numel() for value in NerfModel(design(), STAGING, CPU).parameters())
    assert weights == 2 * sum((inputs + 1) * outputs for inputs, outputs in shapes)


def test_the_rate_warms_up_and_falls_log_linearly():
    model = NerfModel(design(**SMALL, warm_up_steps=90), STAGING, CPU)
    moments = (0, 0), (30, 0), (90, 0), (500, 0.5), (1000, 1)
    rates = [model.learning_rate("", *moment) for moment in moments]
    assert rates == pytest.approx([5e-6, 5e-4 * 0.505, 5e-4, 5e-5, 5e-6])


def test_fine_samples_follow_the_coarse_weights():
    edges, weights = torch.tensor([[0.0, 1, 2, 4]]), torch.tensor([[0.25, 0, 0.75]])
    found = spread(edges, weights, torch.tensor([[0.125, 0.625, 1.0]]))
    assert found.tolist() == [pytest.approx([0.5, 3, 4], abs=1e-3)]


@pytest.mark.parametrize("head", ["sh", "view"])
def test_even_fog_follows_beers_law_and_is_reopened(head):
    made = design(**SMALL, head=head)
    model = NerfModel(made, STAGING, CPU)
    torch.nn.init.zeros_(model.field.to_density.weight)
    model = open_model(made, model.state_dict(), STAGING, CPU, None)
    rays = type(tree_camera().rays())(torch.tensor([[-3.0, 0, 0]] * 2), torch.eye(3)[:2])
    assert model.trace(rays).opacity.tolist() == pytest.approx([1 - math.exp(-0.3), 0])
    clipped = model.trace(rays, near=torch.full((2,), 3.0))
    assert clipped.opacity.tolist() == pytest.approx([1 - math.exp(-0.15), 0])


def test_a_scene_with_surroundings_is_refused():
    staging = Staging(Bounds.around((0, 0, 0), 1, unbounded=True), (0, 0, 1), ())
    with pytest.raises(RaykilnError, match="ngp-sh"):
        NerfModel(design(), staging, CPU)


def test_a_small_one_learns_the_demo_scene_and_bakes(tiny_scene):
    torch.manual_seed(0)
    scene = read_scene(tiny_scene, DataSettings())
    frames = scene.split("train")
    staging = Staging(scene.bounds, scene.up, tuple(frame.camera for frame in frames))
    made = design(0.01, 1, **SMALL, sparsity_points=256, warm_up_steps=20, final_rate=0.1)
    model = NerfModel(made, staging, CPU)
    before = score_views(model, scene.split("val")).psnr
    drawer = RayDrawer(PixelStore(frames, 10**8), scene.background)
    Trainer(model, drawer, Budget(steps=400), 0, Progress()).run([], StopRequest())
    after = score_views(model, scene.split("val")).psnr
    tree = OctreeRenderer(bake_model(model, BakeSettings(resolution=64)), CPU)
    print(before, after)
    assert after > max(before + 7, 19)
    assert score_views(tree, scene.split("val")).psnr > after - 1
