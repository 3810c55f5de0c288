"""Small random scenes of splats, and the ops run on them from end to end."""

import dataclasses

import torch

from raykiln.geometry.camera import Camera
from raykiln.geometry.lenses import Lens
from raykiln.ops import splat
from raykiln.ops import splat_records as at

LENSES = {
    "pinhole": Lens(),
    "opencv": Lens(k1=-0.2, k2=0.05, p1=0.01, p2=-0.02),
    "fisheye": Lens(k1=0.03, k2=-0.01, fisheye=True),
}
IGNORED = 0x00FF00FF
RATES = at.Rates(0.3, 0.02, 0.03, 0.04, 0.08, 0.03, 0.003, 0.001, 1.0, 0.9, 0.99)


def camera_with(lens="pinhole", size=(45, 38)):
    """Off centre, with pixels that are not square, and sides that no tile divides."""
    camera = Camera.looking_at((2.5, -1.5, 1), (0, 0, 0), size=size, fov_degrees=50)
    changes = {"fy": 1.1 * camera.fy, "cx": camera.cx + 3, "cy": camera.cy - 2}
    return dataclasses.replace(camera, lens=LENSES[lens], **changes)


def view_of(camera, antialiased=True):
    return at.view_of(camera, 0.05, antialiased)


def random_splats(count, degree=3, spread=1.0, log_scale=-2.3):
    rows = torch.randn(count, at.WIDTH)
    rows[:, :3] *= spread
    rows[:, 3:6] = log_scale + 0.7 * rows[:, 3:6]
    rows[:, 6:10] = torch.nn.functional.normalize(rows[:, 6:10])
    rows[:, at.OPACITY_LOGIT] *= 2
    rows[:, at.LEAST_LOG_SCALE] = log_scale - 1
    harmonics = 0.3 * torch.randn(count, at.harmonics_width(degree))
    return at.Trainable(rows, harmonics, torch.zeros(2, count, at.WIDTH), torch.zeros(count, 4))


def random_target(view):
    pixels = torch.randint(-(2**31), 2**31, (view.height, view.width), dtype=torch.int32)
    pixels[torch.rand(pixels.shape) < 0.1] = IGNORED
    return at.Target(pixels, IGNORED, (0.2, 0.9, 0.5), (1.1, 0.9, 1.0), 0.05)


def moved(record, device):
    """A copy of a record, with its tensors on a device."""
    copies = (x.to(device, copy=True) if torch.is_tensor(x) else x for x in record)
    return record._make(copies)


class Pipeline:
    """The ops of one back end, on its own copy of some splats."""

    def __init__(self, splats, view, compute, degree=3, stop=0.01):
        self.splats, self.view, self.degree = moved(splats, compute.device), view, degree
        self.device, self.backend, self.stop = compute.device, compute.backend, stop
        self.space = at.Workspace(compute.device)

    def project(self):
        rows, harmonics, *_ = self.splats
        return splat.project(rows, harmonics, self.degree, self.view, self.space, self.backend)

    def binned(self):
        projected = self.project()
        return projected, splat.bin_splats(projected, self.view, self.space, self.backend)

    def picture(self):
        return splat.rasterise(*self.binned(), self.view, self.stop, self.space, self.backend).cpu()

    def fit(self, target):
        target = moved(target, self.device)
        return splat.fit(*self.binned(), self.view, self.stop, target, self.space, self.backend)

    def step(self, target, rates=RATES):
        """Gives the camera's gradient."""
        gradients = self.fit(target).gradients
        return splat.update(
            self.splats, self.degree, self.view, gradients, rates, self.backend
        ).cpu()
