"""An octree as a Renderer."""

import copy
import functools
import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.camera import Camera, Rays
from raykiln.geometry.lenses import Lens
from raykiln.geometry.upright_box import UprightBox
from raykiln.octree.leaves import leaf_centres
from raykiln.octree.npz import read_octree
from raykiln.octree.panorama import look_up
from raykiln.octree.tree import Octree
from raykiln.ops.trace import (
    STEP,
    STOP,
    TraceTree,
    group_count,
    pack_colour,
    prepare,
    trace,
    trace_view,
)
from raykiln.protocols import LoadedModel, Picture, Traced
from raykiln.runtime.devices import Compute
from raykiln.runtime.memory import table_zeros

_BLOCK = 2**14


def traceable(tree: Octree, compute: Compute, step: float = STEP, stop: float = STOP) -> TraceTree:
    lobes = tree.lobes
    if lobes is None:  # RGBA's basis is the constant 1, which is a Gaussian of no sharpness
        lobes = torch.zeros(tree.terms, 4 if tree.basis == "RGBA" else 0)
    device = compute.device
    cells = _table(tree.cells.shape, torch.int32, device).copy_(tree.cells)
    density = _table(tree.density.shape, torch.float32, device).copy_(tree.density)
    colour = _table((tree.leaf_count, group_count(tree.terms), 16), torch.float16, device)
    for packed, plain in zip(colour.split(_BLOCK), tree.coefficients.split(_BLOCK), strict=True):
        packed.copy_(pack_colour(plain))
    cube_transform, lobes = (
        small.to(device).contiguous() for small in (tree.cube_transform, lobes)
    )
    return prepare(
        cells, density, colour, cube_transform, lobes, compute.backend, step, stop, tree.ndc
    )


def _table(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Rays read these at random, so they go on huge pages."""
    count = math.prod(shape)
    words = table_zeros((count * dtype.itemsize // 4 + 1,), device)
    return words.view(dtype)[:count].view(shape)


@functools.lru_cache(maxsize=2)
def _pixel_directions(
    size: tuple[int, int],
    intrinsics: tuple[float, float, float, float],
    lens: Lens,
    on: torch.device,
) -> Tensor:
    directions = Camera(np.eye(4), *size, *intrinsics, lens).rays(on).directions
    return directions.T.reshape(3, size[1], size[0]).contiguous()


def view_of(camera: Camera, device: torch.device) -> tuple[Tensor, Tensor]:
    """The pose (3, 4), and each pixel's direction (3, H, W), which outlasts a move."""
    pose = torch.tensor(camera.world_from_camera[:3], dtype=torch.float32, device=device)
    size = camera.width, camera.height
    intrinsics = camera.fx, camera.fy, camera.cx, camera.cy
    return pose.contiguous(), _pixel_directions(size, intrinsics, camera.lens, device)


class OctreeRenderer(LoadedModel):
    def __init__(
        self, tree: Octree, compute: Compute, step: float = STEP, stop: float = STOP
    ) -> None:
        self.scene_info = tree.scene_info
        self.compute = compute
        self.tensors = traceable(tree, compute, step, stop)
        self._panorama = tree.panorama and (
            tree.panorama.texture().to(compute.device),
            tree.panorama.sphere.to(compute.device),
        )

    def trace(self, rays: Rays) -> Traced:
        """The tree alone, without its panorama."""
        sums = trace(self.tensors, rays.to(self.compute.device), self.compute.backend)
        return Traced(sums[:, :3], sums[:, 3], sums[:, 4])

    def panorama_along(self, rays: Rays) -> Tensor | None:
        return look_up(*self._panorama, rays) if self._panorama else None

    def render(self, camera: Camera) -> Picture:
        pose, directions = view_of(camera, self.compute.device)
        planes = trace_view(self.tensors, pose, directions, self.compute.backend)
        if self._panorama:
            pixels = planes.view(5, -1)
            clear = (pixels[3] < 1).nonzero()[:, 0]
            turned = (pose[:, :3] @ directions.flatten(1)[:, clear]).T
            behind = look_up(*self._panorama, Rays(pose[None, :, 3], turned))
            pixels[:3].index_add_(1, clear, behind.T * (1 - pixels[3, clear]))
            pixels[3] = 1
        planes = planes.cpu()
        return Picture(planes[:3].permute(1, 2, 0).numpy(), planes[3].numpy(), planes[4].numpy())

    def cropped(self, box: UprightBox) -> "OctreeRenderer":
        """Only the leaves whose centres are in the box, and no panorama."""
        tree = self.tensors
        scale, offset = tree.cube_transform.cpu()
        centres = (leaf_centres(tree.cells.cpu(), len(tree.density)) - offset) / scale
        centres = tree.ndc.to_world(centres)[0] if tree.ndc else centres
        is_inside = torch.from_numpy(box.contains(centres.numpy())).to(tree.density.device)
        cropped = self.without_panorama()
        cropped.tensors = tree._replace(density=tree.density * is_inside)
        return cropped

    def without_panorama(self) -> "OctreeRenderer":
        bare = copy.copy(self)
        bare._panorama = None
        return bare


def open_octree(path: Path, compute: Compute) -> OctreeRenderer:
    return OctreeRenderer(read_octree(path), compute)
