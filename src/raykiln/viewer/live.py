"""The viewer for a run, during training or after it: this process renders the frames."""

import math
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from raykiln.protocols import Renderer, SceneInfo
from raykiln.settings.view import ViewSettings
from raykiln.viewer.browser import announce
from raykiln.viewer.frame_queue import Age, FrameQueue
from raykiln.viewer.server import serving
from raykiln.viewer.site import SCENE, Site, describe, page_files, path_for_commands, scene_json
from raykiln.viewer.status import Progress, RunStatus, saved_status

_POLL_GAP_SECONDS = 2.5
"""A page that is open asks for the status more often than this."""
_QUIET_SECONDS = 0.7
_LONGEST_FAREWELL_SECONDS = 8.0


class LiveView:
    """Serves the page while the `with` block runs, and is a callback for the training loop.

    The model is used only on the caller's thread.
    """

    url: str

    def __init__(
        self, run: Path, settings: ViewSettings | None = None, saved: Progress | None = None
    ) -> None:
        """`saved` is the progress of a run that is only shown, and not trained."""
        self._run = run
        self._settings = settings or ViewSettings()
        self._frames = FrameQueue()
        self._frames.age = Age(saved.step, saved.seconds) if saved else Age()
        self._exit = ExitStack()
        self._model: Renderer | None = None
        self._scene_info: SceneInfo | None = None
        self._staging_version = 0
        self._status = saved_status(run, saved) if saved else RunStatus(run)
        self._id = uuid.uuid4().hex  # by which a page knows when another run has taken the port
        self._is_ending = False
        self._last_poll = -math.inf

    def __enter__(self) -> Self:
        site: Site = {**page_files(), SCENE: self._describe, "status.json": self._answer_poll}
        server = serving(site, self._settings.host, self._settings.port, self._answer_frame)
        self.url = self._exit.enter_context(server)
        self._exit.callback(self._frames.close)
        announce(self.url, self._settings.browser)
        return self

    def __exit__(self, *_: object) -> None:
        with self._exit, suppress(KeyboardInterrupt):
            if self._status.is_training:
                self._say_farewell()

    def __call__(self, model: Renderer, progress: Progress) -> None:
        self._meet(model, model.scene_info)
        self._status.record(progress)
        self._frames.age = Age(progress.step, progress.seconds)
        self._frames.serve_within_fraction(model)

    def serve(self, model: Renderer, scene_info: SceneInfo | None = None) -> None:
        """Show a model that is no longer training, at full speed, until Ctrl-C."""
        self._meet(model, scene_info or model.scene_info)
        with suppress(KeyboardInterrupt):
            self._frames.serve_until_closed(model)

    def _meet(self, model: Renderer, scene_info: SceneInfo) -> None:
        """Seeding may find the subject or change the box, and the page then asks for them again."""
        known = self._scene_info
        self._model = model
        self._scene_info = scene_info
        if known and (known.subject != scene_info.subject or known.bounds != scene_info.bounds):
            self._staging_version += 1

    def _say_farewell(self) -> None:
        """Stay until an open page knows how training ended, and has the finished picture."""
        self._is_ending = True
        self._status.is_training = False
        ended = time.monotonic()
        while self._last_poll < ended and time.monotonic() < self._last_poll + _POLL_GAP_SECONDS:
            time.sleep(0.05)
        if self._last_poll >= ended and self._model and self._status.state == "finished":
            while time.monotonic() < ended + _LONGEST_FAREWELL_SECONDS:
                if not self._frames.serve_next(self._model, _QUIET_SECONDS):
                    break

    def _answer_poll(self) -> dict[str, Any]:
        polled = time.monotonic()
        answer = {
            **self._status.to_json(),
            "id": self._id,
            "staging_version": self._staging_version,
            "ending": self._is_ending,
        }
        self._last_poll = polled
        return answer

    def _answer_frame(
        self, request: Any, is_wanted: Callable[[], bool]
    ) -> tuple[bytes, dict[str, str]]:
        frame = self._frames.ask(request, is_wanted)
        return frame.png, {
            "Render-Seconds": f"{frame.seconds:.6f}",
            "Step": str(frame.age.step),
            "Train-Seconds": str(frame.age.seconds),
            "Server-Id": self._id,
        }

    def _describe(self) -> dict[str, Any]:
        """Its "staging" is null until training has begun."""
        staging = scene_json(self._scene_info) if self._scene_info else None
        return describe(self._run, path=path_for_commands(self._run), staging=staging)
