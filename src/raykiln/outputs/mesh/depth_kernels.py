"""What many depth maps say of each point: the inner loops of meshing and of painting.

The maps lie end to end in `depths`: z-depth, infinite where the ray hit nothing, NaN where it is
not known. A view is a (3, 4) projection, and a row of `layout`: its first pixel, width, height.
"""

import math

import numpy as np

from raykiln.ops.cpu.jit import inline, kernel


@inline
def _project(projection: np.ndarray, point: np.ndarray) -> tuple[float, float, float]:
    """Pixel x and y, with centres at whole numbers, and z-depth."""
    x, y, z = point
    across = projection[0, 0] * x + projection[0, 1] * y + projection[0, 2] * z + projection[0, 3]
    down = projection[1, 0] * x + projection[1, 1] * y + projection[1, 2] * z + projection[1, 3]
    depth = projection[2, 0] * x + projection[2, 1] * y + projection[2, 2] * z + projection[2, 3]
    return across / depth - 0.5, down / depth - 0.5, depth


@inline
def _look_up(depths: np.ndarray, layout: np.ndarray, x: float, y: float, cliff: float) -> float:
    """Bilinear, but the nearest pixel across a step of more than `cliff`. NaN off the map."""
    first, width, height = layout
    if not (0 <= x < width - 1 and 0 <= y < height - 1):
        return math.nan
    right = x - int(x)
    below = y - int(y)
    at = first + int(y) * width + int(x)
    top_left, top_right = depths[at], depths[at + 1]
    bottom_left, bottom_right = depths[at + width], depths[at + width + 1]
    if not abs(top_left - bottom_right) + abs(top_right - bottom_left) < cliff:
        return depths[at + int(right + 0.5) + int(below + 0.5) * width]
    top = top_left + right * (top_right - top_left)
    bottom = bottom_left + right * (bottom_right - bottom_left)
    return top + below * (bottom - top)


@kernel
def measure_depth_under_surface(
    points: np.ndarray,
    projections: np.ndarray,
    layout: np.ndarray,
    depths: np.ndarray,
    floor: float,
    out: np.ndarray,
) -> None:
    """How far each point is behind the surface in the view that sees it best, down to `floor`."""
    best_view = 0
    for number in range(len(points)):
        least = math.inf
        start = best_view
        # The view that saw the last point most likely sees this one, and ends the search at once.
        for view in range(start, start + len(layout)):
            view = view - len(layout) if view >= len(layout) else view
            x, y, depth = _project(projections[view], points[number])
            behind = depth - _look_up(depths, layout[view], x, y, math.inf)
            if depth > 0 and behind < least:
                least = behind
                best_view = view
                if least <= floor:
                    break
        out[number] = max(least, floor) if least < math.inf else floor


@kernel
def add_votes(
    points: np.ndarray,
    projections: np.ndarray,
    layout: np.ndarray,
    depths: np.ndarray,
    truncation: float,
    totals: np.ndarray,
    weights: np.ndarray,
    hidden: np.ndarray,
) -> None:
    """Sum each view's truncated signed distance, and count the views in which a point is deeper."""
    for view in range(len(layout)):  # outermost, so that one patch of one map stays in cache
        for number in range(len(points)):
            x, y, depth = _project(projections[view], points[number])
            behind = (depth - _look_up(depths, layout[view], x, y, 2 * truncation)) / truncation
            if depth > 0 and behind >= 1:
                hidden[number] += 1
            elif depth > 0 and behind < 1:
                # Trust fades with depth under the surface, where a thin part may have ended.
                weight = min(2 - 2 * behind, 1.0)
                totals[number] += weight * max(behind, -1.0)
                weights[number] += weight


@inline
def _agreement(
    depths: np.ndarray,
    layout: np.ndarray,
    x: float,
    y: float,
    depth: float,
    tolerance: float,
    sinkage: float,
) -> float:
    """From 0 to 1: how well the four pixels round (x, y) all show a surface at `depth`."""
    first, width, height = layout
    if not (0 <= x < width - 1 and 0 <= y < height - 1):
        return 0.0
    at = first + int(y) * width + int(x)
    total = 0.0
    for pixel in (at, at + 1, at + width, at + width + 1):
        gap = max(depth - depths[pixel], depths[pixel] - depth - sinkage) / tolerance
        if gap < 2:
            total += min(2 - gap, 1.0)
    # One pixel that disagrees means an edge, where the photo may show something else.
    return (total / 4) ** 4


@kernel
def rank_views(
    points: np.ndarray,
    normals: np.ndarray,
    projections: np.ndarray,
    layout: np.ndarray,
    depths: np.ndarray,
    eyes: np.ndarray,
    focal_lengths: np.ndarray,
    tolerance: float,
    sinkage: float,
    best_views: np.ndarray,
    best_scores: np.ndarray,
) -> None:
    """Fill each point's rows (K,), which start as zeros, with the views that show it best."""
    last = best_scores.shape[1] - 1
    for view in range(len(layout)):
        eye_x, eye_y, eye_z = eyes[view]
        for number in range(len(points)):
            point = points[number]
            normal = normals[number]
            to_x, to_y, to_z = eye_x - point[0], eye_y - point[1], eye_z - point[2]
            facing = to_x * normal[0] + to_y * normal[1] + to_z * normal[2]
            if facing <= 0:
                continue
            square_distance = to_x * to_x + to_y * to_y + to_z * to_z
            cosine = facing / math.sqrt(square_distance)
            # The photo's pixels to a unit of the surface's area, with a bias against slant.
            score = cosine * cosine * focal_lengths[view] ** 2 / square_distance
            if score <= best_scores[number, last]:
                continue
            x, y, depth = _project(projections[view], point)
            if depth <= 0:
                continue
            slanted = tolerance / max(cosine, 0.5)
            score *= _agreement(depths, layout[view], x, y, depth, slanted, sinkage)
            if score <= best_scores[number, last]:
                continue
            place = last
            while place > 0 and best_scores[number, place - 1] < score:
                best_scores[number, place] = best_scores[number, place - 1]
                best_views[number, place] = best_views[number, place - 1]
                place -= 1
            best_scores[number, place] = score
            best_views[number, place] = view
