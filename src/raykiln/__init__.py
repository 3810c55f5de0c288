"""raykiln: photos in; a radiance field, an octree, a web page, a mesh or a video out.

The names exported here are the public API. Everything else is private.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

# OpenMP's default is to spin between calls, which takes cores from the kernels' own threads.
# It reads this once, when PyTorch loads.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

from raykiln.errors import RaykilnError as RaykilnError

if TYPE_CHECKING:
    from raykiln.api.bake import bake as bake
    from raykiln.api.build import build as build
    from raykiln.api.compress import compress as compress
    from raykiln.api.demo import demo as demo
    from raykiln.api.doctor import doctor as doctor
    from raykiln.api.evaluate import evaluate as evaluate
    from raykiln.api.export import export as export
    from raykiln.api.fewshot_eval import fewshot_eval as fewshot_eval
    from raykiln.api.fewshot_predict import fewshot_predict as fewshot_predict
    from raykiln.api.fewshot_train import fewshot_train as fewshot_train
    from raykiln.api.gen_tasks import gen_tasks as gen_tasks
    from raykiln.api.inspect import inspect as inspect
    from raykiln.api.load import load as load
    from raykiln.api.mesh import mesh as mesh
    from raykiln.api.poses import poses as poses
    from raykiln.api.render import render as render
    from raykiln.api.train import train as train
    from raykiln.api.tune import tune as tune
    from raykiln.api.view import view as view
    from raykiln.geometry.camera import Camera as Camera
    from raykiln.volume.field import Field as Field

# Imported on first use, since they bring PyTorch with them.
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
