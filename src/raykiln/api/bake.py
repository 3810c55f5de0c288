"""Turn a run into an octree."""

import dataclasses
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from raykiln.api.crop import box_of
from raykiln.api.load import open_run
from raykiln.api.octree_files import OctreeReport, output_path, save
from raykiln.api.verbs import verb
from raykiln.data.locate import locate
from raykiln.errors import RaykilnError
from raykiln.geometry.ndc import Ndc
from raykiln.octree.bake import bake_model
from raykiln.octree.ndc_file import in_model_space, read_llff_ndc
from raykiln.octree.ndc_space import fitted_ndc, require_forward_facing
from raykiln.protocols import Renderer, Volume
from raykiln.settings.bake import BakeSettings
from raykiln.settings.data import DataSettings


@verb(BakeSettings)
def bake(run: str | Path | Renderer, out: str | Path, **options: Any) -> OctreeReport:
    """Write an .npz from a run, or from what `load` gave. `options` are those of BakeSettings."""
    settings = BakeSettings(**options)
    started = time.perf_counter()
    model = open_run(run, settings)
    out = output_path(out)
    if settings.ndc:
        return save(out, bake_model(model, settings, _ndc_of(model)), started)
    if box := box_of(settings, model.scene_info.placement):
        bounds = box.bounds()  # a tree's sides run along the world's axes
        settings = dataclasses.replace(settings, box=(*bounds.low, *bounds.high), box_axes=None)
    return save(out, bake_model(model, settings), started)


def _ndc_of(model: Volume) -> Ndc:
    """For LLFF's data it is PlenOctrees' own, so that their scripts can draw the tree."""
    scene_info = model.scene_info
    require_forward_facing(scene_info.cameras)
    with suppress(RaykilnError):  # the data may have moved, or give no depths
        data = DataSettings(**(scene_info.data_settings or {}))  # type: ignore[arg-type]
        location = locate(Path(scene_info.data), data.format) if scene_info.data else None
        if location and location.format == "llff":
            return in_model_space(read_llff_ndc(location.source)[0], scene_info.placement)
    return fitted_ndc(model)
