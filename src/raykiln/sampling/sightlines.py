"""Rays towards the sparse points that the cameras saw: clear on the way, and opaque at the point.

Few photos leave depth ambiguous, and a young field explains them with fog and floaters. Sparse
points settle that, as in Deng et al., "Depth-supervised NeRF" (2022). The sky has no points, so
rays that pass above them all are asked, more gently, to stay clear until well behind them.

These rays go through the ordinary colour loss. Their background is so bright that any colour is
lost beside it, which leaves a loss on opacity alone. So every back end takes them as they are.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from raykiln.data.scene import Scene
from raykiln.geometry.camera import CameraStack, Rays
from raykiln.ops.fused import Batch

_GLARE = 100.0
"""The background's brightness."""
_SKY_CANDIDATES = 50_000
_SKY_GAP = 0.03
"""In radians: how far above its nearest point a ray must pass to count as sky."""


class _Kind(NamedTuple):
    near: float
    far: float
    """As fractions of the point's distance."""
    target: float
    """The background for a clear ray, and any true colour for an opaque one."""
    weight: float
    """Against a photo's ray whose colour is far off."""


_CLEAR = _Kind(0.0, 0.96, _GLARE, 2.0)
_OPAQUE = _Kind(0.96, 1.04, 0.5, 2.0)
_SKY = _Kind(0.0, 2.0, _GLARE, 0.1)


class _Lines(NamedTuple):
    frames: Tensor
    directions: Tensor
    distances: Tensor


class Sightlines:
    def __init__(self, scene: Scene) -> None:
        """`scene` must have training sightings."""
        frames, points = scene.training_sightings()
        positions = np.stack([frame.camera.position for frame in scene.split("train")])
        self._positions = torch.from_numpy(positions).float()
        offsets = torch.from_numpy(points - positions[frames]).float()
        distances = offsets.norm(dim=1).clamp_min(1e-20)
        seen = _Lines(torch.from_numpy(frames).int(), offsets / distances[:, None], distances)
        self._kinds = [(_CLEAR, seen), (_OPAQUE, seen)]
        sky = _lines_above(seen, scene)
        if len(sky.frames):
            self._kinds.append((_SKY, sky))

    def draw(self, count: int, ray_weight: float, random: np.random.Generator) -> Batch:
        """Rays of each kind by turns. `ray_weight` is that of a photo's ray."""
        each = -(-count // len(self._kinds))
        first, *others = (self._draw(kind, lines, each, random) for kind, lines in self._kinds)
        batch = first.map(lambda *parts: torch.stack(parts, 1).flatten(0, 1)[:count], *others)
        return batch._replace(weights=batch.weights * ray_weight)

    def _draw(self, kind: _Kind, lines: _Lines, count: int, random: np.random.Generator) -> Batch:
        chosen = torch.from_numpy(random.integers(len(lines.frames), size=count))
        frames, directions, distances = (column[chosen] for column in lines)
        return Batch(
            rays=Rays(self._positions[frames], directions),
            frames=frames,
            jitter=torch.from_numpy(random.random(count, np.float32)),
            targets=torch.full((count, 3), kind.target),
            backgrounds=torch.full((count, 3), _GLARE),
            weights=torch.full((count,), kind.weight / _GLARE),
            spans=distances[:, None] * torch.tensor([kind.near, kind.far]),
            footprints=torch.zeros(count),
        )


def _lines_above(seen: _Lines, scene: Scene) -> _Lines:
    """Rays of the photos that rise, and pass above the nearest point. They take its distance."""
    cameras = [frame.camera for frame in scene.split("train")]
    random = np.random.default_rng(0)
    frames = seen.frames[random.integers(len(seen.frames), size=_SKY_CANDIDATES)]
    sizes = torch.tensor([(camera.width, camera.height) for camera in cameras])[frames]
    pixels = sizes * torch.from_numpy(random.random(sizes.shape, np.float32))
    directions = CameraStack(cameras).rays(frames, *pixels.T).directions
    # A fourth coordinate keeps the photos apart.
    tree = KDTree(np.column_stack([seen.directions, 4.0 * seen.frames]), balanced_tree=False)
    _, nearest = tree.query(np.column_stack([directions, 4.0 * frames]))
    up = directions.new_tensor(scene.up)
    is_above = directions @ up > (seen.directions[nearest] @ up).clamp_min(0) + _SKY_GAP
    return _Lines(frames[is_above], directions[is_above], seen.distances[nearest][is_above])
