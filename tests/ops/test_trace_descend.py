import pytest
import torch

from raykiln.octree.renderer import traceable
from raykiln.ops.trace import trace
from raykiln.ops.trace_descend import Rates, descend, errors
from raykiln.runtime.devices import Compute
from tests.trees import make_tree, rays_at, tree_camera


def learner(kind, backend):
    tree = traceable(make_tree(kind), Compute(torch.device("cpu"), backend))
    tree = tree._replace(colour=tree.colour.float())
    rates = torch.linspace(0.05, 0.2, tree.colour[0].numel()).view(-1, 16)
    return tree, torch.zeros(len(tree.density), 4), Rates(rates, 0.05, 0.3, 0.9, 1e-3, 1.5)


def random_targets(count):
    return torch.rand(count, 8, generator=torch.Generator().manual_seed(0)).half()


@pytest.mark.parametrize("kind", ["SH1", "SH9", "SH25", "SG7", "ndc"])
def test_ray_by_ray_the_kernel_matches_the_reference(kind):
    rays, targets, results = rays_at(make_tree(kind).box, 8), random_targets(8), []
    if kind == "ndc":
        rays = tree_camera((4, 2)).rays()
    for backend in "cpu", "reference":
        tree, moments, rates = learner(kind, backend)
        for ray in (slice(number, number + 1) for number in [*range(8), 0, 1]):
            descend(tree, moments, rays.select(ray), targets[ray], rates, backend)
        results.append((tree.density, tree.colour, moments))
    torch.testing.assert_close(*results, atol=1e-3, rtol=2e-3)
    moved = results[0][0] != make_tree(kind).density
    assert 20 < moved.sum() < 200


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_the_error_falls(backend):
    tree, moments, rates = learner("SH9", backend)
    rays = rays_at(make_tree("SH9").box, 100)
    targets = torch.zeros(100, 8).index_fill(1, torch.tensor([7]), 1)
    targets[:, :4] = trace(tree._replace(colour=tree.colour * 0.5), rays, backend)[:, :4]
    before = errors(trace(tree, rays, backend), targets).square().sum()
    for _ in range(15):
        descend(tree, moments, rays, targets.half(), rates, backend)
    assert errors(trace(tree, rays, backend), targets).square().sum() < before / 10
