"""What the parent asks of the child, and how the child answers."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Job:
    images: str
    """The folder."""
    cameras: list[list[str]]
    """The images' names, grouped by the camera that took them."""
    masks: str
    """A folder that may hold NAME.png for the image NAME, black where features are not wanted."""
    model: str
    """The folder to write the COLMAP model to. It is not made if no model is found."""
    scratch: str
    """Keeps each finished stage, so that the same job goes on from there."""
    fisheye: bool
    thorough: bool
    threads: int

    @property
    def names(self) -> list[str]:
        """Sorted. A photo's place in this list is its number."""
        return sorted(name for group in self.cameras for name in group)


def report(stage: str, done: float) -> None:
    """Tell the parent. If it was killed, the broken pipe ends the child too."""
    print(json.dumps([stage, done]), flush=True)


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int, stage: str
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, in order. `runtime.threads` would bring PyTorch into the child."""
    pool = ThreadPoolExecutor(threads)
    try:
        for done, pair in enumerate(zip(items, pool.map(work, items), strict=True), 1):
            yield pair
            report(stage, done / len(items))
    finally:
        pool.shutdown(cancel_futures=True)
