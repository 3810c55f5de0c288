"""Hands frame requests from the server's threads to the one thread that may use the model."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from raykiln.errors import RaykilnError
from raykiln.protocols import Picture, Renderer
from raykiln.viewer.frames import FrameRequest, encode_frame, render_frame

IDLE_FRACTION = 0.07
"""Of training's time, for a page that only keeps up with the model."""
MOVING_FRACTION = 0.5
"""While someone moves the camera, and until that picture is sharp."""
MAX_WAITING = 16

_LONGEST_ROUND = 2.0
_MOTION_GAP = 0.2
"""Seconds with no request, after which the page is taken to be still."""


class Age(NamedTuple):
    """How far a model has been trained. While it is being seeded, only the seconds count up."""

    step: int = 0
    seconds: float = 0.0


class Frame(NamedTuple):
    png: bytes
    seconds: float
    """That rendering took."""
    age: Age
    """Of the model that it shows."""


@dataclass(eq=False)
class _Job:
    request: FrameRequest
    is_wanted: Callable[[], bool]
    result: Future[tuple[Picture, float, Age]] = field(default_factory=Future)


class FrameQueue:
    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.age = Age()
        self._clock = clock
        self._jobs: list[_Job] = []
        self._changed = threading.Condition()
        self._closed = False
        self._is_warm = False
        self._last_return = -math.inf
        self._moving_due = -math.inf
        self._idle_due = -math.inf

    def __len__(self) -> int:
        return len(self._jobs)

    def ask(self, request: Any, is_wanted: Callable[[], bool]) -> Frame:
        """Waits until the model's thread has rendered the frame."""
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
            picture, seconds, age = job.result.result()
        except CancelledError:
            raise ConnectionAbortedError from None
        return Frame(encode_frame(picture, job.request), seconds, age)

    def serve_within_fraction(self, model: Renderer) -> None:
        """Render what is waiting, if training has had its part of the time since the last."""
        if self._jobs and (job := self._take(self._is_due)):
            trained = min(self._clock() - self._last_return, _LONGEST_ROUND)
            seconds = self._render(model, job)
            if not job.request.idle:
                allowance = trained / _training_owed(MOVING_FRACTION) - seconds
                seconds += self._follow_motion(model, allowance)
            # A frame is paid for at its own rate, but nobody who is waiting pays an idle one's.
            fraction = IDLE_FRACTION if job.request.idle else MOVING_FRACTION
            self._idle_due = self._clock() + seconds * _training_owed(fraction)
            self._moving_due = self._clock() + seconds * _training_owed(MOVING_FRACTION)
        self._last_return = self._clock()

    def serve_until_closed(self, model: Renderer) -> None:
        while not self._closed:
            self.serve_next(model, 0.5)  # not for ever, since Ctrl-C cannot end a wait on Windows

    def serve_next(self, model: Renderer, patience: float) -> bool:
        """Gives whether a frame was asked for within `patience` seconds."""
        self._wait(patience)
        if job := self._take(lambda _: True):
            self._render(model, job)
        return job is not None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            while self._jobs:
                self._jobs.pop().result.cancel()
            self._changed.notify_all()

    def _is_due(self, job: _Job) -> bool:
        return self._clock() >= (self._idle_due if job.request.idle else self._moving_due)

    def _follow_motion(self, model: Renderer, allowance: float) -> float:
        """Keep answering a moving page, which would else get one frame a round. Gives the time."""
        start = self._clock()
        while self._clock() - start < allowance:
            self._wait(_MOTION_GAP)
            if not (job := self._take(lambda job: not job.request.idle)):
                break
            self._render(model, job)
        return self._clock() - start

    def _wait(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed, seconds)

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

    def _render(self, model: Renderer, job: _Job) -> float:
        """Gives the seconds that it took."""
        seconds = 0.0
        try:
            if not self._is_warm:  # kernels compile at their first call, which is no frame's cost
                model.render(job.request.camera.resized(1, 1))
                self._is_warm = True
            start = self._clock()
            picture = render_frame(model, job.request)
            seconds = self._clock() - start
            job.result.set_result((picture, seconds, self.age))
        except Exception as error:  # a picture that fails must not end the training
            job.result.set_exception(RaykilnError(f"Rendering failed: {error}"))
        finally:
            job.result.cancel()  # has no effect unless Ctrl-C left it without a result
        return seconds


def _training_owed(fraction: float) -> float:
    """The seconds of training that are owed for one of rendering."""
    return 1 / fraction - 1
