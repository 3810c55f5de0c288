"""What many depth maps say of each point: the inner loops of both meshing methods.

The maps lie end to end in `depths`: z-depth, infinite where the ray hit nothing, NaN where it is
not known. A view is a (3, 4) projection, and a row of `layout`: its first pixel, width, height.
"""

import math

import numpy as np

from raykiln.ops.cpu.jit import inline, kernel


@inline
def _project(projection: np.ndarray, point: np.ndarray) -> tuple[float, float, float]:
    """Pixel x and y, with centres at whole numbers, and z-depth."""
    x, y, z = point[0], point[1], point[2]
    across = projection[0, 0] * x + projection[0, 1] * y + projection[0, 2] * z + projection[0, 3]
    down = projection[1, 0] * x + projection[1, 1] * y + projection[1, 2] * z + projection[1, 3]
    depth = projection[2, 0] * x + projection[2, 1] * y + projection[2, 2] * z + projection[2, 3]
    return across / depth - 0.5, down / depth - 0.5, depth


@inline
def _look_up(depths: np.ndarray, layout: np.ndarray, x: float, y: float, cliff: float) -> float:
    """Bilinear, but the nearest pixel across a step of more than `cliff`. NaN off the map."""
    first, width, height = layout[0], layout[1], layout[2]
    if not (0 <= x < width - 1 and 0 <= y < height - 1):
        return math.nan
    column, row = int(x), int(y)
    right, below, at = x - column, y - row, first + row * width + column
    a, b, c, d = depths[at], depths[at + 1], depths[at + width], depths[at + width + 1]
    if not abs(a - d) + abs(b - c) < cliff:
        return depths[at + int(right + 0.5) + int(below + 0.5) * width]
    top, bottom = a + right * (b - a), c + right * (d - c)
    return top + below * (bottom - top)


@kernel
def measure_burial(
    points: np.ndarray,
    projections: np.ndarray,
    layout: np.ndarray,
    depths: np.ndarray,
    floor: float,
    burial: np.ndarray,
) -> None:
    """How far each point is behind the surface in the view that sees it best, down to `floor`."""
    best_view = 0
    for number in range(len(points)):
        least, start = math.inf, best_view
        # The view that saw the last point most likely sees this one, and ends the search at once.
        for view in range(start, start + len(layout)):
            view = view - len(layout) if view >= len(layout) else view
            x, y, depth = _project(projections[view], points[number])
            behind = depth - _look_up(depths, layout[view], x, y, math.inf)
            if depth > 0 and behind < least:
                least, best_view = behind, view
                if least <= floor:
                    break
        burial[number] = max(least, floor) if least < math.inf else floor


@kernel
def add_votes(
    points: np.ndarray,
    projections: np.ndarray,
    layout: np.ndarray,
    depths: np.ndarray,
    reach: float,
    totals: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Sum each view's signed distance to the surface, in units of `reach` and cut off there."""
    for view in range(len(layout)):  # outermost, so that one patch of one map stays in cache
        for number in range(len(points)):
            x, y, depth = _project(projections[view], points[number])
            behind = (depth - _look_up(depths, layout[view], x, y, 2 * reach)) / reach
            if depth > 0 and behind < 1:
                # Trust fades with depth under the surface, where a thin part may have ended.
                weight = min(2 - 2 * behind, 1.0)
                totals[number] += weight * max(behind, -1.0)
                weights[number] += weight
