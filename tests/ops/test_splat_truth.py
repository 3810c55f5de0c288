"""The splat ops against what shares no code with them: closed forms and finite differences."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from raykiln.geometry.camera import Camera
from raykiln.ops import splat_records as at
from raykiln.ops.reference import splat as reference
from raykiln.ops.reference.splat.raster import pixel_losses
from raykiln.runtime.devices import Compute
from tests.ops.splat_scenes import (
    LENSES,
    RATES,
    Pipeline,
    camera_with,
    random_splats,
    random_target,
    view_of,
)

CPU = Compute(torch.device("cpu"), "cpu")


def papers_picture(rows, camera, antialiased):
    """Kerbl et al.'s equations, with whole matrices, for a centred pinhole and no harmonics."""
    rows = rows.double().numpy()
    to_camera = camera.world_from_camera[:3, :3].T
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), -1) + 0.5
    colour, transmittance = np.zeros((*pixels.shape[:2], 3)), np.ones(pixels.shape[:2])
    for row in sorted(rows, key=lambda row: (row[:3] - camera.position) @ camera.forward):
        x, y, z = to_camera @ (row[:3] - camera.position)
        rotation = Rotation.from_quat(np.roll(row[6:10], -1)).as_matrix()
        covariance = rotation @ np.diag(np.exp(2 * row[3:6])) @ rotation.T
        jacobian = camera.fx / z * np.array([[1, 0, -x / z], [0, 1, -y / z]]) @ to_camera
        sharp = jacobian @ covariance @ jacobian.T
        dilated = sharp + 0.3 * np.eye(2)
        offsets = pixels - (camera.fx * np.array([x, y]) / z + (camera.cx, camera.cy))
        alpha = np.exp(-0.5 * (offsets @ np.linalg.inv(dilated) * offsets).sum(-1))
        alpha /= 1 + np.exp(-row[10])
        alpha *= np.sqrt(np.linalg.det(sharp) / np.linalg.det(dilated)) if antialiased else 1
        alpha = np.where(alpha < 1 / 255, 0, alpha.clip(max=0.99))
        colour += (alpha * transmittance)[..., None] * (0.5 + 0.28209479 * row[11:14]).clip(0)
        transmittance *= 1 - alpha
    return np.dstack([colour, 1 - transmittance])


@pytest.mark.parametrize("antialiased", [False, True])
def test_the_picture_is_the_papers(antialiased):
    torch.manual_seed(1)
    splats = random_splats(80, spread=0.4, log_scale=-3)
    camera = Camera.looking_at((3, 2, 1), (0, 0, 0), size=(70, 50), fov_degrees=50)
    found = Pipeline(splats, view_of(camera, antialiased), CPU, degree=0, stop=1e-4).picture()
    errors = np.abs(found[..., :4].numpy() - papers_picture(splats.rows, camera, antialiased))
    assert errors.max() < 1.5 / 255 and errors.mean() < 2e-5


@pytest.mark.parametrize("lens", LENSES)
def test_a_footprint_is_where_the_camera_sees_the_splats_points(lens):
    torch.manual_seed(2)
    camera, splats = camera_with(lens, (900, 760)), random_splats(30, spread=0.5, log_scale=-4.5)
    projected = Pipeline(splats, view_of(camera), CPU).project()
    seen = projected.boxes[2] > 0
    assert seen.sum() > 20
    corners = math.sqrt(3) * torch.cat([torch.eye(3), -torch.eye(3)]).double()
    for row, footprint in zip(splats.rows[seen].double(), projected.footprints[seen], strict=True):
        axes = torch.from_numpy(Rotation.from_quat(row[6:10].roll(-1)).as_matrix()).T
        landed = torch.stack(camera.project(row[:3] + corners * row[3:6].exp() @ axes)[:2])
        _, _, sharp_x, sharp_y, shear = footprint[:5].tolist()
        whitening = np.array([[sharp_x, -sharp_x * shear], [0, sharp_y]])
        expected = landed.cov(correction=0).numpy() + 0.3 * np.eye(2)
        assert whitening @ expected @ whitening.T == pytest.approx(np.eye(2), abs=0.03)
        assert (footprint[:2] - torch.cat(camera.project(row[None, :3])[:2])).norm() < 0.002


def test_a_fisheye_sees_behind_itself():
    camera = Camera(np.eye(4), 64, 64, 16.0, 16.0, 32.0, 32.0, LENSES["fisheye"])
    splats = random_splats(1, log_scale=-3)
    splats.rows[0, :3] = torch.tensor([1.0, 0.2, -0.2])
    splats.rows[0, at.OPACITY_LOGIT] = 3
    opacity = Pipeline(splats, view_of(camera), CPU).picture()[..., 3]
    x, y, _ = camera.project(splats.rows[:, :3])
    assert divmod(int(opacity.argmax()), 64) == (int(y), int(x))


def test_depth_is_that_of_the_surface_not_of_the_centre():
    splats = random_splats(1)
    splats.rows[0, :11] = torch.tensor([0, 0, 0, -3, -3, -9, 1, 0, 0, 0, 5])  # a disc in z = 0
    camera = Camera.looking_at((3, 0, 2), (0, 0, 0), size=(48, 48), fov_degrees=4)
    picture = Pipeline(splats, view_of(camera), CPU).picture().flatten(0, 1)
    origins, directions = camera.rays()
    depths = -origins[:, 2] / directions[:, 2] * (directions @ torch.tensor(camera.forward).float())
    solid = picture[:, 3] > 0.3
    assert depths[solid].max() - depths[solid].min() > 0.1
    assert (picture[solid, 4] - depths[solid]).abs().max() < 0.003


def loss_of(rows, view, target):
    projected = reference.project(rows, rows[:, :0], 0, view, None)
    picture = reference.rasterise(
        projected, reference.bin_splats(projected, view, None), view, 0, None
    )
    colour = picture[..., :3] * rows.new_tensor(target.gain)
    return float(pixel_losses(colour, picture[..., 3], target.pixels, target)[0].mean())


def nudged(rows, splat, column, amount):
    """Moved along the parameter of one column of the moments."""
    rows = rows.clone()
    rotation = Rotation.from_quat(rows[splat, 6:10].roll(-1))
    if column < at.BY_LOG_SCALE:
        rows[splat, :3] += amount * torch.from_numpy(rotation.as_matrix()[:, column])
    elif column < at.BY_TURN:
        rows[splat, column] += amount
    elif column < at.BY_OPACITY_LOGIT:
        turn = Rotation.from_rotvec(amount * np.eye(3)[column - at.BY_TURN])
        rows[splat, 6:10] = torch.from_numpy((rotation * turn).as_quat()).roll(1)
    else:
        rows[splat, column + 1] += amount
    return rows


def nudged_camera(camera, number, amount):
    """The camera that sees the scene moved, turned or magnified."""
    change = amount * np.eye(7)[number]
    scene_move = np.eye(4)
    scene_move[:3, :3], scene_move[:3, 3] = (
        Rotation.from_rotvec(change[3:6]).as_matrix(),
        change[:3],
    )
    pose, zoom = camera.world_from_camera @ np.linalg.inv(scene_move), math.exp(change[6])
    return dataclasses.replace(
        camera, world_from_camera=pose, fx=camera.fx * zoom, fy=camera.fy * zoom
    )


@pytest.mark.parametrize(
    ("lens", "antialiased", "tolerance"),
    # A lens's own curvature is left out of the gradient of a position, as `ops.splat` says.
    # That term grows with a splat's size, and these cover a twentieth of a radian.
    [
        ("pinhole", False, 2e-3),
        ("pinhole", True, 2e-3),
        ("opencv", True, 0.06),
        ("fisheye", True, 0.06),
    ],
)
def test_gradients_by_finite_differences(lens, antialiased, tolerance):
    torch.manual_seed(3)
    camera, splats = camera_with(lens, (24, 16)), random_splats(3, spread=0.15, log_scale=-1.9)
    splats.rows[:, at.OPACITY_LOGIT].clamp_(-1, 2)
    view, rows = view_of(camera, antialiased), splats.rows.double()
    rows[:, 6:10] = torch.nn.functional.normalize(rows[:, 6:10])
    target, step = random_target(view), 1e-7  # too short to cross a threshold
    pipeline = Pipeline(splats, view, CPU, degree=0, stop=0)
    by_gain = pipeline.fit(target).totals[:3]
    by_camera = pipeline.step(target)
    loss = loss_of(rows, view, target)

    def assert_slopes(found, losses):
        expected = (torch.tensor(losses, dtype=torch.float64) - loss) / step
        assert (found - expected).norm() < tolerance * expected.norm()

    gradients = pipeline.splats.moments[0] / (1 - RATES.beta1)
    for first, end in [(0, 3), (3, 6), (6, 9), (9, 10), (10, 13)]:
        changed = [
            [nudged(rows, n, column, step) for column in range(first, end)] for n in range(3)
        ]
        losses = [[loss_of(each, view, target) for each in own] for own in changed]
        assert_slopes(gradients[:, first:end], losses)
    views = [view_of(nudged_camera(camera, number, step), antialiased) for number in range(7)]
    assert_slopes(by_camera, [loss_of(rows, each, target) for each in views])
    gains = np.multiply(target.gain, 1 + step * np.eye(3)).tolist()
    assert_slopes(by_gain, [loss_of(rows, view, target._replace(gain=gain)) for gain in gains])
