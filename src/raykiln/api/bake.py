"""Turn a run into an octree."""

import dataclasses
import time
from pathlib import Path
from typing import Any

from raykiln.api.crop import box_of
from raykiln.api.load import open_run
from raykiln.api.octree_files import OctreeReport, output_path, save
from raykiln.api.verbs import verb
from raykiln.octree.bake import bake_model
from raykiln.protocols import Renderer
from raykiln.settings.bake import BakeSettings


@verb(BakeSettings)
def bake(run: str | Path | Renderer, out: str | Path, **options: Any) -> OctreeReport:
    """Write an .npz from a run, or from what `load` gave. `options` are those of BakeSettings."""
    settings = BakeSettings(**options)
    started = time.perf_counter()
    model = open_run(run, settings)
    out = output_path(out)
    if box := box_of(settings, model.scene_info.placement):
        bounds = box.bounds()  # a tree's sides run along the world's axes
        settings = dataclasses.replace(settings, box=(*bounds.low, *bounds.high), box_axes=None)
    return save(out, bake_model(model, settings), started)
