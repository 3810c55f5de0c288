"""One progress display, with the time left, for work that passes through several stages."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Self

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from raykiln.runtime.progress import LOG_LINE_SECONDS, bars_redirected, console, note

_TRUST = 0.3
"""A stage's own pace counts for as much as its forecast once it has done this fraction."""
_LEAST_LEFT = 0.1
"""Of a stage's forecast, while it runs on with no word of its progress."""


class Stages:
    """On a terminal it is a bar; in a log file, a line for each stage and every ten seconds.

    While it is open, every `Bar` shows as a few words beside it.
    """

    def __init__(self, forecast: Mapping[str, float]) -> None:
        """`forecast` names the stages, with the seconds that each is expected to take."""
        self.forecast = dict(forecast)
        """Of those that have not ended. It may be corrected at any time."""
        self._started = time.monotonic()
        self._exit = ExitStack()
        self._begin(next(iter(forecast)))

    def __enter__(self) -> Self:
        self._exit.enter_context(bars_redirected(self._show_inner_bar))
        if console.is_terminal:
            live = Live(
                console=console, transient=True, redirect_stdout=False, get_renderable=self._line
            )
            self._exit.enter_context(live)
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._begin(name)
        self._log()
        yield
        del self.forecast[name]

    def _begin(self, name: str) -> None:
        self._name = name
        self._detail = ""
        self._stage_started = time.monotonic()
        self._last_line = self._stage_started
        self._first_done: float | None = None
        self._done = 0.0
        self._is_timed = False

    def update(self, done: float, detail: str = "", *, is_timed: bool = False) -> None:
        """`done` runs from 0 to 1 over the stage. If it `is_timed`, the forecast is exact."""
        if self._first_done is None:
            self._first_done = done
        self._done = done
        self._detail = detail
        self._is_timed = is_timed
        self._log_sometimes()

    def seconds_left(self) -> float:
        forecast = dict(self.forecast)  # the display's thread must not see it change
        expected = forecast.pop(self._name, 0)
        elapsed = time.monotonic() - self._stage_started
        if self._first_done is None:
            own = max(expected - elapsed, _LEAST_LEFT * expected)
        elif self._is_timed:
            own = (1 - self._done) * expected
        else:
            pace = (elapsed + _TRUST * expected) / (self._done - self._first_done + _TRUST)
            own = (1 - self._done) * pace
        return own + sum(forecast.values())

    def _show_inner_bar(self, label: str, done: float) -> None:
        if label != self._name:
            is_part = not self._name.startswith(label)
            self._detail = f"{label.lower()}, {done:.0%}" if is_part else f"{done:.0%}"
            self._log_sometimes()

    def _words(self) -> str:
        minutes, seconds = divmod(round(self.seconds_left()), 60)
        detail = f" ({self._detail})" if self._detail else ""
        return f"{minutes}:{seconds:02} left  {self._name}{detail}"

    def _line(self) -> Table:
        elapsed = time.monotonic() - self._started
        line = Table.grid(padding=(0, 1))
        bar = ProgressBar(total=elapsed + self.seconds_left(), completed=elapsed, width=24)
        line.add_row(bar, Text(self._words(), no_wrap=True))
        return line

    def _log_sometimes(self) -> None:
        if time.monotonic() - self._last_line > LOG_LINE_SECONDS:
            self._log()

    def _log(self) -> None:
        self._last_line = time.monotonic()
        if not console.is_terminal:
            note(self._words())
