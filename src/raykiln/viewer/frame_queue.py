"""Hands frame requests from the server's threads to the one thread that may use the model."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from typing import Any

from raykiln.errors import RaykilnError
from raykiln.models.renderer import Picture
from raykiln.viewer.frames import Croppable, FrameRequest, encode_frame, render_frame

IDLE_SHARE = 0.07
"""Of training's time, for a page that only keeps up with the model."""
MOVING_SHARE = 0.5
"""While someone moves the camera, and until that picture is sharp."""
MAX_WAITING = 16


@dataclass(eq=False)
class _Job:
    request: FrameRequest
    is_wanted: Callable[[], bool]
    result: Future[tuple[Picture, float]] = field(default_factory=Future)


class FrameQueue:
    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._jobs: list[_Job] = []
        self._changed = threading.Condition()
        self._closed = False
        self._last_end = self._last_seconds = 0.0

    def __len__(self) -> int:
        return len(self._jobs)

    def ask(self, request: Any, is_wanted: Callable[[], bool]) -> tuple[bytes, float]:
        """The server's FrameSource. Waits until the model's thread has rendered the frame."""
        job = _Job(FrameRequest.from_json(request), is_wanted)
        with self._changed:
            self._drop_unwanted()
            if self._closed:
                raise ConnectionAbortedError
            if len(self._jobs) >= MAX_WAITING:
                raise RaykilnError("Too many pages are waiting for frames. Close some.")
            self._jobs.append(job)
            self._changed.notify()
        try:
            picture, seconds = job.result.result()
        except CancelledError:
            raise ConnectionAbortedError from None
        return encode_frame(picture, job.request), seconds

    def serve_within_share(self, model: Croppable) -> None:
        """Render one frame, if one is waiting and training has had its share since the last."""
        if self._jobs and (job := self._take(self._is_due)):
            self._render(model, job)

    def serve_until_closed(self, model: Croppable) -> None:
        while not self._closed:
            if job := self._take(lambda _: True):
                self._render(model, job)
                continue
            with self._changed:  # with a timeout, since Ctrl-C cannot end a wait on Windows
                self._changed.wait_for(lambda: self._jobs or self._closed, timeout=0.5)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            while self._jobs:
                self._jobs.pop().result.cancel()
            self._changed.notify_all()

    def _is_due(self, job: _Job) -> bool:
        share = IDLE_SHARE if job.request.idle else MOVING_SHARE
        return self._clock() - self._last_end >= self._last_seconds * (1 / share - 1)

    def _drop_unwanted(self) -> None:
        for job in [job for job in self._jobs if not job.is_wanted()]:
            self._jobs.remove(job)
            job.result.cancel()

    def _take(self, is_due: Callable[[_Job], bool]) -> _Job | None:
        with self._changed:
            self._drop_unwanted()
            job = next(filter(is_due, self._jobs), None)
            if job:
                self._jobs.remove(job)
            return job

    def _render(self, model: Croppable, job: _Job) -> None:
        start = self._clock()
        try:
            job.result.set_result((render_frame(model, job.request), self._clock() - start))
        except Exception as error:  # a picture that fails must not end the training
            job.result.set_exception(RaykilnError(f"Rendering failed: {error}"))
        finally:
            job.result.cancel()  # has no effect unless Ctrl-C left it without a result
        self._last_end = self._clock()
        self._last_seconds = self._last_end - start
