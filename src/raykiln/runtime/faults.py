"""What a device's failures look like, and the ways round those that can be survived."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

from raykiln.errors import RaykilnError
from raykiln.runtime.progress import Bar, warn

T = TypeVar("T")

_DEVICE_ERRORS = ("CUDA error", "Triton Error", "CUBLAS_STATUS", "NCCL error")
_FEWEST = 32


def shrinking(work: Callable[[int], T], count: int, what: str) -> tuple[T, int]:
    """`work(count)`, with the count halved for as long as memory runs out; and the count."""
    while True:
        try:
            return work(count), count
        except torch.OutOfMemoryError:
            if count // 2 < _FEWEST:
                raise
        # Out here the traceback is gone, and with it the tensors that it held.
        torch.cuda.empty_cache()
        count //= 2
        warn(f"The device ran out of memory. Going on with {count} {what}.")


class Chunks:
    """Cuts jobs into chunks, which stay smaller once memory has run out."""

    def __init__(self, size: int, unit: str) -> None:
        self._size = size
        self._what = f"{unit} at a time"

    def map(self, work: Callable[[slice], T], count: int, bar: Bar | None = None) -> list[T]:
        """The results of consecutive slices. An empty job still has one."""
        results: list[T] = []
        done = 0

        def next_chunk(size: int) -> T:
            return work(slice(done, done + size))

        while done < count or not results:
            wanted = min(self._size, count - done)
            result, size = shrinking(next_chunk, wanted, self._what)
            if size < wanted:
                self._size = size
            results.append(result)
            done += size
            if bar:
                bar.update(done / max(count, 1))
        return results


class Uploader:
    """Copies to a GPU through pinned memory, so that the host need not wait, while there is any."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pinning = device.type == "cuda"

    def __call__(self, tensor: Tensor) -> Tensor:
        if self._pinning and tensor.is_cpu:
            try:
                tensor = tensor.pin_memory()
            except RuntimeError:
                self._pinning = False
                warn("Pinned memory ran out, as it may under WSL. Going on with ordinary memory.")
        return tensor.to(self._device, non_blocking=self._pinning)


def is_device_fault(error: RuntimeError) -> bool:
    named = any(sign in str(error) for sign in _DEVICE_ERRORS)
    return named or isinstance(error, torch.OutOfMemoryError)


def explain_fault(error: RuntimeError) -> str:
    reason = str(error).partition("\n")[0].split(". ")[0]
    if isinstance(error, torch.OutOfMemoryError):
        cure = "Close other programs that use it, or give --device cpu."
    else:
        cure = "`raykiln doctor` checks it; --backend reference and --device cpu go round it."
    return f"The device failed: {reason}. {cure}"


@contextmanager
def device_faults_explained(advice: str) -> Iterator[None]:
    """Turn a failure of the device, after which it cannot be trusted, into one message."""
    try:
        yield
    except RuntimeError as error:
        if not is_device_fault(error):
            raise
        raise RaykilnError(f"{explain_fault(error)} {advice}") from error
