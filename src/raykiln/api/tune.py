"""Optimise an octree against the training views."""

import dataclasses
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.api.load import open_run, scene_of
from raykiln.api.octree_files import OctreeReport, open_tree, output_path, save
from raykiln.api.verbs import verb
from raykiln.errors import Interrupted, RaykilnError
from raykiln.octree.renderer import OctreeRenderer
from raykiln.octree.targets import BYTES_PER_TILE, TreeInScene, gather_targets
from raykiln.octree.tune import tune_tree
from raykiln.protocols import WHITE, Renderer
from raykiln.runtime.devices import choose_compute
from raykiln.runtime.progress import note, warn
from raykiln.runtime.signals import deferred_signals
from raykiln.settings.tune import TuneSettings
from raykiln.settings.values import parse_size

_VALIDATION_TILES = 16384
_VALIDATION_VIEWS = 16


@dataclass(frozen=True)
class TuneReport(OctreeReport):
    epochs: float
    gain: float
    """In dB, on the validation rays."""


@verb(TuneSettings)
def tune(
    tree: str | Path,
    out: str | Path,
    data: str | Path | None = None,
    run: str | Path | Renderer | None = None,
    **options: Any,
) -> TuneReport:
    """Write the best tree found. `data` is by default the data set that the tree came from.

    `run` gives what lies outside the tree's box. `options` are the fields of TuneSettings.
    """
    settings = TuneSettings(**options)
    started = time.perf_counter()
    compute = choose_compute(settings.device, settings.backend)
    octree = open_tree(tree)
    out = output_path(out)
    scene = scene_of(octree.scene_info, data)
    if not scene.split("train"):
        raise RaykilnError(f"{scene.root} has no training views.")
    if octree.ndc and run is not None:
        note("--run has no effect, since a tree in NDC holds the whole scene.")
    field = None if run is None or octree.ndc else open_run(run, settings)
    if scene.bounds.unbounded and field is None and not octree.ndc:
        warn(
            "The photos show things outside the tree's box, which tuning may paint into it. "
            "Give --run, with the run that the tree was baked from, to keep them out."
        )
    setting = TreeInScene(
        OctreeRenderer(octree, compute), octree.box, scene.background or WHITE, field
    )
    most_tiles = parse_size(settings.memory, "memory") // BYTES_PER_TILE
    training = gather_targets(
        setting, scene.split("train"), most_tiles, "Loading the training rays"
    )
    if not len(training):
        raise RaykilnError(f"No training view of {scene.root} sees {tree}. Is it of that scene?")
    validation = None
    if views := scene.split("val"):
        views = views[:: -(-len(views) // _VALIDATION_VIEWS)]
        validation = gather_targets(
            setting, views, _VALIDATION_TILES, "Loading the validation rays"
        )
    with deferred_signals() as stop:
        tuned = tune_tree(octree, setting.renderer, training, validation, settings.seconds, stop)
        del training, setting
        cameras = tuple(frame.camera for frame in scene.split("train"))
        scene_info = dataclasses.replace(octree.scene_info, cameras=cameras, data=scene.location)
        report = save(out, dataclasses.replace(tuned.tree, scene_info=scene_info), started)
    if stop.signal_number:
        raise Interrupted(f"Stopped early. The best tree so far is in {out}.", stop.signal_number)
    if not tuned.gain:
        note("Tuning did not improve on the tree, so its values were written unchanged.")
    return TuneReport(**vars(report), epochs=tuned.epochs, gain=tuned.gain)
