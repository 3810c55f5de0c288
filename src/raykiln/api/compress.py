"""Prune and quantise an octree."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.api.load import scene_of
from raykiln.api.octree_files import OctreeReport, open_tree, output_path
from raykiln.api.verbs import verb
from raykiln.data.scene import Scene
from raykiln.errors import RaykilnError
from raykiln.evaluation.protocol import score_views
from raykiln.octree.compress import compress_tree
from raykiln.octree.deflate import depth_first
from raykiln.octree.npz import write_beside
from raykiln.octree.renderer import OctreeRenderer
from raykiln.octree.sight import find_sight
from raykiln.octree.size_limit import compress_to_fit
from raykiln.protocols import WHITE, Renderer, SceneInfo
from raykiln.runs.files import write_bytes
from raykiln.runtime.devices import choose_compute
from raykiln.runtime.progress import note
from raykiln.settings.compress import DEFAULT_COARSENESS, CompressSettings
from raykiln.settings.values import parse_size

_SCORED_VIEWS = 8


@dataclass(frozen=True)
class CompressReport(OctreeReport):
    coarseness: float
    psnr: float | None
    """On a few validation views, or else training views. None with no data set at hand."""
    psnr_lost: float | None


@verb(CompressSettings)
def compress(
    tree: str | Path, out: str | Path, data: str | Path | None = None, **options: Any
) -> CompressReport:
    """Write the compressed .npz. `options` are the fields of CompressSettings."""
    settings = CompressSettings(**options)
    started = time.perf_counter()
    compute = choose_compute(settings.device, settings.backend)
    octree = depth_first(open_tree(tree))
    out = output_path(out)
    scene = _scene_at_hand(octree.scene_info, data)
    cameras = (
        [frame.camera for frame in scene.split("train")] if scene else octree.scene_info.cameras
    )
    renderer = OctreeRenderer(octree, compute)
    sight = find_sight(octree, renderer, cameras)
    if not sight.peaks.any():
        raise RaykilnError(f"No training view sees {tree}. Is the data set of that scene?")
    before = _score(renderer, scene) if scene else None
    del renderer
    if settings.max_size is None:
        small = compress_tree(octree, sight, settings.coarseness or DEFAULT_COARSENESS)
    else:
        small = compress_to_fit(octree, sight, parse_size(settings.max_size, "max_size"))
    write_bytes(out, small.file)
    write_beside(out, small.tree)
    after = _score(OctreeRenderer(small.tree, compute), scene) if scene else None
    return CompressReport(
        out=out,
        leaves=small.tree.leaf_count,
        bytes=len(small.file),
        seconds=time.perf_counter() - started,
        coarseness=small.coarseness,
        psnr=after,
        psnr_lost=None if before is None or after is None else before - after,
    )


def _scene_at_hand(scene_info: SceneInfo, data: str | Path | None) -> Scene | None:
    try:
        return scene_of(scene_info, data)
    except RaykilnError as error:
        if data is not None:
            raise
        note(f"The loss of quality will not be measured. {error}")
        return None


def _score(renderer: Renderer, scene: Scene) -> float:
    frames = scene.split("val") or scene.split("train") or list(scene.frames)
    frames = frames[:: -(-len(frames) // _SCORED_VIEWS)]
    return score_views(renderer, frames, background=scene.background or WHITE).psnr
