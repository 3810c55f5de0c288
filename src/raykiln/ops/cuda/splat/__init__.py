"""The splat ops as Triton kernels."""

from raykiln.ops.cuda.splat.binning import bin_splats
from raykiln.ops.cuda.splat.fit import fit
from raykiln.ops.cuda.splat.projection import project
from raykiln.ops.cuda.splat.rasterise import rasterise
from raykiln.ops.cuda.splat.update import update

__all__ = ["bin_splats", "fit", "project", "rasterise", "update"]
