import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.geometry.camera import Rays
from raykiln.ops.composite import owners_of
from raykiln.ops.march import MarchGrid, cell_coordinates, cell_numbers, march
from tests.ops.parity import seeds, spoil


def random_lattice(steps, shell, device="cpu"):
    edges = torch.linspace(0, 1, steps + 1) * 3
    edges = edges + edges**3 * shell
    box = torch.tensor([[-1, -0.8, -0.6], [1, 0.8, 0.6]]) * (1000 if shell else 1)
    words = torch.randint(-(2**31), 2**31, (2, 24**3 // 32), dtype=torch.int32)
    return MarchGrid(edges.to(device), box.to(device), shell, 24, (words[0] & words[1]).to(device))


def random_rays(count):
    origins = torch.randn(count, 3)
    directions = torch.randn(count, 3) - origins
    directions[: count // 8] = torch.tensor([0.0, 0, 1])
    spans = torch.rand(count, 2) ** 3 * torch.tensor([1, 100])
    return origins, torch.nn.functional.normalize(directions), torch.rand(count), spans


def run(parts, march_grid, backend):
    origins, directions, jitter, spans = (part.to(march_grid.edges.device) for part in parts)
    samples = march(Rays(origins, directions), jitter, spans, march_grid, backend)
    return list(zip(owners_of(samples.offsets).tolist(), samples.steps.tolist(), strict=True))


@given(st.integers(0, 100), st.integers(1, 90), st.sampled_from([0, 0.5]), seeds)
def test_twins_agree(compute, count, steps, shell, seed):
    found = []
    for device, backend in (("cpu", "reference"), (compute.device, compute.backend)):
        torch.manual_seed(seed)
        found.append(run(random_rays(count), random_lattice(steps, shell, device), backend))
    expected, actual = found
    assert actual == sorted(actual)
    # Rounding may put a sample that lies on a cell's face on either side of it.
    assert len(set(expected) ^ set(actual)) <= len(expected) // 300


@given(st.sampled_from([0, 0.5]), seeds)
def test_any_rays_are_safe(compute, shell, seed):
    torch.manual_seed(seed)
    march_grid = random_lattice(37, shell, compute.device)
    found = run(map(spoil, random_rays(40)), march_grid, compute.backend)
    assert all(0 <= step < 37 for _, step in found)


def test_a_ray_samples_the_one_occupied_cell():
    cell = int(cell_numbers(torch.tensor([12, 8, 3]), 16))
    words = torch.zeros(16**3 // 32, dtype=torch.int32)
    words[cell // 32] = 1 << cell % 32
    box = torch.tensor([[-1.0] * 3, [1.0] * 3])
    march_grid = MarchGrid(torch.arange(65) / 32, box, 0, 16, words)
    ray = [[-5, 0.06, -0.56]], [[1.0, 0, 0]], [0.5], [[0, 99.0]]
    assert run(map(torch.tensor, ray), march_grid, "reference") == [(0, k) for k in range(48, 52)]


def test_cells_are_numbered_one_to_one():
    cells = torch.arange(24**3, dtype=torch.int32)
    coordinates = cell_coordinates(cells, 24)
    assert coordinates.max() == 23
    assert torch.equal(cell_numbers(coordinates, 24), cells)


def test_a_grid_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="occupied"):
        MarchGrid(torch.arange(5.0), torch.zeros(2, 3), 0, 16, torch.zeros(9, dtype=torch.int32))
