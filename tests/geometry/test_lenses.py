import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.geometry.lenses import Lens, direction_to_plane, plane_to_direction


def within(limit):
    return st.floats(-limit, limit)


PERSPECTIVE = st.builds(
    Lens, within(0.25), within(0.05), within(0.02), p1=within(0.01), p2=within(0.01)
)
AZURE_KINECT = Lens(0.52, -2.65, 1.55, p1=5e-4, p2=-2e-4, d1=0.40, d2=-2.47, d3=1.47)
RATIONAL = st.just(AZURE_KINECT) | st.builds(
    Lens, within(0.1), within(0.02), d1=within(0.1), d2=within(0.03), d3=within(0.01)
)
FISHEYE = st.builds(
    Lens, within(0.05), within(0.01), within(0.002), within(3e-4), fisheye=st.just(True)
)


def cone(degrees):
    polar, around = torch.cartesian_prod(
        torch.linspace(0, np.radians(degrees), 15), torch.arange(7.0)
    ).T
    return torch.stack([polar.sin() * around.cos(), polar.sin() * around.sin(), polar.cos()], 1)


def directions_of(x, y, lens):
    coefficients = torch.tensor(lens.coefficients, dtype=torch.float32)
    return torch.stack(plane_to_direction(x, y, coefficients, torch.tensor(lens.fisheye)), 1)


@given(PERSPECTIVE | RATIONAL | FISHEYE)
def test_both_ways_agree_with_pycolmap(lens):
    pycolmap = pytest.importorskip("pycolmap")
    k1, k2, k3, k4, p1, p2, d1, d2, d3 = lens.coefficients
    model, terms = ("FULL_OPENCV", [k1, k2, p1, p2, k3, d1, d2, d3])
    if lens.fisheye:
        model, terms = "OPENCV_FISHEYE", [k1, k2, k3, k4]
    oracle = pycolmap.Camera(model=model, width=1, height=1, params=[1, 1, 0, 0, *terms])
    directions = cone(80 if lens.fisheye else 40)
    landed = torch.from_numpy(oracle.img_from_cam(directions.double().numpy())).float()
    ours = torch.stack(direction_to_plane(directions, lens), 1)
    torch.testing.assert_close(ours, landed, atol=1e-5, rtol=0)
    torch.testing.assert_close(directions_of(*landed.T, lens), directions, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("lens", "degrees"),
    [
        (Lens(0.35, -0.12), 53),  # the picture's edge lands outside the fold's radius
        (Lens(0.16, 0.18, -0.02), 56),
        (Lens(-0.3, 0.1, -0.01), 60),
        (Lens(0.02, fisheye=True), 110),
    ],
)
def test_strong_lenses_are_inverted(lens, degrees):
    directions = cone(degrees)
    found = directions_of(*direction_to_plane(directions, lens), lens)
    torch.testing.assert_close(found, directions, atol=1e-5, rtol=0)


@given(PERSPECTIVE | RATIONAL | FISHEYE)
def test_pixels_beyond_the_rim_still_get_unit_rays(lens):
    x, y = torch.cartesian_prod(*[torch.linspace(-4, 4, 21)] * 2).T
    torch.testing.assert_close(directions_of(x, y, lens).norm(dim=1), torch.ones(len(x)))


def test_what_a_lens_cannot_see_lands_nowhere():
    behind, past_the_fold = [0.0, 0, -1], [1.7, 0, 1]
    x, _ = direction_to_plane(torch.tensor([behind, past_the_fold, [0.5, 0, 1]]), Lens(-0.3))
    assert x.isnan().tolist() == [True, True, False]
