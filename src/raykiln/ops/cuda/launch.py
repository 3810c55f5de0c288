"""How kernels are launched.

Triton compiles a kernel again when an integer's or a pointer's divisibility changes. So counts,
and tensors that may be slices, are listed in `do_not_specialize`, and never travel in tuples.
Loops with run-time bounds are `while` loops, which Triton 3.6's interpreter needs.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

INTERPRETED = bool(triton.knobs.runtime.interpret)


def tile(rows: int) -> int:
    """The interpreter's time goes by the number of programs, so it gets fewer and larger ones."""
    return 32 * rows if INTERPRETED else rows


def launch(
    kernel: Any, count: int, block: int, first: Tensor, *arguments: Any, warps: int = 4
) -> None:
    """Cover `count` items, on the device of `first`. The kernel's last argument is `block`."""
    if count:
        options = {"num_warps": warps, "enable_fp_fusion": True}
        with torch.cuda.device_of(first):
            kernel[(triton.cdiv(count, block),)](first, *arguments, block, **options)


@triton.jit
def own_items(BLOCK: tl.constexpr) -> tl.tensor:
    """The numbers of this program's items, in 64 bits, so that offsets made from them are too."""
    return tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def any_of(mask: tl.tensor) -> tl.tensor:
    return tl.max(mask.to(tl.int32), axis=0) > 0
