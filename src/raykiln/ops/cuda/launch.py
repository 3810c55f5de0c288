"""How kernels are launched. A function that the host launches has a name that ends in _kernel.

Triton compiles a kernel again when the divisibility of an integer or a pointer changes. So counts,
and tensors that may be slices, are listed in `do_not_specialize`, and never travel in tuples.
Loops with run-time bounds are `while` loops, which Triton 3.6's interpreter needs.
"""

from typing import Any

import torch
import triton
import triton.language as tl

INTERPRETED = bool(triton.knobs.runtime.interpret)


def block_size(on_card: int) -> int:
    """The interpreter's time goes by the number of programs, so it gets fewer and larger ones."""
    return 32 * on_card if INTERPRETED else on_card


def block_count(items: int, size: int) -> int:
    return -(-items // size)


def launch(
    kernel: Any, programs: int, warps: int = 4, registers: int | None = None, **arguments: Any
) -> None:
    """Run so many programs, on the device of the first argument, which must be a tensor.

    A limit on each thread's `registers` lets more programs share a multiprocessor.
    """
    if not programs:
        return
    try:
        with torch.cuda.device_of(next(iter(arguments.values()))):
            kernel[(programs,)](**arguments, num_warps=warps, maxnreg=registers)
    except triton.TritonError as error:
        # These are not RuntimeErrors, which is what `runtime.faults` explains to the user.
        name = kernel.fn.__name__.strip("_")
        raise RuntimeError(f"Triton Error in {name}: {type(error).__name__}") from error


@triton.jit
def own_items(BLOCK: tl.constexpr) -> tl.tensor:
    """The numbers of this program's items, in 64 bits, so that offsets made from them are too."""
    return tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def any_of(mask: tl.tensor) -> tl.tensor:
    return tl.max(mask.to(tl.int32), axis=0) > 0
