"""The coordinates in which splats are exported, where the model's own will not do."""

import dataclasses
import math

import numpy as np

from raykiln.api.world import scene_info_in_world
from raykiln.geometry.placement import Placement
from raykiln.runtime.progress import note, warn
from raykiln.splats.formats import spz
from raykiln.splats.gaussians import SplatScene
from raykiln.splats.transform import placed

_SMALLEST_SPZ_RADIUS = 1 / 4
_LARGEST_SPZ_RADIUS = 16
"""Between these, a splat that SPZ cannot hold is a stray, and no other unit would do better."""


def splats_in_world(scene: SplatScene) -> SplatScene:
    placement = scene.scene_info.placement
    if placement.is_identity:
        return scene
    splats = placed(scene.splats, placement)
    step = float(np.spacing(np.abs(placement.origin).max(), dtype=np.float32))
    if step > float(splats.log_scales.amax(1).median().exp()) / 4:
        warn(
            f"This scene is so far from the origin that a splat file rounds its positions to "
            f"{step:g} units, which will show. Leave out --frame world to keep them exact."
        )
    return SplatScene(splats, scene_info_in_world(scene.scene_info))


def splats_for_spz(scene: SplatScene, may_scale: bool) -> SplatScene:
    """SPZ's sizes have a fixed range, which a scene in millimetres or in kilometres leaves."""
    scene_info = scene.scene_info
    radius = scene_info.bounds.radius
    if _SMALLEST_SPZ_RADIUS <= radius <= _LARGEST_SPZ_RADIUS or spz.holds_sizes(scene.splats):
        return scene
    cause = "SPZ cannot hold the sizes of these splats in this scene's units"
    if not may_scale:
        warn(f"{cause}, which will show. Leave out --frame world, or write a .ply or .sog file.")
        return scene
    zoom = Placement(unit=2.0 ** -math.floor(math.log2(radius)))
    note(f"{cause}, so the scene is scaled by {zoom.unit:g}.")
    zoomed_info = scene_info_in_world(dataclasses.replace(scene_info, placement=zoom))
    placement = Placement(scene_info.placement.origin, scene_info.placement.unit / zoom.unit)
    zoomed_info = dataclasses.replace(zoomed_info, placement=placement)
    return SplatScene(placed(scene.splats, zoom), zoomed_info)
