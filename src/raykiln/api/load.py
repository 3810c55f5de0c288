"""Opening what was trained or baked."""

import dataclasses
import os
from pathlib import Path

from raykiln.api.verbs import verb
from raykiln.api.world import in_model_space, in_world
from raykiln.data.read import read_scene
from raykiln.data.scene import Scene
from raykiln.errors import RaykilnError
from raykiln.protocols import LoadedModel, Renderer, SceneInfo, Volume
from raykiln.runs.folder import CHECKPOINT, RunFolder
from raykiln.runtime.devices import Compute, choose_compute
from raykiln.settings.compute import ComputeSettings
from raykiln.settings.data import DataSettings
from raykiln.splats.formats import is_splat_file, read_splats
from raykiln.splats.renderer import SplatRenderer
from raykiln.training.saved import SavedRun
from raykiln.volume.field import Field


@verb()
def load(
    path: str | Path, *, device: str = "auto", backend: str = "auto", field: Field | None = None
) -> LoadedModel:
    """Open a run folder, an octree or a splat file. A run of your own field needs `field`."""
    return in_world(_open(Path(path), choose_compute(device, backend), field))


def load_model(
    source: str | Path | Renderer,
    *,
    device: str = "auto",
    backend: str = "auto",
    field: Field | None = None,
) -> Renderer:
    """The model at a path, or behind what `load` gave, in its own space and not the world's."""
    if not isinstance(source, str | os.PathLike):
        return in_model_space(source)
    return _open(Path(source), choose_compute(device, backend), field)


def _open(path: Path, compute: Compute, field: Field | None) -> LoadedModel:
    if path.suffix.lower() == ".npz" and not path.is_dir():
        from raykiln.octree.renderer import open_octree

        return open_octree(path, compute)
    if is_splat_file(path):
        return SplatRenderer(read_splats(path), compute)
    if path.is_file() and path.name == CHECKPOINT:
        path = path.parent
    model = SavedRun.read(RunFolder(path)).load(compute, field)
    if field is not None:
        field.eval()
    return model


def open_run(run: str | Path | Renderer, settings: ComputeSettings) -> Volume:
    """For work that needs the density at points of model space."""
    model = run
    if not isinstance(run, str | Path) or Path(run).is_dir() or Path(run).suffix.lower() != ".npz":
        model = load_model(run, device=settings.device, backend=settings.backend)
    if not isinstance(model, Volume):
        name = run if isinstance(run, str | Path) else "this model"
        raise RaykilnError(
            f"This needs a run of a radiance field, not an octree or splats: {name} has no density "
            "to read at each point. Give the folder of a run such as `--model ngp` makes."
        )
    return model


def scene_of(
    scene_info: SceneInfo, data: str | Path | None, downscale: float | None = None
) -> Scene:
    """The data set at `data`, or else where the model was trained, read as it was then.

    It comes in the same space as `scene_info`. `downscale` replaces the model's own.
    """
    if data is None:
        if scene_info.data is None:
            raise RaykilnError("This model does not say what it was trained on. Give --data.")
        if not Path(scene_info.data).exists():
            raise RaykilnError(f"The data set is no longer at {scene_info.data}. Give --data.")
        data = scene_info.data
    settings = DataSettings(**(scene_info.data_settings or {}))  # type: ignore[arg-type]
    if downscale:
        settings = dataclasses.replace(settings, downscale=downscale)
    return read_scene(Path(data), settings).placed(scene_info.placement)
