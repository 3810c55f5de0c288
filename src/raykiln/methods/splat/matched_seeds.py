"""Seeds at the depths that stereo matching finds in some of the photos."""

from collections.abc import Sequence

import numpy as np

from raykiln.methods.job import Job
from raykiln.methods.splat.seeds import Seeds, chances_of, draw
from raykiln.runtime.threads import run_parts
from raykiln.sampling.images import ImageSampler
from raykiln.stereo.infill import Setting, filled, find_setting
from raykiln.stereo.matching import DepthMap, match
from raykiln.stereo.photos import SmallPhoto, shrink

_PIXELS = 120_000
"""Of each photo, as it is matched."""
_FEWEST_PHOTOS = 24
_SEEDS_PER_PHOTO = 2000
_CANDIDATES = 6
"""Pixels that are considered for each seed."""
_GUESS_CHANCE = 0.4
"""Of a pixel whose depth is a guess, against one whose depth was measured."""
_FLOATS_AT = 0.05
"""A point floats if it lies this fraction of its depth in front of what another photo shows."""
_WIDEST = 1.0
"""Of the gap between the seeds from one photo."""


def depth_maps(job: Job, sampler: ImageSampler, seeds: int) -> tuple[list[DepthMap], Setting]:
    """For photos from all through the capture, and more of them for more seeds."""
    scene = job.scene
    numbers = np.sort(sampler.load(0))
    wanted = min(max(seeds // _SEEDS_PER_PHOTO, _FEWEST_PHOTOS), len(numbers))
    numbers = numbers[np.linspace(0, len(numbers) - 1, wanted).round().astype(int)]
    seen_by, seen = scene.training_sightings()
    every_point = np.empty((0, 3)) if scene.points is None else scene.points

    def small_photo(index: int) -> SmallPhoto:
        number = int(numbers[index])
        camera = job.scene_info.cameras[number]
        words = sampler.photo(number).cpu()
        points = seen[seen_by == number] if len(seen) else every_point
        return shrink(words, camera, _PIXELS, points, bool(len(seen)))

    maps = match(run_parts(small_photo, wanted), job.scene_info.bounds, scene.up, job.seed)
    setting = find_setting(maps, job.scene_info.bounds, scene.up)
    return run_parts(lambda index: filled(maps[index], setting), wanted), setting


def matched_seeds(
    maps: Sequence[DepthMap], setting: Setting, count: int, random: np.random.Generator
) -> Seeds:
    """At most `count`."""
    each = count // len(maps) + 1
    generators = random.spawn(len(maps))
    parts = run_parts(lambda n: _candidates(maps[n], maps, setting, each, generators[n]), len(maps))
    *candidates, chances = map(np.concatenate, zip(*parts, strict=True))
    drawn = draw(chances, count, random)
    return Seeds(*(values[drawn] for values in candidates))


def _candidates(
    own: DepthMap,
    maps: Sequence[DepthMap],
    setting: Setting,
    count: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, ...]:
    """The fields of `Seeds`, and each one's chance."""
    photo = own.photo
    height, width = photo.greys.shape
    x, y = random.random((2, _CANDIDATES * count)) * [[width - 1], [height - 1]]
    column, row = x.astype(int), y.astype(int)
    rays = photo.rays_at(x, y)
    nodes = photo.nearest_nodes(rays)
    # The sky lies just inside the backdrop, and faces the camera.
    to_sky = 0.9 * setting.radius - np.linalg.norm(photo.camera.position - setting.centre)
    sky = rays / np.linalg.norm(rays, axis=1, keepdims=True) / to_sky
    planes = own.planes[nodes]
    planes = np.where(((sky - planes) * rays).sum(1, keepdims=True) > 0, sky, planes)
    inverse_depths = (planes * rays).sum(1)
    points = photo.to_world(rays, inverse_depths)

    here = photo.greys[row, column]
    edges = np.hypot(photo.greys[row, column + 1] - here, photo.greys[row + 1, column] - here)
    chances = chances_of(edges) * photo.shown[row, column]
    guessed = np.flatnonzero(~own.known[nodes])
    chances[guessed] *= _GUESS_CHANCE
    for partner in own.partners:
        leads, inverse_depths_there = maps[partner].leads(points[guessed])
        chances[guessed[leads > _FLOATS_AT * inverse_depths_there]] = 0
    # A slanting surface has more area to a pixel.
    slants = np.linalg.norm(planes, axis=1) / inverse_depths
    gaps = np.sqrt(slants * width * height / count) / photo.camera.fx / inverse_depths
    normals = planes @ photo.camera.world_from_camera[:3, :3].T
    return points, photo.colours[row, column] / 255, _WIDEST * gaps, normals, chances
