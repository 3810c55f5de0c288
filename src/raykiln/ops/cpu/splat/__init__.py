"""The splat ops on a CPU.

Projection and the update take 16 splats at a time, one in each lane. Rasterising takes one splat at
a time, with a block of 4×4 pixels in the lanes. Threads take work by ticket, and nothing is summed
across threads, so the results are the same bit for bit with any number of them.
`steps` runs the routines of these ops for a whole round of training, with no return to Python.
"""

from raykiln.ops.cpu.splat.binning import bin_splats
from raykiln.ops.cpu.splat.fit import fit
from raykiln.ops.cpu.splat.projection import project
from raykiln.ops.cpu.splat.rasterise import rasterise
from raykiln.ops.cpu.splat.update import update

__all__ = ["bin_splats", "fit", "project", "rasterise", "update"]
