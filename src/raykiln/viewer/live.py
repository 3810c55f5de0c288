"""The viewer for a run, during training or after it: this process renders the frames."""

import math
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Protocol, Self

from raykiln.protocols import SceneInfo
from raykiln.runs.folder import RunFolder
from raykiln.runs.metrics import read_metrics
from raykiln.settings.view import ViewSettings
from raykiln.viewer.browser import announce
from raykiln.viewer.frame_queue import FrameQueue
from raykiln.viewer.frames import Croppable
from raykiln.viewer.server import serving
from raykiln.viewer.site import SCENE, Site, describe, page_files

MAX_CAMERAS = 500
MAX_CURVE_POINTS = 200


class Progress(Protocol):
    @property
    def step(self) -> int: ...
    @property
    def seconds(self) -> float: ...
    @property
    def fraction(self) -> float: ...
    @property
    def psnr(self) -> float: ...


class LiveView:
    """Serves the page while the `with` block runs, and is a callback for the training loop.

    The model is used only inside `__call__` and `serve`, on the caller's thread.
    """

    url: str

    def __init__(self, run: Path, settings: ViewSettings | None = None) -> None:
        self._run = run
        self._settings = settings or ViewSettings()
        self._frames = FrameQueue()
        self._exit = ExitStack()
        self._scene_info: SceneInfo | None = None
        self._status: dict[str, Any] = {"training": True, "step": 0, "seconds": 0, "fraction": 0}
        self._curve: list[tuple[float, float]] = []

    def __enter__(self) -> Self:
        site: Site = {**page_files(), SCENE: self._scene, "status.json": self._status_and_curve}
        host, port = self._settings.host, self._settings.port
        self.url = self._exit.enter_context(serving(site, host, port, self._frames.ask))
        self._exit.callback(self._frames.close)
        announce(self.url, self._settings.browser)
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def __call__(self, model: Croppable, progress: Progress) -> None:
        self._meet(model)
        self._record(progress.step, progress.seconds, progress.psnr)
        self._status["fraction"] = progress.fraction
        self._frames.serve_within_share(model)

    def serve(self, model: Croppable) -> None:
        """Show a model that is no longer training, at full speed, until Ctrl-C."""
        self._meet(model)
        self._status["training"] = False
        with suppress(KeyboardInterrupt):
            self._frames.serve_until_closed(model)

    def _meet(self, model: Croppable) -> None:
        # Not before now: resuming first drops the rows whose steps will be taken again.
        if self._scene_info is None:
            for row in read_metrics(RunFolder(self._run).metrics):
                self._record(row["step"], row.get("seconds"), row.get("psnr"))
        self._scene_info = model.scene_info

    def _record(self, step: int, seconds: Any, psnr: Any) -> None:
        if _is_number(seconds):
            self._status.update(step=step, seconds=seconds)
            if _is_number(psnr):
                self._curve.append((round(seconds, 2), round(psnr, 2)))

    def _status_and_curve(self) -> dict[str, Any]:
        stride = len(self._curve) // MAX_CURVE_POINTS + 1
        return {**self._status, "curve": self._curve[:-1:stride] + self._curve[-1:]}

    def _scene(self) -> dict[str, Any]:
        """Its scene_info is null until training has begun."""
        if self._scene_info is None:
            return describe(self._run, staging=None)
        cameras = self._scene_info.cameras[:: len(self._scene_info.cameras) // MAX_CAMERAS + 1]
        scene_info = {
            "bounds": self._scene_info.bounds.to_json(),
            "up": self._scene_info.up,
            "cameras": [camera.to_json() for camera in cameras],
        }
        return describe(self._run, staging=scene_info)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
