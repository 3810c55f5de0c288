"""CUDA graphs, which cost the host one call for a whole run of launches."""

from collections.abc import Callable, Hashable

import torch

from raykiln.ops.cuda.launch import INTERPRETED
from raykiln.runtime.preflight import cards_without_graphs

_REPEATS = 3
"""A capture costs several times the work itself, so the work must first show that it recurs."""


class Replayer:
    """Does some work as it comes, until it has been the same several times; then replays it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._key: Hashable = None
        self._repeats = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def run(self, work: Callable[[], None], key: Hashable) -> None:
        """`work` may only launch kernels, and `key` has every size and address that they take."""
        if key != self._key:
            self._key = key
            self._repeats = 0
            self._graph = None
        self._repeats += 1
        if self._repeats == _REPEATS and self._can_capture():
            self._graph = _capture(work, self._device)
        if self._graph is None:
            work()
        else:
            self._graph.replay()

    def _can_capture(self) -> bool:
        on_card = self._device.type == "cuda" and not INTERPRETED
        return on_card and self._device.index not in cards_without_graphs


def _capture(work: Callable[[], None], device: torch.device) -> torch.cuda.CUDAGraph:
    """`torch.cuda.graph` would also wait for the card, and empty the allocator's cache."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream(device)):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            work()
        finally:
            graph.capture_end()
    return graph
