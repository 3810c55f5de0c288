"""A trained model to an octree: the conversion of Yu et al. 2021, "PlenOctrees", section 4."""

import dataclasses
import math

import torch

from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Bounds, as_vector
from raykiln.geometry.harmonics import term_count
from raykiln.octree.fill import fill
from raykiln.octree.selection import (
    Voxels,
    find_visible,
    occupied_voxels,
    surrounding_box,
    voxels_near,
)
from raykiln.octree.surroundings import grown_box, paint_panorama
from raykiln.octree.tree import Octree, cube_transform_of
from raykiln.octree.visibility import camera_groups, pixels_across
from raykiln.octree.voxels import build_cells
from raykiln.protocols import Volume
from raykiln.settings.bake import BakeSettings

_DEFAULT_DEGREE = 2
_DEFAULT_LEVELS = 9
_COARSEST_DEFAULT = 7
_COARSE_LEVELS = 8


@torch.no_grad()
def bake_model(model: Volume, settings: BakeSettings) -> Octree:
    scene_info = model.scene_info
    box = scene_info.bounds
    if settings.box:
        box = Bounds(as_vector(settings.box[:3]), as_vector(settings.box[3:]))
    groups = camera_groups(scene_info.cameras, box)
    cameras = [camera for group in groups for camera in group]
    if box.unbounded and cameras:
        box = grown_box(model, cameras)
    viewers = groups if settings.keep == "weight" else []

    candidates = occupied_voxels(model, box, min(_levels(model, box, settings), _COARSE_LEVELS))
    coarse, _ = find_visible(model, candidates, viewers, settings.threshold)
    _require_some(coarse, model, settings)
    box = box if settings.box else surrounding_box(coarse)
    candidates = voxels_near(coarse, box, _levels(model, box, settings))
    voxels, seen = find_visible(model, candidates, viewers, settings.threshold)
    _require_some(voxels, model, settings)

    group_cameras = [group[0] for group in groups]
    values = fill(model, voxels, seen, group_cameras, _terms(model, settings), settings.samples)
    tree = Octree(
        build_cells(voxels.codes, voxels.levels), *values, cube_transform_of(box), scene_info
    )
    if scene_info.bounds.unbounded and cameras:
        tree = dataclasses.replace(tree, panorama=paint_panorama(model, tree, cameras))
    return tree


def _levels(model: Volume, box: Bounds, settings: BakeSettings) -> int:
    """Voxels much smaller than a pixel add little, unless the grid is too coarse for thin parts."""
    if settings.resolution:
        return settings.resolution.bit_length() - 1
    if not model.scene_info.cameras:
        return _DEFAULT_LEVELS
    wanted = math.ceil(math.log2(pixels_across(model.scene_info.cameras, box)))
    return min(max(wanted, _COARSEST_DEFAULT), _DEFAULT_LEVELS)


def _terms(model: Volume, settings: BakeSettings) -> int:
    if settings.sh_degree is None and hasattr(model.field, "sh"):
        centre = torch.tensor(model.scene_info.bounds.centre, dtype=torch.float32)
        _, features = model.field.density(centre[None].to(model.compute.device))
        own = model.field.sh(features).shape[-1]
        return term_count(min(math.isqrt(own - 1), 4))
    return term_count(_DEFAULT_DEGREE if settings.sh_degree is None else settings.sh_degree)


def _require_some(voxels: Voxels, model: Volume, settings: BakeSettings) -> None:
    if len(voxels.codes):
        return
    box = model.scene_info.placement.bounds_to_world(voxels.box)
    low, high = (", ".join(f"{x:.{box.digits}g}" for x in end) for end in (box.low, box.high))
    seen = " that the cameras see" if settings.keep == "weight" else ""
    raise RaykilnError(
        f"There is nothing to bake: between ({low}) and ({high}) the field has no density{seen} "
        f"above --threshold {settings.threshold:g}. If the run's previews are blank, it needs more "
        "training or better poses; if not, try another --box or a lower --threshold."
    )
