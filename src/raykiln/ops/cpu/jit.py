"""How kernels are compiled and cached.

Kernels allocate nothing, so reference counting is off. They release the GIL, and
`runtime.threads` spreads them over the cores. NUMBA_BOUNDSCHECK=1 checks every access.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import event
from torch import Tensor

from raykiln.ops.cpu.kernel_cache import cache_for
from raykiln.runtime.progress import note

CHECKED = bool(numba.config.BOUNDSCHECK)

# No "nnan" or "ninf": the comparisons that keep NaN from becoming an index must survive.
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
}


class _CompileNotice(event.Listener):
    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("raykiln"):
            self.said = True
            note("Compiling the CPU kernels for this machine. Later runs will reuse them.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point: called from Python, and cached on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = cache_for(function)  # what `cache=True` does, with our cache
    return dispatcher


def routine(function: Callable[..., Any]) -> Any:
    """A part of a kernel that does enough work to be worth a call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A part of an inner loop."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def array(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory, for a kernel."""
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()
