"""The viewer for a run, during training or after it: this process renders the frames."""

import math
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from raykiln.protocols import Renderer
from raykiln.settings.view import ViewSettings
from raykiln.viewer.browser import announce
from raykiln.viewer.frame_queue import FrameQueue
from raykiln.viewer.server import serving
from raykiln.viewer.site import SCENE, Site, describe, page_files, scene_json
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
        self._frames.step = saved.step if saved else 0
        self._exit = ExitStack()
        self._model: Renderer | None = None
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
        self._status.record(progress)
        self._model = model
        self._frames.step = progress.step
        self._frames.serve_within_fraction(model)

    def serve(self, model: Renderer) -> None:
        """Show a model that is no longer training, at full speed, until Ctrl-C."""
        self._model = model
        with suppress(KeyboardInterrupt):
            self._frames.serve_until_closed(model)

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
        answer = {**self._status.to_json(), "id": self._id, "ending": self._is_ending}
        self._last_poll = polled
        return answer

    def _answer_frame(
        self, request: Any, is_wanted: Callable[[], bool]
    ) -> tuple[bytes, dict[str, str]]:
        frame = self._frames.ask(request, is_wanted)
        seconds = f"{frame.seconds:.6f}"
        return frame.png, {
            "Render-Seconds": seconds,
            "Step": str(frame.step),
            "Server-Id": self._id,
        }

    def _describe(self) -> dict[str, Any]:
        """Its "staging" is null until training has begun."""
        staging = scene_json(self._model.scene_info) if self._model else None
        return describe(self._run, staging=staging)
