"""A picture of splats, with the depth at which each pixel becomes half opaque."""

import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops import splat_records as at
from raykiln.ops.cuda.launch import any_of, launch
from raykiln.ops.cuda.splat import blend
from raykiln.ops.cuda.splat.binning import complete
from raykiln.ops.cuda.splat.blend import (
    CENTRE_X,
    CENTRE_Y,
    Pixels,
    add_colour,
    blend_chunk,
    own_pixels,
    read_ahead,
    start_reading,
)
from raykiln.ops.cuda.splat.pairs import own_pairs
from raykiln.ops.cuda.splat.rows import WIDTH
from raykiln.ops.cuda.vectors import load_vector
from raykiln.ops.splat_records import Bins, Projected, View, Workspace

_DEPTH = tl.constexpr(at.DEPTH)


@triton.jit
def _depth_of(
    footprints: tl.tensor, splat: tl.tensor, pixels: Pixels, mask: tl.tensor
) -> tl.tensor:
    """At each pixel, that of its own splat."""
    row = footprints + splat.to(tl.int64) * WIDTH
    at_centre, by_x, by_y = load_vector(row + _DEPTH, mask)
    dx = pixels.x - tl.load(row + CENTRE_X, mask, other=0.0)
    dy = pixels.y - tl.load(row + CENTRE_Y, mask, other=0.0)
    return at_centre + by_x * dx + by_y * dy


@triton.jit(do_not_specialize=["capacity", "width", "height"])
def _rasterise_kernel(
    footprints: tl.tensor,
    starts: tl.tensor,
    splats: tl.tensor,
    capacity: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    stop: tl.tensor,
    picture: tl.tensor,
    SIDE: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    pixels = own_pixels(width, height, SIDE)
    first, end, _ = own_pairs(starts, capacity)
    transmittance = pixels.inside.to(tl.float32)
    opacity = tl.full(transmittance.shape, 0.0, tl.float32)
    colour = opacity, opacity, opacity
    surface_pair = tl.full(transmittance.shape, -1, tl.int32)
    upcoming, following = start_reading(footprints, splats, first, end, CHUNK)
    while (first < end) & any_of(transmittance > stop):
        chunk = upcoming
        upcoming, following = read_ahead(footprints, splats, following, first, end)
        blended = blend_chunk(chunk, pixels, transmittance, stop)
        colour = add_colour(colour, chunk, blended.weight)
        opacity += tl.sum(blended.weight, axis=0)
        in_front = (blended.weight > 0) & (blended.transmittance + blended.weight > 0.5)
        pair = first + tl.arange(0, CHUNK)[:, None]
        surface_pair = tl.maximum(surface_pair, tl.max(tl.where(in_front, pair, -1), axis=0))
        transmittance = tl.min(blended.transmittance, axis=0)
        first += CHUNK

    surface = tl.load(splats + surface_pair, surface_pair >= 0, other=0)
    planes = colour + (opacity, _depth_of(footprints, surface, pixels, surface_pair >= 0))
    for plane in tl.static_range(5):
        tl.store(picture + pixels.number * 5 + plane, planes[plane], pixels.inside)


def rasterise(
    projected: Projected, bins: Bins, view: View, stop: float, space: Workspace
) -> Tensor:
    bins = complete(bins, projected, view, space)
    picture = projected.footprints.new_empty(view.height, view.width, 5)
    launch(
        _rasterise_kernel,
        len(bins.starts) - 1,
        warps=blend.WARPS,
        footprints=projected.footprints,
        starts=bins.starts,
        splats=bins.splats,
        capacity=len(bins.splats),
        width=view.width,
        height=view.height,
        stop=float(stop),
        picture=picture,
        SIDE=bins.tile_side,
        CHUNK=blend.CHUNK,
    )
    return picture
