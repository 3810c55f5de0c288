"""Fewer and smoother faces.

Smoothing is that of Taubin 1995, "A Signal Processing Approach to Fair Surface Design". The edge
collapses are those of Garland and Heckbert 1997, "Surface Simplification Using Quadric Error
Metrics", from the fast-simplification library.
"""

import numpy as np
from scipy.sparse import coo_array

from raykiln.errors import RaykilnError, import_extra
from raykiln.outputs.mesh.grid import compact
from raykiln.outputs.mesh.manifold import make_manifold

_SMOOTHING_PASSES = 8
_SHRINK = 0.5
_INFLATE = -0.53
"""Taubin's λ and μ. Together they remove ripples a few edges long, and keep the volume."""
_ATTEMPTS = 6


def smoothed(vertices: np.ndarray, faces: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """The vertices where `fixed` (V,) is true keep their height."""
    edges = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    links = coo_array((np.ones(faces.size, np.float32), edges), shape=(len(vertices),) * 2).tocsr()
    links = links + links.T
    totals = links.sum(1)[:, None]
    vertices = vertices.copy()
    for factor in (_SHRINK, _INFLATE) * _SMOOTHING_PASSES:
        moves = links @ vertices / totals - vertices
        moves[fixed, 2] = 0
        vertices += factor * moves
    return vertices


def simplified(
    vertices: np.ndarray, faces: np.ndarray, most_faces: int, voxel: float, closed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """At most `most_faces` faces. A closed mesh comes back a closed manifold."""
    library = import_extra("fast_simplification", "mesh")
    # The library's thresholds are lengths, and suit a mesh with edges about this long.
    unit = voxel * 100
    origin = vertices.mean(0)
    points = (vertices - origin) / unit
    target = most_faces
    for _ in range(_ATTEMPTS):
        if len(faces) > target:
            points, faces = compact(*library.simplify(points, faces, target_count=target))
        if closed:
            points, faces = make_manifold(points, faces)
        if 0 < len(faces) <= most_faces:
            return (points * unit + origin).astype(np.float32), faces.astype(np.int32)
        # Mending adds a few faces, so aim lower.
        target = max(target - 2 * (len(faces) - most_faces), target * 9 // 10)
    raise RaykilnError(
        f"This surface has too many pieces or holes to fit in --faces {most_faces}. "
        "Allow more faces, or lower --resolution."
    )
