"""A trained model to an octree: the conversion of Yu et al. 2021, "PlenOctrees", section 4."""

import dataclasses
import math

import torch
from torch import Tensor

from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Bounds, as_vector
from raykiln.geometry.camera import Camera
from raykiln.geometry.harmonics import term_count
from raykiln.geometry.ndc import Ndc
from raykiln.geometry.placement import IDENTITY
from raykiln.octree.fill import fill
from raykiln.octree.ndc_space import deepened, seen_box
from raykiln.octree.selection import (
    Voxels,
    find_visible,
    occupied_voxels,
    surrounding_box,
    voxels_near,
)
from raykiln.octree.source import Source
from raykiln.octree.surroundings import grown_box, paint_panorama
from raykiln.octree.tree import Octree, cube_transform_of
from raykiln.octree.visibility import camera_groups, pixels_across
from raykiln.octree.voxels import build_cells
from raykiln.protocols import Volume
from raykiln.settings.bake import BakeSettings
from raykiln.volume.lobes import Lobes

_DEFAULT_DEGREE = 2
_DEFAULT_LEVELS = 9
_COARSEST_DEFAULT = 7
_COARSE_LEVELS = 8
_NDC_THRESHOLD_SHARE = 0.25
"""No panorama lies behind a tree in NDC, so whatever is dropped from a ray shows as white."""


@torch.no_grad()
def bake_model(model: Volume, settings: BakeSettings, ndc: Ndc | None = None) -> Octree:
    """With an `ndc`, the tree and `settings.box` are in that."""
    scene_info = model.scene_info
    box = scene_info.bounds
    if settings.box and not ndc:
        box = Bounds(as_vector(settings.box[:3]), as_vector(settings.box[3:]))
    groups = camera_groups(scene_info.cameras, box)
    cameras = [camera for group in groups for camera in group]
    source = Source(model)
    if ndc:
        box = seen_box(ndc, cameras, settings.box)
        source = Source(model, ndc, (box.low[2], box.high[2]))
        box = deepened(box, ndc, cameras)
    elif box.unbounded and cameras:
        box = grown_box(model, cameras)
    voxels, seen = _choose_voxels(source, box, groups, settings)

    group_cameras = [group[0] for group in groups]
    lobes = _lobes(source, settings)
    terms = _terms(model, settings) if lobes is None else len(lobes)
    values = fill(source, voxels, seen, group_cameras, terms, settings.samples, lobes is not None)
    tree = Octree(
        build_cells(voxels.codes, voxels.levels),
        *values,
        cube_transform_of(voxels.box),
        scene_info,
        basis="SH" if lobes is None else "SG",
        lobes=lobes,
        ndc=ndc,
    )
    if scene_info.bounds.unbounded and cameras and not ndc:
        tree = dataclasses.replace(tree, panorama=paint_panorama(model, tree, cameras))
    return tree


def _choose_voxels(
    source: Source, box: Bounds, groups: list[list[Camera]], settings: BakeSettings
) -> tuple[Voxels, Tensor]:
    """As `find_visible` gives them, in a box that is fitted round them unless one was given."""
    viewers = groups if settings.keep == "weight" else []
    threshold = settings.threshold * (_NDC_THRESHOLD_SHARE if source.ndc else 1)
    levels = min(_levels(source.model, box, settings, source.ndc), _COARSE_LEVELS)
    candidates = occupied_voxels(source, box, levels)
    coarse, _ = find_visible(source, candidates, viewers, threshold)
    _require_some(coarse, source, settings)
    if source.ndc:  # it keeps the depth that was chosen for it
        fitted = surrounding_box(coarse)
        box = Bounds((*fitted.low[:2], box.low[2]), (*fitted.high[:2], box.high[2]))
    elif not settings.box:
        box = surrounding_box(coarse)
    candidates = voxels_near(coarse, box, _levels(source.model, box, settings, source.ndc))
    voxels, seen = find_visible(source, candidates, viewers, threshold)
    _require_some(voxels, source, settings)
    return voxels, seen


def _levels(model: Volume, box: Bounds, settings: BakeSettings, ndc: Ndc | None = None) -> int:
    """Voxels much smaller than a pixel add little, unless the grid is too coarse for thin parts."""
    if settings.resolution:
        return settings.resolution.bit_length() - 1
    if not model.scene_info.cameras:
        return _DEFAULT_LEVELS
    wanted = math.ceil(math.log2(pixels_across(model.scene_info.cameras, box, ndc)))
    return min(max(wanted, _COARSEST_DEFAULT), _DEFAULT_LEVELS)


def _lobes(source: Source, settings: BakeSettings) -> Tensor | None:
    """(terms, 4), if the tree is to keep the field's own spherical Gaussians."""
    own = getattr(source.model.field, "lobes", None)
    if settings.sh_degree is not None or not isinstance(own, Lobes):
        return None
    sharpness, axes = own.rows().cpu().split([1, 3], dim=1)
    return torch.cat([sharpness, source.turned(axes)], dim=1)


def _terms(model: Volume, settings: BakeSettings) -> int:
    if settings.sh_degree is None and hasattr(model.field, "sh"):
        centre = torch.tensor(model.scene_info.bounds.centre, dtype=torch.float32)
        _, features = model.field.density(centre[None].to(model.compute.device))
        own = model.field.sh(features).shape[-1]
        return term_count(min(math.isqrt(own - 1), 4))
    return term_count(_DEFAULT_DEGREE if settings.sh_degree is None else settings.sh_degree)


def _require_some(voxels: Voxels, source: Source, settings: BakeSettings) -> None:
    if len(voxels.codes):
        return
    placement = IDENTITY if source.ndc else source.model.scene_info.placement
    box = placement.bounds_to_world(voxels.box)
    low, high = (", ".join(f"{x:.{box.digits}g}" for x in end) for end in (box.low, box.high))
    seen = " that the cameras see" if settings.keep == "weight" else ""
    raise RaykilnError(
        f"There is nothing to bake: between ({low}) and ({high}) the field has no density{seen} "
        f"above --threshold {settings.threshold:g}. If the run's previews are blank, it needs more "
        "training or better poses; if not, try another --box or a lower --threshold."
    )
