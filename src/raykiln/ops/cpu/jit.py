"""How kernels are compiled and cached.

Kernels allocate nothing, so reference counting is off. They release the GIL, and
`runtime.threads` spreads them over the cores. NUMBA_BOUNDSCHECK=1 checks every access.
"""

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event
from torch import Tensor

from raykiln.runtime.cache import cache_folder
from raykiln.runtime.progress import note

CHECKED = bool(numba.config.BOUNDSCHECK)

_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from raykiln\.((?:ops|geometry)[\w.]*) import (\w+)?", re.MULTILINE)
# No "nnan" or "ninf": the comparisons that keep NaN from becoming an index must survive.
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
}


def _sources(path: Path, found: dict[Path, str]) -> dict[Path, str]:
    if path not in found and path.is_file():
        found[path] = path.read_text(encoding="utf-8")
        for module, name in _IMPORT.findall(found[path]):
            imported = _PACKAGE.joinpath(*module.split("."))
            for stem in (imported, imported / name):
                _sources(stem.with_suffix(".py"), found)
                _sources(stem / "__init__.py", found)
    return found


@functools.cache
def _cache_for(source: str) -> str:
    """Numba would not notice a change to a helper in another file, so the folder's name does."""
    text = "".join(_sources(Path(source), {}).values()) + str(CHECKED)
    return str(cache_folder("kernels") / hashlib.sha256(text.encode()).hexdigest()[:16])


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
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = _cache_for(function.__code__.co_filename)
    try:
        return numba.njit(nogil=True, cache=True, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = users_folder


def routine(function: Callable[..., Any]) -> Any:
    """A part of a kernel that does enough work to be worth a call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A part of an inner loop."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def array(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory, for a kernel."""
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()
