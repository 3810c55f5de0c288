"""From a model to a bare surface, and what to say when there is none."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from raykiln.errors import RaykilnError
from raykiln.geometry.upright_box import UprightBox
from raykiln.outputs.mesh.base import cut_base, flattened
from raykiln.outputs.mesh.density import choose_level, sample_density, survey
from raykiln.outputs.mesh.depth_maps import DepthMaps
from raykiln.outputs.mesh.distance import sample_distance
from raykiln.outputs.mesh.fusion import fuse_depth
from raykiln.outputs.mesh.grid import Grid
from raykiln.outputs.mesh.matching import match_photos
from raykiln.outputs.mesh.photos import Photos
from raykiln.outputs.mesh.triangles import drop_small_pieces
from raykiln.protocols import Renderer, SceneInfo, Surface, Volume
from raykiln.settings.mesh import MeshSettings

Method = Literal["density", "distance", "fusion"]


@dataclass(frozen=True)
class Extraction:
    vertices: np.ndarray
    """float32 (V, 3), in the grid's box coordinates."""
    faces: np.ndarray
    grid: Grid
    maps: DepthMaps
    is_closed: bool
    base: float | None
    """The height of the flat base, if one was cut."""
    method: Method
    level: float | None
    """The surface's density, if that is the method."""
    pieces_dropped: int


def extract_surface(
    model: Renderer, box: UprightBox, settings: MeshSettings, photos: Callable[[], Photos]
) -> Extraction:
    """`box` and `settings.level` are in model space."""
    method = _choose_method(model, settings)
    grid = Grid.within(box, settings.resolution)
    if grid.shape.min() < 3:
        raise RaykilnError("The box is under two voxels thick. Widen --box, or raise --resolution.")
    # Lifted off its ground, a subject would have a hole underneath.
    needs_base = settings.watertight or box.on_ground

    level = None
    if method == "density":
        assert isinstance(model, Volume)
        maps, densities = survey(model, box.bounds())
        if not len(densities):
            raise _nothing_found(model.scene_info, settings)
        level = choose_level(densities, model.scene_info, settings.level)
        samples = sample_density(model, grid, maps, level)
    elif method == "distance":
        assert isinstance(model, Surface)
        maps, _ = survey(model, box.bounds())
        samples = sample_distance(model, grid, needs_base or not model.scene_info.bounds.unbounded)
    else:
        samples, maps = fuse_depth(model, grid, box, closed=needs_base)
        if samples.closed and not isinstance(model, Volume) and photos():
            match_photos(samples, maps, photos())
    base = cut_base(samples, box.on_ground) if needs_base else None
    is_closed = samples.closed
    vertices, faces = samples.surface()
    del samples
    if not len(faces):
        raise _nothing_found(model.scene_info, settings)

    if base is not None:
        vertices = flattened(vertices, base, 0.499 * grid.voxel)

    vertices, faces, dropped = drop_small_pieces(vertices, faces, settings.least_piece, is_closed)
    return Extraction(vertices, faces, grid, maps, is_closed, base, method, level, dropped)


def _choose_method(model: Renderer, settings: MeshSettings) -> Method:
    asked = settings.method == "density" or settings.level is not None
    if not isinstance(model, Volume):
        if asked:
            raise RaykilnError(
                "--method density and --level need the run of a radiance field: splats and octrees "
                "are meshed by fusing their depth maps. Leave both out."
            )
        return "fusion"
    if asked or settings.method == "fusion":
        return "density" if asked else "fusion"
    if isinstance(model, Surface):
        return "distance"
    return "fusion" if model.scene_info.bounds.unbounded else "density"


def _nothing_found(scene_info: SceneInfo, settings: MeshSettings) -> RaykilnError:
    if settings.box is not None:
        own = scene_info.placement.bounds_to_world(scene_info.bounds)
        corners = " ".join(f"{value:.{own.digits}g}" for value in (*own.low, *own.high))
        return RaykilnError(
            f"There is no surface in --box. The subject's own box is {corners}, in the data set's "
            "coordinates."
        )
    return RaykilnError(
        "There is no surface: the model is clear, or only a haze, from every training camera. "
        "Look at the run's previews, and train for longer."
    )
