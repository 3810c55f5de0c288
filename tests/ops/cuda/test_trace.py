import pytest
import torch

from raykiln.geometry.camera import Rays
from raykiln.octree.renderer import OctreeRenderer, traceable
from raykiln.ops.trace import trace, weigh
from tests.grids import REFERENCE
from tests.ops.parity import spoil
from tests.ops.test_trace import assert_mostly_close
from tests.trees import ball_tree, make_tree, rays_at, tree_camera, uneven


def results(tree, rays, compute, stop):
    tensors, rays = traceable(tree, compute, stop=stop), rays.to(compute.device)
    peaks = torch.zeros_like(tensors.density)
    weigh(tensors, rays, peaks, compute.backend)
    leaves = tensors.density.clone().requires_grad_(), tensors.colour.float().requires_grad_()
    sums = trace(tensors._replace(density=leaves[0], colour=leaves[1]), rays, compute.backend)
    cotangent = (
        torch.linspace(-1, 1, sums.numel(), device=compute.device).view_as(sums).mul(99).sin()
    )
    return [
        part.detach().cpu() for part in (sums, peaks, *torch.autograd.grad(sums, leaves, cotangent))
    ]


@pytest.mark.parametrize(("kind", "stop"), [("RGBA", 0), ("SH25", 0.01), ("ASG3", 0.3)])
def test_values_gradients_and_peaks_match_the_reference(cuda, kind, stop):
    tree = uneven(ball_tree(kind, levels=3))
    axes = torch.cat([torch.eye(3), -torch.eye(3)])
    origins, directions = rays_at(tree.box, 100)
    rays = Rays(torch.cat([origins, -3 * axes]), torch.cat([directions, axes]))
    found, expected = (results(tree, rays, compute, stop) for compute in (cuda, REFERENCE))
    assert expected[0][:, 3].max() > 0.99
    for ours, theirs in zip(found, expected, strict=True):
        assert_mostly_close(ours, theirs, 1e-4)


@pytest.mark.parametrize("kind", ["oblong", "empty", "ndc"])
def test_a_picture_matches_the_reference(cuda, kind):
    tree, camera = make_tree(kind), tree_camera((37, 30))
    found, expected = (OctreeRenderer(tree, on).render(camera) for on in (cuda, REFERENCE))
    for plane in ("colour", "opacity", "depth"):
        ours, theirs = (torch.tensor(getattr(p, plane)).flatten(0, 1) for p in (found, expected))
        assert_mostly_close(ours, theirs, 1e-3)


def test_any_rays_are_safe_and_those_with_no_direction_hit_nothing(cuda):
    torch.manual_seed(0)
    tree = ball_tree(levels=2)
    origins, directions = map(spoil, rays_at(tree.box, 60))
    directions[:3] = torch.tensor([float("nan"), float("inf"), 0])[:, None]
    sums, *_ = results(tree, Rays(origins, directions), cuda, 0.01)
    assert not sums[:3].any()
