"""Colours for points of a surface, from the photos that show them.

Each point blends its few best views, as in Buehler et al. 2001, "Unstructured Lumigraph
Rendering". Exposures are evened out as in Brown and Lowe 2007, "Automatic Panoramic Image
Stitching using Invariant Features", section 6. Highlights and shadows that move between
photos are evened out too: broad brightness is the average of many views, and only the rest is
from the best.
"""

from typing import NamedTuple, Self

import numpy as np
import torch

from raykiln.data.scene import Frame
from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.outputs.mesh.averages import LocalAverages
from raykiln.outputs.mesh.depth_maps import DepthMaps
from raykiln.outputs.mesh.photos import Photos, places_in, read_photo, shrunk_to, values_at
from raykiln.protocols import Renderer
from raykiln.runtime.progress import track

_BLENDED_VIEWS = 3
"""More would hide highlights better, but blur wherever the surface is slightly off."""
_BORDER = 0.03
"""A photo fades out over this fraction of its width, so that its edge leaves no line."""
_GAIN_SAMPLES = 200_000
_GAIN_PRIOR = 0.02
"""Holds the gains near 1, as a fraction of the weight of a typical photo's overlaps."""
_TELLING_CHANNEL = 0.7
"""Of the brightest channel. One that is as bright as this has a gain all of its own."""
_GLIMPSE = 0.05
"""A point whose best view scores less than this fraction of a typical point's is barely seen."""
_LIGHT_PROBES = 30_000
_LIGHT_VIEWS = 32
_LIGHT_CELLS = 32
_FILL_CELLS = 64
"""Along the surface's longest side."""
_POINTS_AT_ONCE = 1 << 18


class _Samples(NamedTuple):
    """What K views show at each of N points."""

    points: np.ndarray
    views: np.ndarray
    """uint8 (N, K). Where a point has fewer, the rest are one past the last view."""
    weights: np.ndarray
    colours: np.ndarray
    """uint8 (N, K, 3)"""

    @classmethod
    def blank(
        cls, points: np.ndarray, views: np.ndarray, weights: np.ndarray, maps: DepthMaps
    ) -> Self:
        views = np.where(weights > 0, views, np.uint8(len(maps.sources)))
        return cls(points, views, weights, np.zeros((*views.shape, 3), np.uint8))

    def read(self, view: int, picture: torch.Tensor, camera: Camera) -> None:
        rows, ranks = np.divmod(np.flatnonzero(self.views == view), self.views.shape[1])
        if len(rows):
            self.colours[rows, ranks], trust = _sample(picture, camera, self.points[rows])
            self.weights[rows, ranks] *= trust

    def blend(self, gains: np.ndarray, part: slice) -> np.ndarray:
        weights = self.weights[part]
        sums = np.einsum("nk,nkc->nc", weights, gains[self.views[part]] * self.colours[part])
        return sums / weights.sum(1, keepdims=True).clip(min=1e-9)

    def usual_brightness(self) -> np.ndarray:
        """(N,), from 1 to 256. The mean is geometric, since light multiplies."""
        sums = (self.weights * np.log1p(self.colours.mean(2))).sum(1)
        return np.exp(sums / self.weights.sum(1).clip(min=1e-9))


def photo_colours(
    model: Renderer,
    photos: Photos,
    maps: DepthMaps,
    points: np.ndarray,
    normals: np.ndarray,
    *,
    spacing: float,
    tolerance: float,
) -> np.ndarray:
    """uint8 (N, 3) for points that lie `spacing` apart, and within `tolerance` of the surface.

    The model's own picture stands in for a photo that is missing.
    """
    views, scores = maps.best_views(points, normals, _BLENDED_VIEWS + 1, tolerance)
    # A view's weight falls to nothing just as the next one takes its place, so there is no seam.
    weights = scores[:, :-1] - 0.99 * scores[:, -1:]
    quality = scores[:, 0].copy()
    best = _Samples.blank(points, views[:, :-1], weights / quality[:, None].clip(min=1e-30), maps)
    del views, scores, weights
    probes = slice(None, None, len(points) // _LIGHT_PROBES + 1)
    probe_points, probe_normals = points[probes].copy(), normals[probes].copy()
    views, scores = maps.best_views(probe_points, probe_normals, _LIGHT_VIEWS, tolerance)
    many = _Samples.blank(probe_points, views, np.sqrt(scores / scores.max(initial=1e-30)), maps)

    for view, source in enumerate(track(maps.sources, "Painting")):
        seen = probe_points[(many.views == view).any(1)]
        camera = shrunk_to(source, seen if len(seen) else points, spacing)
        picture = _picture(model, photos.get(source), camera)
        best.read(view, picture, camera)
        many.read(view, picture, camera)
    quality *= best.weights.sum(1) > 1e-3
    if not quality.any():
        raise RaykilnError("No photo shows this surface, so it cannot be coloured. Check --box.")
    trust = (quality / (_GLIMPSE * np.median(quality[quality > 0]))).clip(max=1)

    gains = _gains(best.colours, best.views, best.weights, len(maps.sources) + 1)
    # The gains mistake a moving shadow for an exposure, so the broad brightness does without them.
    brightness = np.c_[many.usual_brightness(), 1 + best.blend(gains, probes).mean(1)]
    light = LocalAverages(probe_points, brightness, trust[probes] + 1e-6, _LIGHT_CELLS)
    colours = np.empty(points.shape, np.uint8)
    for start in range(0, len(points), _POINTS_AT_ONCE):
        part = slice(start, start + _POINTS_AT_ONCE)
        usual, own = light.at(points[part]).T
        blend = best.blend(gains, part) * (usual / own)[:, None]
        colours[part] = (255 * blend / blend.max(1, keepdims=True).clip(min=255)).round()
    _fill_unseen(colours, points, trust)
    return colours


def _picture(model: Renderer, photo: Frame | None, camera: Camera) -> torch.Tensor:
    """float32 (4, H, W) from 0 to 1, premultiplied."""
    if photo is None:
        drawn = model.render(camera)
        return torch.from_numpy(np.dstack([drawn.colour, drawn.opacity])).permute(2, 0, 1)
    return read_photo(photo, camera)


def _sample(
    picture: torch.Tensor, camera: Camera, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The picture's colours (N, 3) at the points, from 0 to 255, and how far to trust each."""
    places = places_in(camera, points)
    rgba = values_at(picture, places)
    colours = (255 * rgba[:3] / rgba[3].clamp_min(1e-6)).round().clamp(0, 255)
    inside = ((1 - places.abs().amax(1)) / (2 * _BORDER)).clamp(0, 1)
    return colours.T.numpy(), (inside * rgba[3] ** 4).numpy()


def _gains(samples: np.ndarray, views: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """(count, 3): the factors for each view's channels that make overlapping views agree best."""
    some = slice(None, None, len(views) // _GAIN_SAMPLES + 1)
    samples = samples[some]
    views = views[some]
    # Clipped highlights say nothing of the exposure.
    usable = (weights[some] > 0.01) & (samples.max(2) < 250)
    overlaps = np.zeros((count, count))
    # At [i, j] is the sum of view i's colours where view j sees them too.
    sums = np.zeros((count, count, 3))
    for own, other in np.argwhere(~np.eye(_BLENDED_VIEWS, dtype=bool)):
        both = usable[:, own] & usable[:, other]
        pairs = views[both, own], views[both, other]
        np.add.at(overlaps, pairs, 1)
        np.add.at(sums, pairs, samples[both, own] + 1.0)
    # A yellow subject says nothing of the blue channel's gain, and its sheen would make that wild.
    # So a channel that is much darker than the brightest follows that one.
    brightest = sums[..., sums.sum((0, 1)).argmax(), None]
    say = (sums.sum((0, 1)) / (_TELLING_CHANNEL * brightest.sum() + 1)).clip(max=1) ** 2
    brightness = say * np.log(sums.clip(min=1)) + (1 - say) * np.log(brightest.clip(min=1))
    excess = np.einsum("ij,ijc->ic", overlaps, brightness - brightness.transpose(1, 0, 2))
    diagonal = overlaps.sum(1) + _GAIN_PRIOR * overlaps.sum(1).mean() + 1
    return np.exp(-np.linalg.solve(np.diag(diagonal) - overlaps, excess)).astype(np.float32)


def _fill_unseen(colours: np.ndarray, points: np.ndarray, trust: np.ndarray) -> None:
    """Fade `colours` (N, 3) into those round them, as `trust` (N,) falls from 1 to 0."""
    averages = LocalAverages(points, colours, trust, _FILL_CELLS)
    doubtful = np.flatnonzero(trust < 1)
    for start in range(0, len(doubtful), _POINTS_AT_ONCE):
        part = doubtful[start : start + _POINTS_AT_ONCE]
        around = averages.at(points[part])
        colours[part] = (around + trust[part, None] * (colours[part] - around)).round()
