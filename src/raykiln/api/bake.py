"""Turn a run into an octree."""

import dataclasses
import time
from pathlib import Path
from typing import Any

from raykiln.api.load import open_run
from raykiln.api.octree_files import OctreeReport, output_path, save
from raykiln.api.verbs import verb
from raykiln.api.world import box_to_model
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
    box = box_to_model(settings.box, model.scene_info.placement)
    settings = dataclasses.replace(settings, box=box)
    return save(out, bake_model(model, settings), started)
