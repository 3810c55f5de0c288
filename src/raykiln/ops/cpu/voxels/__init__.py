"""A voxel grid on a CPU. Most of the time goes on fetching rows, so each pass asks ahead."""

# ruff: noqa: F401

from raykiln.ops.cpu.voxels.rays import differentiate, render
from raykiln.ops.cpu.voxels.update import descend, smooth
