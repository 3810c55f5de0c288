"""raykiln: photos in; a radiance field, an octree, a web page, a mesh or a video out.

The names exported here are the public API. Everything else is private.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

# OpenMP's default is to spin between calls, which takes cores from the kernels' own threads.
# It reads this once, when PyTorch loads.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

from raykiln.errors import RaykilnError

if TYPE_CHECKING:
    from raykiln.geometry.camera import Camera

__all__ = ["Camera", "RaykilnError"]

_HOMES = {
    "Camera": "geometry.camera",
    "Field": "models.field",
    "load": "api.load",
    "train": "api.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raykiln' has no attribute {name!r}")
    return getattr(importlib.import_module(f"raykiln.{_HOMES[name]}"), name)
