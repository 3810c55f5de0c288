import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera, CameraStack
from raykiln.geometry.lenses import Lens

POINTS = st.tuples(*[st.integers(-5, 5)] * 3)
LENSES = [
    Lens(),
    Lens(0.1, -0.05, p1=0.01, p2=-0.02),
    Lens(0.05, k4=0.001, fisheye=True),
    Lens(0.3, d1=0.2, d3=0.1),
]


@st.composite
def cameras(draw):
    position = draw(POINTS)
    pose = Camera.looking_at(
        position, draw(POINTS.filter(lambda p: p != position))
    ).world_from_camera
    width, height = draw(st.integers(1, 12)), draw(st.integers(1, 12))
    fx, fy = draw(st.floats(12, 40)), draw(st.floats(12, 40))
    cx, cy = width * draw(st.floats(0.4, 0.6)), height * draw(st.floats(0.4, 0.6))
    return Camera(pose, width, height, fx, fy, cx, cy, draw(st.sampled_from(LENSES)))


def pixel_centres(camera):
    y, x = torch.cartesian_prod(torch.arange(camera.height), torch.arange(camera.width)).T + 0.5
    return x, y


def test_axes_are_right_down_forward():
    camera = Camera.looking_at((0, -3, 0), (0, 0, 0), size=(200, 100), fov_degrees=90)
    x, y, depth = camera.project(torch.tensor([[3.0, 0, 0.75]]))
    assert (x.item(), y.item(), depth.item()) == pytest.approx((200, 25, 3))


@given(POINTS.filter(any))
def test_looking_at_is_rigid_even_along_the_up_axis(target):
    for aim in (target, (0, 0, target[2] or 1)):
        camera = Camera.looking_at((0, 0, 0), aim)
        axes = camera.world_from_camera[:3, :3]
        np.testing.assert_allclose(axes.T @ axes, np.eye(3), atol=1e-12)
        assert np.linalg.det(axes) == pytest.approx(1)
        np.testing.assert_allclose(camera.forward * np.linalg.norm(aim), aim, atol=1e-12)


@given(cameras())
def test_a_ray_projects_to_its_pixels_centre(camera):
    origins, directions = camera.rays()
    x, y, depth = camera.project(origins + 2 * directions)
    torch.testing.assert_close((x, y), pixel_centres(camera), atol=1e-3, rtol=0)
    torch.testing.assert_close(depth, 2 * directions @ torch.tensor(camera.forward).float())


@given(cameras())
def test_resizing_keeps_the_rays_of_shared_centres(camera):
    fine = camera.resized(3 * camera.width, 5 * camera.height).rays().directions
    middles = fine.view(camera.height, 5, camera.width, 3, 3)[:, 2, :, 1]
    torch.testing.assert_close(middles.reshape(-1, 3), camera.rays().directions)


@given(st.lists(cameras(), min_size=1, max_size=4))
def test_a_stack_of_mixed_lenses_gives_each_cameras_rays(each):
    frames = torch.cat([torch.full((c.width * c.height,), n) for n, c in enumerate(each)])
    x, y = map(torch.cat, zip(*map(pixel_centres, each), strict=True))
    expected = map(torch.cat, zip(*(camera.rays() for camera in each), strict=True))
    torch.testing.assert_close(tuple(CameraStack(each).rays(frames, x, y)), tuple(expected))


@given(cameras())
def test_json_round_trip(camera):
    again = Camera.from_json(json.loads(json.dumps(camera.to_json())))
    torch.testing.assert_close(again.rays(), camera.rays(), atol=0, rtol=0)


def test_a_camera_stored_before_the_rational_lens_loads():
    lens = {"k1": 0.1, "k2": 0.0, "k3": 0.0, "k4": 0.0, "p1": 0.0, "p2": 0.01, "fisheye": False}
    stored = {**Camera.looking_at((1, 2, 3), (0, 0, 0)).to_json(), "lens": lens}
    assert Camera.from_json(stored).lens == Lens(0.1, p2=0.01)


@given(cameras(), st.floats(0.01, 100))
def test_lists_and_scaled_rotations_are_mended(camera, scale):
    pose = camera.world_from_camera
    scaled = pose * (scale, scale, scale, 1)
    for given_pose in (pose.tolist(), scaled, scaled[:3].tolist(), torch.tensor(pose).float()):
        mended = Camera(given_pose, 4, 4, 5, 5, 2, 2).world_from_camera
        np.testing.assert_allclose(mended, pose, atol=1e-5)


@pytest.mark.parametrize(
    ("pose", "cause"),
    [
        (np.diag([1.0, -1, 1, 1]), "mirrored"),
        (np.eye(4) + np.eye(4, k=1), "not a rotation"),
        (np.eye(4) + np.eye(4, k=-3), "transposed"),
        (np.full((4, 4), np.nan), "not finite"),
        (np.eye(3), "3×4 or 4×4"),
    ],
)
def test_a_pose_that_cannot_be_mended_is_refused(pose, cause):
    with pytest.raises(RaykilnError, match=cause):
        Camera(pose, 4, 4, 5, 5, 2, 2)
