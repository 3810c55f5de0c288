"""Colours for points of a surface, from the photos that show them.

Each point blends its few best views, as in Buehler et al. 2001, "Unstructured Lumigraph
Rendering". Exposures are evened out as in Brown and Lowe 2007, "Automatic Panoramic Image
Stitching using Invariant Features", section 6.
"""

import numpy as np
import torch

from raykiln.data.scene import Frame
from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.outputs.mesh.depth_maps import DepthMaps
from raykiln.outputs.mesh.photos import Photos, places_in, read_photo, shrunk_to, values_at
from raykiln.outputs.mesh.unseen import fill_unseen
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
_BRIGHTEST_BY_GAIN = 220
"""A point gets no brighter unless a photo shows it so, or gains would burn pale parts to white."""
_GLIMPSE = 0.05
"""A point whose best view scores less than this fraction of a typical point's is barely seen."""
_POINTS_AT_ONCE = 1 << 18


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
    weights /= scores[:, :1].clip(min=1e-30)
    views = np.where(weights > 0, views[:, :-1], np.uint8(len(maps.sources)))
    quality = scores[:, 0].copy()
    del scores

    samples = np.zeros((*views.shape, 3), np.uint8)
    for view, source in enumerate(track(maps.sources, "Painting")):
        rows, ranks = np.divmod(np.flatnonzero(views == view), _BLENDED_VIEWS)
        if len(rows):
            seen = points[rows]
            camera = shrunk_to(source, seen, spacing)
            picture = _picture(model, photos.get(source), camera)
            samples[rows, ranks], trust = _sample(picture, camera, seen)
            weights[rows, ranks] *= trust

    gains = _gains(samples, views, weights, len(maps.sources) + 1)
    totals = weights.sum(1)
    colours = np.empty(points.shape, np.uint8)
    for start in range(0, len(points), _POINTS_AT_ONCE):
        part = slice(start, start + _POINTS_AT_ONCE)
        blend = np.einsum("nk,nkc->nc", weights[part], gains[views[part]] * samples[part])
        blend /= totals[part, None].clip(min=1e-9)
        ceiling = samples[part].max((1, 2)).clip(min=_BRIGHTEST_BY_GAIN)
        colours[part] = (blend * (ceiling / blend.max(1).clip(min=ceiling))[:, None]).round()
    quality *= totals > 1e-3
    if not quality.any():
        raise RaykilnError("No photo shows this surface, so it cannot be coloured. Check --box.")
    quality /= _GLIMPSE * np.median(quality[quality > 0])
    fill_unseen(colours, points, trust=quality.clip(max=1))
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
