"""Running a kernel on every thread. Each takes its tasks from one counter until none is left."""

import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from raykiln.runtime.threads import run_parts, thread_count

T = TypeVar("T")

TASK = 2048
"""Splats for one ticket."""

_own = threading.local()


def on_all_threads(work: Callable[[np.ndarray], None], tasks: int) -> None:
    """`work(counter)` takes tickets from the counter."""
    counter = np.zeros(1, np.int64)
    run_parts(lambda _: work(counter), min(thread_count(), tasks))


def own_scratch(make: Callable[[int], T], size: int = 0) -> T:
    """This thread's result of `make`, which is called again when `size` has outgrown it."""
    kept = vars(_own).setdefault("kept", {})
    if make not in kept or kept[make][0] < size:
        kept[make] = 2 * size, make(2 * size)
    return kept[make][1]
