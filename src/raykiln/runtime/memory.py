"""Memory for arrays that are read at random."""

import math

import numpy as np
import torch
from torch import Tensor

from raykiln.runtime.devices import is_gpu

_CACHE_LINE = 64


def table_zeros(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """float32 zeros. On a CPU they come from NumPy, which asks Linux for huge pages."""
    if is_gpu(device):
        return torch.zeros(shape, device=device)
    size = 4 * math.prod(shape)
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return torch.from_numpy(raw[start : start + size].view(np.float32)).view(shape).zero_()
