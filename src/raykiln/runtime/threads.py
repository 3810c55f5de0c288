"""One pool of threads for all CPU work. Kernels and image decoders release the GIL."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import torch

T = TypeVar("T")


def thread_count() -> int:
    """PyTorch's count is the one count, so OMP_NUM_THREADS and affinity both apply."""
    return torch.get_num_threads()


def set_thread_count(count: int) -> None:
    torch.set_num_threads(count)


@functools.cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """Keyed by process, since a fork inherits the pool but not its threads."""
    return ThreadPoolExecutor(max_workers=4 * (os.cpu_count() or 1), thread_name_prefix="raykiln")


def run_parts(work: Callable[[int], T], parts: int) -> list[T]:
    """[work(0), ..., work(parts - 1)], each thread taking the next part when it is free."""
    results: dict[int, T] = {}
    remaining = iter(range(parts))

    def drain() -> None:
        try:
            for part in remaining:
                results[part] = work(part)
        finally:
            for _ in remaining:  # after a failure, leave the other threads nothing to start
                pass

    helpers = [_pool(os.getpid()).submit(drain) for _ in range(min(parts, thread_count()) - 1)]
    try:
        drain()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return [results[part] for part in range(parts)]


def run_beside(elsewhere: Callable[[], T], here: Callable[[], None]) -> T:
    """elsewhere(), on another thread if there is one, while this thread runs here()."""
    if thread_count() == 1:
        here()
        return elsewhere()
    other = _pool(os.getpid()).submit(elsewhere)
    try:
        here()
    finally:
        wait([other])
    return other.result()


def run_ranges(work: Callable[[int, int], T], count: int, chunk: int) -> list[T]:
    """work(start, stop) over [0, count) in pieces of `chunk`, in parallel."""
    return run_parts(
        lambda part: work(part * chunk, min(count, (part + 1) * chunk)), -(-count // chunk)
    )
