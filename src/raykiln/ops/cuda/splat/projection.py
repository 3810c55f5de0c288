"""Each splat's footprint, colour and box. The degree is a run-time number, so that a training
which raises it compiles nothing."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from raykiln.geometry.harmonics import term_count
from raykiln.ops import splat_records as at
from raykiln.ops.cuda.launch import block_count, block_size, launch, own_items
from raykiln.ops.cuda.splat.ellipse import (
    Ellipse,
    as_floats,
    component,
    in_camera,
    on_plane,
    on_screen,
)
from raykiln.ops.cuda.splat.rows import WIDTH, Splat, load_splat, view_basis
from raykiln.ops.cuda.vectors import along, dot, load_row, store_row, vector_at
from raykiln.ops.splat_records import Projected, View, Workspace

SPLATS = block_size(128)
"""For each program: one for each thread."""
_LEAST_ALPHA = tl.constexpr(at.LEAST_ALPHA)


@triton.jit
def _colour(
    splat: Splat, view: View, harmonics: tl.tensor, terms: tl.tensor, mask: tl.tensor
) -> tl.tuple:
    """`harmonics` are the splats' own addresses."""
    basis = view_basis(splat, view.position)
    colour = along((0.5, 0.5, 0.5), splat.base_colour, basis[0])
    # Four terms are three vector loads.
    for first in tl.static_range(1, 16, 4):
        values = load_row(harmonics + 3 * (first - 1), mask & (first < terms), 4)
        values += load_row(harmonics + 3 * first + 1, mask & (first + 1 < terms), 4)
        values += load_row(harmonics + 3 * first + 5, mask & (first + 2 < terms), 4)
        for term in tl.static_range(first, first + 4):
            factor = tl.where(term < terms, basis[term], 0.0)
            colour = along(colour, vector_at(values, 3 * (term - first)), factor)
    return tl.maximum(colour[0], 0.0), tl.maximum(colour[1], 0.0), tl.maximum(colour[2], 0.0)


@triton.jit
def _span(centre: tl.tensor, half: tl.tensor, size: tl.tensor) -> tl.tuple:
    """The first pixel and the end along one axis, and whether there are any. NaN has none."""
    first = tl.floor(centre - half + 0.5)
    end = tl.floor(centre + half + 0.5)
    any_pixels = (end > first) & (end > 0) & (first < size)
    return tl.maximum(first, 0.0), tl.minimum(end, size), any_pixels


@triton.jit
def _box(seen: Ellipse, opacity: tl.tensor, view: View) -> tl.tuple:
    """The tight bounds of Speedy-Splat (Hanson et al. 2025), and whether they hold a pixel."""
    reach_squared = 2 * tl.log(opacity / _LEAST_ALPHA)
    left, right, any_columns = _span(seen.centre[0], tl.sqrt(reach_squared * seen.xx), view.width)
    top, bottom, any_rows = _span(seen.centre[1], tl.sqrt(reach_squared * seen.yy), view.height)
    return (left, top, right, bottom), any_columns & any_rows & (seen.determinant < 3e38)


@triton.jit(do_not_specialize=["count", "harmonics_groups", "terms"])
def _project_kernel(
    rows: tl.tensor,
    count: tl.tensor,
    harmonics: tl.tensor,
    harmonics_groups: tl.tensor,
    terms: tl.tensor,
    view: View,
    out: Projected,
    SPLATS: tl.constexpr,
) -> None:
    number = own_items(SPLATS)
    real = number < count
    splat = load_splat(rows, number, real)
    placed = in_camera(splat, view)
    plane = on_plane(placed, view)
    seen = on_screen(plane, view)
    opacity = tl.sigmoid(splat.opacity_logit)
    if view.antialiased > 0:
        opacity *= tl.sqrt(seen.sharp_determinant / seen.determinant)
    box, visible = _box(seen, opacity, view)
    visible &= real & plane.in_front
    for side in tl.static_range(4):
        target = out.boxes + side * count.to(tl.int64) + number
        tl.store(target, tl.where(visible, box[side], 0.0).to(tl.int32), real)
    tl.store(out.distances + number, plane.w, real)

    colour = _colour(splat, view, harmonics + number * harmonics_groups * WIDTH, terms, visible)
    depth_with_x = dot(component(placed.axes, 2), seen.axes_x)
    depth_with_y = dot(component(placed.axes, 2), seen.axes_y)
    shape = tl.sqrt(seen.yy / seen.determinant), tl.rsqrt(seen.yy), seen.xy / seen.yy
    depth = (
        placed.mean[2],
        (seen.yy * depth_with_x - seen.xy * depth_with_y) / seen.determinant,
        (seen.xx * depth_with_y - seen.xy * depth_with_x) / seen.determinant,
    )
    footprint = seen.centre + shape + (opacity,) + colour + depth
    store_row(out.footprints + number * WIDTH, footprint, visible)


def project(
    rows: Tensor, harmonics: Tensor, degree: int, view: View, space: Workspace
) -> Projected:
    count = len(rows)
    projected = Projected(
        footprints=space.empty("footprints", count, at.WIDTH),
        boxes=space.empty("boxes", 4, count, dtype=torch.int32),
        distances=space.empty("distances", count),
    )
    launch(
        _project_kernel,
        block_count(count, SPLATS),
        rows=rows,
        count=count,
        harmonics=harmonics,
        harmonics_groups=harmonics.shape[1] // at.WIDTH,
        terms=term_count(degree),
        view=as_floats(view),
        out=projected,
        SPLATS=SPLATS,
    )
    return projected
