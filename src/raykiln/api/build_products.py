"""The files that `build` makes of a finished run."""

import functools
import importlib.util
from collections.abc import Callable
from pathlib import Path

from raykiln.api.export import export
from raykiln.api.render import render
from raykiln.api.render_paths import suited_path
from raykiln.geometry import paths
from raykiln.runs.files import read_json, write_json
from raykiln.runs.folder import RunFolder
from raykiln.runtime.progress import warn
from raykiln.runtime.stages import Stages
from raykiln.settings.build import QUALITIES, BuildSettings
from raykiln.settings.compute import ComputeSettings
from raykiln.settings.values import values_of
from raykiln.splats.renderer import SplatRenderer

FORMAT_VERSION = 1
PAGE = "Writing the page"
SPLATS = "Writing the splat file"
VIDEO = "Rendering the video"
MESH = "Making the mesh"


class Products:
    """Each is made unless an earlier build left it, of the same model and with the same options."""

    def __init__(
        self,
        model: SplatRenderer,
        run: RunFolder,
        stem: Path,
        settings: BuildSettings,
        stages: Stages,
    ) -> None:
        """`model` has been cleaned of floaters. `stem` is the files' path, less a suffix."""
        self._model = model
        self._run = run
        self._stem = stem
        self._settings = settings
        self._quality = QUALITIES[settings.quality]
        self._stages = stages
        self._alone = settings.subject and model.scene_info.subject is not None
        if settings.subject and not self._alone:
            warn("These photos have no one subject, so --subject keeps the whole scene.")

    def page(self) -> Path:
        title = self._settings.title or self._stem.name
        size = self._quality.page_size

        make = functools.partial(self._export, title=title, max_size=size)
        return self._once(PAGE, ".html", make, title)

    def splats(self) -> Path:
        return self._once(SPLATS, ".ply", self._export)

    def _export(self, path: Path, **options: str) -> None:
        export(self._model, path, subject=self._alone, keep_floaters=True, **options)

    def video(self) -> Path | None:
        if not importlib.util.find_spec("av"):
            warn('There is no video without av. In the raykiln folder, run: pip install ".[video]"')
            return None
        scene_info = self._model.scene_info
        like = paths.shrunk(paths.typical(scene_info.cameras), self._quality.video_pixels)
        size = max(like.width & -2, 2), max(like.height & -2, 2)
        frames = self._quality.video_frames * (2 if suited_path(scene_info) == "tour" else 1)

        def make(path: Path) -> None:
            render(self._model, path, subject=self._alone, size=size, frames=frames)

        return self._once(VIDEO, ".mp4", make)

    def mesh(self) -> Path:
        from raykiln.api.mesh import finished_mesh

        compute = ComputeSettings(**values_of(self._settings, ComputeSettings))

        def make(path: Path) -> None:
            finished_mesh(self._model, path, quality=self._settings.quality, compute=compute)

        return self._once(MESH, ".glb", make)

    def _once(
        self, stage: str, suffix: str, make: Callable[[Path], object], title: str = ""
    ) -> Path:
        path = self._stem.with_name(self._stem.name + suffix)
        file = self._run.path / "products.json"
        made = read_json(file) if file.exists() else {"format_version": FORMAT_VERSION}

        def facts() -> list[object]:
            times = [source.stat().st_mtime_ns for source in (self._run.checkpoint, path)]
            return [*times, self._alone, title]

        with self._stages.stage(stage):
            if not (path.exists() and made.get(suffix) == facts()):
                make(path)
                write_json(file, {**made, suffix: facts()}, own=True)
        return path
