"""How a file says that its tree is in NDC, of which svox's keys say nothing.

raykiln's trees have two keys for it. volrend looks for LLFF's poses in a side file, so we write
that too, and read it for other tools' trees.
"""

import io
from pathlib import Path

import numpy as np
import torch

from raykiln.data.formats.llff import read_llff_cameras
from raykiln.errors import RaykilnError
from raykiln.geometry import paths
from raykiln.geometry.bounds import Bounds, as_vector
from raykiln.geometry.camera import Camera
from raykiln.geometry.ndc import Ndc
from raykiln.geometry.placement import Placement
from raykiln.geometry.rigid import rigid_pose
from raykiln.octree.archive import Archive, side_file_of
from raykiln.octree.ndc_space import NEAR_SHARE, mean_ndc
from raykiln.protocols import SceneInfo
from raykiln.runs.files import write_bytes

_SUBJECT_END = 0.5
"""The z, at four times the near plane's depth, up to which a scene counts as the subject."""
_MOST_PIXELS = 2**20
"""LLFF gives its photos' full size, which is too large for a first picture or a video."""


def ndc_arrays(ndc: Ndc, placement: Placement) -> dict[str, np.ndarray]:
    pose = ndc.world_from_camera.copy()
    pose[:3, 3] = placement.to_world(ndc.position)
    frustum = ndc.width, ndc.height, ndc.focal, ndc.near * placement.unit
    return {"ndc_camera": pose, "ndc_frustum": np.array(frustum, np.float64)}


def in_model_space(ndc: Ndc, placement: Placement) -> Ndc:
    pose = ndc.world_from_camera.copy()
    pose[:3, 3] = placement.to_model(ndc.position)
    return Ndc(pose, ndc.width, ndc.height, ndc.focal, ndc.near / placement.unit)


def read_ndc(archive: Archive) -> tuple[Ndc, SceneInfo] | None:
    """In the world, with what it tells of the scene. None for a tree in world coordinates."""
    if "ndc_camera" in archive:
        matrix = archive.read_finite("ndc_camera", (4, 4), np.float64)
        frustum = archive.read_finite("ndc_frustum", (4,), np.float64)
        if not ((frustum > 1e-12) & (frustum < 1e12)).all():
            raise archive.fault("ndc_frustum", "must be from 1e-12 to 1e12")
        ndc = Ndc(rigid_pose(matrix, f"{archive.path}, `ndc_camera`"), *frustum.tolist())
        return ndc, _scene_of(ndc, [])
    if not archive.needs_side_file:
        return None
    ndc, cameras = read_llff_ndc(side_file_of(archive.path))
    return ndc, _scene_of(ndc, [paths.shrunk(camera, _MOST_PIXELS) for camera in cameras])


def read_llff_ndc(path: Path) -> tuple[Ndc, list[Camera]]:
    """The NDC that PlenOctrees gives the scene of a poses_bounds.npy, and the file's cameras."""
    cameras, nearest = read_llff_cameras(path)
    if not paths.faces_forward(cameras):
        raise RaykilnError(f"The cameras of {path} do not all face one way, so they have no NDC.")
    if not 0 < nearest < np.inf:
        raise RaykilnError(f"{path} gives no NDC, since its nearest depth is {nearest:g}.")
    return mean_ndc(cameras, nearest), cameras


def _scene_of(ndc: Ndc, cameras: list[Camera]) -> SceneInfo:
    sides = torch.tensor([-1, 1], dtype=torch.float64)
    corners, _ = ndc.to_world(torch.cartesian_prod(sides, sides, sides.clamp_max(_SUBJECT_END)))
    bounds = Bounds(as_vector(corners.amin(0)), as_vector(corners.amax(0)), unbounded=True)
    return SceneInfo(bounds, as_vector(ndc.axes[1]), tuple(cameras))


def write_side_file(tree: Path, ndc: Ndc, placement: Placement) -> None:
    """One row of LLFF's, from which `read_llff_ndc` gives this NDC again."""
    right, down, forward, _ = ndc.world_from_camera[:3].T
    lens = ndc.height, ndc.width, ndc.focal
    matrix = np.column_stack([down, right, -forward, placement.to_world(ndc.position), lens])
    nearest = ndc.near * placement.unit / NEAR_SHARE
    stream = io.BytesIO()
    np.save(stream, np.append(matrix, [nearest, nearest])[None])
    write_bytes(side_file_of(tree), stream.getvalue())
