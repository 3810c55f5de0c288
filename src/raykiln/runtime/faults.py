"""What a device's failures look like, and the ways round those that can be survived."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

from raykiln.errors import RaykilnError
from raykiln.runtime.progress import warn

T = TypeVar("T")

_DEVICE_ERRORS = ("CUDA error", "Triton Error", "CUBLAS_STATUS", "NCCL error")
_FEWEST_RAYS = 32


def shrinking(work: Callable[[int], T], rays: int, what: str) -> tuple[T, int]:
    """`work(rays)`, with the count halved for as long as memory runs out; and the count."""
    while True:
        try:
            return work(rays), rays
        except torch.OutOfMemoryError:
            if rays // 2 < _FEWEST_RAYS:
                raise
        # Out here the traceback is gone, and with it the tensors that it held.
        torch.cuda.empty_cache()
        rays //= 2
        warn(f"The device ran out of memory. Going on with {rays} rays in {what}.")


class Uploader:
    """Copies to a GPU through pinned memory, so that the host need not wait, while there is any."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._pinning = device, device.type == "cuda"

    def __call__(self, tensor: Tensor) -> Tensor:
        if self._pinning:
            try:
                tensor = tensor.pin_memory()
            except RuntimeError:
                self._pinning = False
                warn("Pinned memory ran out, as it may under WSL. Going on with ordinary memory.")
        return tensor.to(self._device, non_blocking=self._pinning)


def is_device_fault(error: RuntimeError) -> bool:
    named = any(sign in str(error) for sign in _DEVICE_ERRORS)
    return named or isinstance(error, torch.OutOfMemoryError)


@contextmanager
def device_faults_explained(advice: str) -> Iterator[None]:
    """Turn a failure of the device, after which it cannot be trusted, into one message."""
    try:
        yield
    except RuntimeError as error:
        if not is_device_fault(error):
            raise
        reason = str(error).partition("\n")[0].split(". ")[0]
        if isinstance(error, torch.OutOfMemoryError):
            cure = "Close other programs that use it, or give --device cpu."
        else:
            cure = "`raykiln doctor` checks it; --backend reference and --device cpu go round it."
        raise RaykilnError(f"The device failed: {reason}. {cure} {advice}") from error
