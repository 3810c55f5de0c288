"""The rays that tuning learns from, and what the tree should give along each.

They are kept in tiles, since neighbouring rays meet the same leaves. Tiles that miss the tree
are left out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from raykiln.data.pixels import is_ignored, read_frame
from raykiln.data.scene import Frame
from raykiln.data.tiles import TILE, TileLayout
from raykiln.geometry.bounds import Bounds, Vector
from raykiln.geometry.camera import Camera, Rays
from raykiln.octree.renderer import OctreeRenderer, view_of
from raykiln.octree.surroundings import behind, in_front
from raykiln.octree.visibility import pixels_across
from raykiln.ops.trace_descend import TARGET_WIDTH
from raykiln.protocols import Volume
from raykiln.runtime.progress import track
from raykiln.runtime.threads import run_parts, thread_count

RAYS_PER_TILE = TILE * TILE
BYTES_PER_TILE = RAYS_PER_TILE * (3 * 4 + TARGET_WIDTH * 2) + 3 * 4

_PROBES = [row * TILE + column for row in (1, 6) for column in (1, 6)]
_PATCH = 4 * TILE
_PIXELS_PER_VOXEL = 2
"""Along a side. Larger photos are shrunk to this, since the tree could not show more."""
_NEARLY_OPAQUE = 0.8
"""Behind a ray that is more opaque than this, the panorama is a good enough guess."""


@dataclass(frozen=True, eq=False)
class Targets:
    origins: Tensor
    """(T, 3)"""
    directions: Tensor
    """(T, 64, 3)"""
    values: Tensor
    """float16 (T, 64, TARGET_WIDTH)"""
    has_alpha: bool
    """Whether the photos say how opaque each ray is."""

    def __len__(self) -> int:
        return len(self.origins)

    def take(self, tiles: Tensor, device: torch.device) -> tuple[Rays, Tensor]:
        origins, directions, values = (
            tensor.index_select(0, tiles).to(device)
            for tensor in (self.origins, self.directions, self.values)
        )
        return _rays(origins, directions), values.flatten(0, 1)


def _rays(origins: Tensor, directions: Tensor) -> Rays:
    return Rays(
        origins[:, None].expand_as(directions).reshape(-1, 3).contiguous(), directions.flatten(0, 1)
    )


@dataclass(frozen=True)
class TreeInScene:
    """A tree, and what is drawn around it."""

    renderer: OctreeRenderer
    box: Bounds
    background: Vector
    field: Volume | None
    """Gives what lies outside the box, so that the tree need not."""


def gather_targets(
    setting: TreeInScene, frames: Sequence[Frame], most_tiles: int, label: str
) -> Targets:
    frames = _shrunk_to_the_tree(setting, frames)
    quota = max(most_tiles // len(frames), 1)
    room = sum(min(TileLayout([frame.camera]).count, quota) for frame in frames)
    origins = torch.empty(room, 3)
    directions = torch.empty(room, RAYS_PER_TILE, 3)
    values = torch.empty(room, RAYS_PER_TILE, TARGET_WIDTH, dtype=torch.float16)
    random = np.random.default_rng(0)
    count = 0
    has_alpha = False
    for first in track(range(0, len(frames), thread_count()), label):
        batch = frames[first : first + thread_count()]
        images = run_parts(lambda part, batch=batch: read_frame(batch[part]), len(batch))  # type: ignore[misc]
        for frame, image in zip(batch, images, strict=True):
            pixels, tile_directions = _useful_tiles(setting.renderer, frame.camera, quota, random)
            span = slice(count, count + len(pixels))
            origins[span] = torch.tensor(frame.camera.position)
            directions[span] = tile_directions
            words = image.view(np.uint32).ravel().take(pixels.ravel())
            rgba = torch.from_numpy(words.view(np.uint8).reshape(-1, 4))
            targets = _targets(setting, _rays(origins[span], directions[span]), rgba)
            values[span] = targets.view(-1, RAYS_PER_TILE, TARGET_WIDTH)
            has_alpha = has_alpha or bool(((rgba[:, 3] < 255) & ~is_ignored(rgba)).any())
            count = span.stop
    return Targets(origins[:count], directions[:count], values[:count], has_alpha)


def _shrunk_to_the_tree(setting: TreeInScene, frames: Sequence[Frame]) -> Sequence[Frame]:
    tree = setting.renderer.tensors
    across = pixels_across([frame.camera for frame in frames], setting.box, tree.ndc)
    zoom = _PIXELS_PER_VOXEL * 2**tree.levels / across
    if zoom >= 1:
        return frames

    def shrunk(camera: Camera) -> Camera:
        return camera.resized(math.ceil(camera.width * zoom), math.ceil(camera.height * zoom))

    return [replace(frame, camera=shrunk(frame.camera)) for frame in frames]


def _useful_tiles(
    renderer: OctreeRenderer, camera: Camera, quota: int, random: np.random.Generator
) -> tuple[np.ndarray, Tensor]:
    """The pixels' numbers (T, 64) and directions (T, 64, 3), with nearby tiles together."""
    layout = TileLayout([camera])
    _, x, y = layout.origins(np.arange(layout.count)).T
    order = np.lexsort((x // _PATCH, y // _PATCH))
    columns = np.minimum(x[order, None] + np.arange(TILE), camera.width - 1)
    rows = np.minimum(y[order, None] + np.arange(TILE), camera.height - 1)
    pixels = (rows[:, :, None] * camera.width + columns[:, None]).reshape(-1, RAYS_PER_TILE)
    pose, local = view_of(camera, torch.device("cpu"))

    def directions(numbers: np.ndarray) -> Tensor:
        chosen = torch.from_numpy(local.flatten(1).numpy().take(numbers.ravel(), axis=1))
        return (chosen.T @ pose[:, :3].T).view(*numbers.shape, 3)

    probes = _rays(pose[:, 3].expand(len(pixels), 3), directions(pixels[:, _PROBES]))
    hit = renderer.trace(probes).opacity.view(len(pixels), -1).any(1).cpu().numpy()
    kept = pixels[np.sort(random.permutation(np.flatnonzero(hit))[:quota])]
    return kept, directions(kept)


def _targets(setting: TreeInScene, rays: Rays, rgba: Tensor) -> Tensor:
    """The photo should equal front + visibility × (tree + its transparency × behind)."""
    pixels = rgba / 255
    backdrop = torch.tensor(setting.background)
    target = torch.lerp(backdrop, pixels[:, :3], pixels[:, 3:])
    visibility = (~is_ignored(rgba)).float()[:, None]
    backdrop = backdrop.expand_as(target)
    rays = rays.to(setting.renderer.compute.device)
    opaque = 1.0
    if (panorama := setting.renderer.panorama_along(rays)) is not None:
        backdrop = panorama.cpu()
        opaque = _NEARLY_OPAQUE
    if setting.field is not None:
        front = in_front(setting.field, setting.box, rays)
        # Most rays end inside the tree, and those are spared a march through the background.
        clear = (setting.renderer.trace(rays).opacity < opaque).nonzero()[:, 0]
        colours = behind(setting.field, setting.box, rays.select(clear))
        backdrop = backdrop.index_copy(0, clear.cpu(), colours.cpu())
        target = target - front.colour.cpu()
        visibility = visibility * (1 - front.opacity.cpu()[:, None])
    return torch.cat([target, pixels[:, 3:], backdrop, visibility], dim=1) * (visibility > 0)
