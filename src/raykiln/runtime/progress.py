"""Notes, warnings and progress bars. All go to stderr, and all text is shown as it is."""

import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from types import TracebackType
from typing import Self, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

T = TypeVar("T")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
LOG_LINE_SECONDS = 10.0
_bar_listeners: list[Callable[[str, float], None]] = []


def note(message: str) -> None:
    console.print(message)


def warn(message: str) -> None:
    console.print(f"Warning: {message}", style="yellow")


@contextmanager
def bars_redirected(listener: Callable[[str, float], None]) -> Iterator[None]:
    """Bars that start meanwhile draw nothing, and give their label and fraction to `listener`."""
    _bar_listeners.append(listener)
    try:
        yield
    finally:
        _bar_listeners.remove(listener)


class Bar:
    """A progress bar on a terminal; in a log file, a line every ten seconds."""

    def __init__(self, label: str, done: float = 0.0) -> None:
        self._label = label
        self._start = self._last_line = time.monotonic()
        self._done_at_start = done
        self._listener = _bar_listeners[-1] if _bar_listeners else None
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not console.is_terminal or self._listener is not None,
        )
        self._task = self._progress.add_task(label, total=1.0, completed=0, status="")
        self._progress.update(self._task, completed=done)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def update(self, done: float, status: str = "") -> None:
        """`done` runs from 0 to 1."""
        if self._listener:
            self._listener(self._label, done)
            return
        self._progress.update(self._task, completed=done, status=status)
        now = time.monotonic()
        gained = done - self._done_at_start
        if not console.is_terminal and gained > 0 and now - self._last_line > LOG_LINE_SECONDS:
            self._last_line = now
            left = (now - self._start) * max(1 - done, 0) / gained
            note(f"{self._label}: {done:.0%}, {left:.0f} s left  {status}".rstrip())


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield the items under a progress bar. `total` is for those that have no length."""
    count = len(items) if isinstance(items, Sized) else total
    with Bar(label) as bar:
        for index, item in enumerate(items, 1):
            yield item
            bar.update(index / (count or index))
