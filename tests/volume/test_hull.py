import dataclasses

import numpy as np
import pytest
import torch
from PIL import Image

from raykiln import RaykilnError
from raykiln.data.pixels import PixelStore
from raykiln.data.scene import Frame
from raykiln.geometry.bounds import Bounds, contract
from raykiln.geometry.camera import Camera
from raykiln.ops.march import cell_numbers
from raykiln.volume.hull import Silhouettes, cells_in_view, fit_bounds
from raykiln.volume.occupancy import numbered

CENTRE, RADIUS = torch.tensor([0.3, -0.2, 0.1]), 0.5
GENEROUS = Bounds.around((0, 0, 0), 1.5)


@pytest.fixture
def frames(tmp_path):
    """Silhouettes of a ball."""
    frames = []
    for number, direction in enumerate(np.random.default_rng(0).normal(size=(16, 3))):
        camera = Camera.looking_at(
            4 * direction / np.linalg.norm(direction), (0, 0, 0), size=(320, 320)
        )
        origins, directions = camera.rays()
        hit = torch.linalg.cross(CENTRE - origins, directions).norm(dim=1) < RADIUS
        path = tmp_path / f"{number}.png"
        Image.fromarray((hit.view(320, 320, 1).expand(-1, -1, 4) * 255).byte().numpy()).save(path)
        frames.append(Frame(path.name, camera, path, "train"))
    return frames


def holds(mask, bounds, points):
    cells = (contract(bounds.to_local(points), bounds.shell) * len(mask)).long()
    return mask[cells.clamp_max(len(mask) - 1).unbind(1)]


def test_the_hull_holds_the_subject_and_little_else(frames):
    silhouettes = Silhouettes(PixelStore(frames, 10**9))
    bounds = fit_bounds(silhouettes, GENEROUS)
    np.testing.assert_allclose(bounds.centre, CENTRE, atol=0.1)
    assert ((bounds.size > 2 * RADIUS) & (bounds.size < 3.6 * RADIUS)).all()
    mask = silhouettes.carve(bounds, 64) > 0
    assert holds(
        mask, bounds, CENTRE + RADIUS * torch.nn.functional.normalize(torch.randn(2000, 3))
    ).all()
    assert mask.float().mean() < 0.5


def test_a_cube_of_booleans_becomes_rising_cell_numbers():
    mask = torch.rand(24, 24, 24) < 0.1
    assert torch.equal(numbered(mask), cell_numbers(mask.nonzero().int(), 24).sort().values)


def test_silhouettes_that_enclose_nothing_leave_the_bounds_alone(frames):
    ahead = [
        dataclasses.replace(frame, camera=frames[0].camera, image=frames[0].image)
        for frame in frames
    ]
    assert fit_bounds(Silhouettes(PixelStore(ahead, 10**9)), GENEROUS) is None


def test_a_blank_image_is_explained(frames):
    for frame in frames:
        Image.new("RGBA", (320, 320)).save(frame.image)
    with pytest.raises(RaykilnError, match="transparent"):
        fit_bounds(Silhouettes(PixelStore(frames, 10**9)), GENEROUS)


def test_only_cells_in_view_are_kept():
    bounds = Bounds.around((0, 0, 0), 1, unbounded=True)
    camera = Camera.looking_at((0, -2, 0), (0, 0, 0), size=(20, 20))
    mask, (origins, directions) = cells_in_view([camera], bounds, 64), camera.rays()
    for distance in (1, 2, 5, 100):
        assert holds(mask, bounds, origins + distance * directions).all()
    assert not holds(mask, bounds, torch.tensor([[0.0, -9, 0], [3, 0, 0], [0, -1, 1]])).any()
