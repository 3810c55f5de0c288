"""raykiln: photos in; splats, a radiance field, an octree, a web page, a mesh or a video out.

The names exported here are the public API. Everything else is private.
"""

import importlib
import os
from typing import Any

# OpenMP's default is to spin between calls, which takes cores from the kernels' own threads.
# It reads this once, when PyTorch loads.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

from raykiln.errors import RaykilnError as RaykilnError

# Imported on first use, since they bring PyTorch with them. Editors read __init__.pyi instead.
_VERBS = (
    "bake build compress demo doctor evaluate export fewshot_eval fewshot_predict fewshot_train "
    "gen_tasks inspect load mesh poses render train tune view"
)
_HOMES = {
    **{verb: f"api.{verb}" for verb in _VERBS.split()},
    "Camera": "geometry.camera",
    "Field": "volume.field",
}

__all__ = ["RaykilnError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raykiln' has no attribute {name!r}")
    return getattr(importlib.import_module(f"raykiln.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
