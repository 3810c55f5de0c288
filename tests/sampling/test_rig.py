import dataclasses

import numpy as np
import pytest
import torch

from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera, CameraStack
from raykiln.geometry.corrections import corrected, whitening
from raykiln.ops.fused import Batch
from raykiln.runtime.ranks import ALONE
from raykiln.sampling.ray_rig import SCHEDULE, photo_gradients
from raykiln.sampling.rig import LOG_GAIN, Rig
from raykiln.volume.tangency import disagreement

BOUNDS = Bounds.around((0, 0, 0), 1)
POINTS = torch.from_numpy(np.random.default_rng(0).uniform(-0.8, 0.8, (200, 3)))


def ring(count, size=(400, 400)):
    places = np.random.default_rng(1).normal(size=(count, 3))
    places *= 4 / np.linalg.norm(places, axis=1, keepdims=True)
    return [Camera.looking_at(place, (0, 0, 0), size=size) for place in places]


def pixels(camera):
    return torch.stack(camera.project(POINTS)[:2]).flatten().numpy() / camera.fx


def test_a_whitened_step_moves_the_picture_by_about_its_length():
    cameras = ring(1)
    corrections = np.pad(1e-5 * whitening(cameras, BOUNDS)[0].T, ((0, 0), (0, 1)))
    flows = np.stack([pixels(c) - pixels(cameras[0]) for c in corrected(cameras * 6, corrections)])
    strengths = np.linalg.svd(flows / 1e-5 / len(POINTS) ** 0.5, compute_uv=False)
    assert 0.5 < strengths.min() < strengths.max() < 1.2


def test_the_rays_gradients_reach_the_cameras_as_finite_differences_say():
    cameras = ring(2)
    random = torch.Generator().manual_seed(0)
    frames = torch.arange(40, dtype=torch.int32) % 2
    x, y = 400 * torch.rand(2, 40, generator=random)
    by_ray = torch.randn(40, 9, generator=random)

    def loss(corrections):
        rays = CameraStack(corrected(cameras, corrections)).rays(frames, x, y)
        return float((torch.cat(rays, 1).double() * by_ray[:, :6]).sum())

    batch = Batch(CameraStack(cameras).rays(frames, x, y), frames, x, x, x, x)
    found = photo_gradients(Rig(cameras, BOUNDS, "all", {}), batch, by_ray)
    nudges = 0.01 * np.eye(14).reshape(14, 2, 7)
    expected = [(loss(nudge) - loss(-nudge)) / 0.02 for nudge in nudges]
    assert found[:, :7].flatten().tolist() == pytest.approx(expected, abs=0.005)
    torch.testing.assert_close(found[1, LOG_GAIN].float(), by_ray[1::2, 6:].sum(0))


def test_the_cameras_cannot_drift_together():
    """The gradient asks for every camera to go the same way, and to be brighter."""
    cameras = ring(20)
    rig = Rig(cameras, BOUNDS, "all", {})
    gradient = np.ones((20, 10))
    motions = np.stack([[*camera.world_from_camera[0, :3], 0, 0, 0] for camera in cameras])
    inverse = np.linalg.inv(whitening(cameras, BOUNDS))
    gradient[:, :6] = (inverse.mT @ inverse @ motions[..., None])[..., 0]
    for _ in range(20):
        rig.step(torch.from_numpy(gradient), SCHEDULE, 0.2, ALONE)
    seen = np.stack(
        [pixels(now) - pixels(then) for now, then in zip(rig.cameras, cameras, strict=True)]
    )
    shifted = [
        dataclasses.replace(c, world_from_camera=c.world_from_camera + np.eye(4, k=3) * 1e-3)
        for c in cameras
    ]
    shift = np.stack(
        [pixels(now) - pixels(then) for now, then in zip(shifted, cameras, strict=True)]
    )
    assert abs((seen * shift).sum()) < 0.1 * np.linalg.norm(seen) * np.linalg.norm(shift)
    assert rig.gains == pytest.approx(1)


@pytest.mark.parametrize("is_shine", [False, True])
def test_gains_keep_a_change_of_exposure_but_leave_shine_to_the_scene(is_shine):
    cameras = ring(40)
    side = np.array([camera.forward[:1] for camera in cameras])
    wanted = 0.1 * (side if is_shine else np.sign(side))
    wanted -= wanted.mean()
    rig = Rig(cameras, BOUNDS, "exposure", {})
    gradient = np.zeros((40, 10))
    for step in range(100):
        gradient[:, LOG_GAIN] = np.log(rig.gains) - wanted
        rig.step(torch.from_numpy(gradient), SCHEDULE, step / 100, ALONE)
    assert np.abs(np.log(rig.gains) - (0 if is_shine else wanted)).max() < 0.015


@pytest.mark.parametrize("degrees", [0, 2])
def test_silhouettes_tell_how_wrong_their_poses_are(degrees):
    cameras = ring(12, size=(800, 800))
    tiles = np.hypot(*(np.mgrid[:100, :100] - 49.5)) * 8 < cameras[0].fx / 15**0.5  # a unit ball
    turns = np.zeros((12, 7))
    turns[0, 3] = np.radians(degrees)
    found = np.degrees(disagreement([(camera, tiles) for camera in corrected(cameras, turns)]))
    assert degrees / 2 <= found <= degrees + 0.1
