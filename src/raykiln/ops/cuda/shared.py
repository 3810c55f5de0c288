"""Arithmetic that is written once, in `geometry`, for PyTorch and for both kinds of kernel."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import triton
import triton.language as tl

from raykiln.geometry import harmonics as _harmonics
from raykiln.geometry import lenses, quaternions
from raykiln.ops.cuda.launch import INTERPRETED


def _for_kernels(function: Callable) -> Any:
    """The same code, with globals that Triton accepts: its language, types and constants."""
    names = {
        name: tl.constexpr(value) if isinstance(value, float) and not INTERPRETED else value
        for name, value in function.__globals__.items()
    }
    names |= {"tl": tl, "Any": tl.tensor, "Tensor": tl.tensor}
    return triton.jit(FunctionType(function.__code__, names))


harmonics = _for_kernels(_harmonics.harmonics)
distort = _for_kernels(lenses.distort)
rotated_axes = _for_kernels(quaternions.rotated_axes)
turned = _for_kernels(quaternions.turned)
