"""The splat ops in plain PyTorch."""

from raykiln.ops.reference.splat.projection import project
from raykiln.ops.reference.splat.raster import bin_splats, fit, rasterise
from raykiln.ops.reference.splat.update import update

__all__ = ["bin_splats", "fit", "project", "rasterise", "update"]
