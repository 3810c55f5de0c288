"""The layout of IDR (Yariv et al. 2020) and NeuS: cameras_sphere.npz, image/ and mask/.

For image i, `world_mat_i` is the projection K [R | t] from the world, with OpenCV's axes, and
`scale_mat_i` maps the unit sphere to a sphere round the subject. The masks are silhouettes.
"""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from raykiln.data.formats.finder import Finder, list_images
from raykiln.data.formats.listing import Intrinsics, Listing, View
from raykiln.data.masks import without_masks
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.rigid import rigid_pose

_NAMES = ("cameras_sphere.npz", "cameras.npz")
_MEMBER = re.compile(r"(?:world|scale)_mat_\d{1,9}\.npy")
_MAX_MATRIX_BYTES = 4096
_MAX_SKEW = 0.02
"""Of the focal length. Cameras that were estimated from matches have a little."""


def find_idr(finder: Finder) -> Path | None:
    return next(filter(None, map(finder.entry, _NAMES)), None)


def read_idr(source: Path, finder: Finder) -> Listing:
    matrices = _read_matrices(source)
    numbers = sorted(int(key.rpartition("_")[2]) for key in matrices if key.startswith("world"))
    if not numbers:
        raise RaykilnError(f"{source} has no world_mat_0, so it does not hold IDR's cameras.")
    images = _paired(finder, ("image", "images"), numbers, source)
    masks = _paired(finder, ("mask", "masks"), numbers, source)
    views = []
    for number in numbers:
        key = f"world_mat_{number}"
        pose, intrinsics = _decompose(matrices[key], f"{source}, {key}")
        image = images.get(number)
        views.append(
            View(
                f"image/{image.name if image else f'{number:06}'}",
                pose,
                intrinsics,
                {1: image} if image else {},
                mask=masks.get(number),
                mask_is_alpha=number in masks,
            )
        )
    box = _box(matrices.get(f"scale_mat_{numbers[0]}"), unbounded=not masks)
    return Listing(source, views, posed_as="upright", box=box)


def _read_matrices(path: Path) -> dict[str, np.ndarray]:
    """Each is float64 (3, 4): a last row of 0 0 0 1 is dropped."""
    matrices = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if not _MEMBER.fullmatch(member.filename):
                    continue
                key = member.filename.removesuffix(".npy")
                if member.file_size > _MAX_MATRIX_BYTES:
                    raise RaykilnError(f"{path}: {key} must be a 3×4 or 4×4 matrix.")
                with archive.open(member) as file:
                    matrix = np.lib.format.read_array(file, allow_pickle=False).astype(np.float64)
                if matrix.shape not in ((3, 4), (4, 4)) or not np.isfinite(matrix).all():
                    raise RaykilnError(f"{path}: {key} must be a finite 3×4 or 4×4 matrix.")
                matrices[key] = matrix[:3]
    except OSError as error:
        raise RaykilnError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, TypeError, ValueError) as error:
        raise RaykilnError(f"{path} is cut short, or is not a NumPy archive of numbers.") from error
    return matrices


def _paired(
    finder: Finder, folder_names: tuple[str, ...], numbers: list[int], source: Path
) -> dict[int, Path]:
    """A folder's images by camera: in order of name, or by number if some are missing."""
    folder = next(filter(None, map(finder.entry, folder_names)), None)
    paths = without_masks(list_images(folder)) if folder else []
    if all(path.stem.isdecimal() for path in paths):
        paths.sort(key=lambda path: int(path.stem))
        by_number = {int(path.stem): path for path in paths}
        if len(paths) < len(numbers) and by_number.keys() <= set(numbers):
            return by_number
    if len(paths) != len(numbers):
        raise RaykilnError(
            f"{source} has {len(numbers)} cameras, but {folder} has {len(paths)} images. "
            "They are paired in order of name, so there must be one for each camera."
        )
    return dict(zip(numbers, paths, strict=True))


def _decompose(projection: np.ndarray, source: str) -> tuple[np.ndarray, Intrinsics]:
    from scipy.linalg import rq  # slow to import, and no other format needs it

    if np.linalg.matrix_rank(projection[:, :3]) < 3:
        raise RaykilnError(f"{source}: the matrix is singular, so it is not a camera's.")
    projection = projection * np.sign(np.linalg.det(projection[:, :3]))  # any multiple is the same
    calibration, rotation = rq(projection[:, :3])
    signs = np.sign(calibration.diagonal())
    calibration = calibration * signs / abs(calibration[2, 2])
    rotation = signs[:, None] * rotation
    position = -np.linalg.solve(projection[:, :3], projection[:, 3])
    (fx, skew, cx), (_, fy, cy), _ = calibration.tolist()
    if abs(skew) > _MAX_SKEW * fx:
        raise RaykilnError(f"{source}: the pixels are skewed, which is not supported.")
    pose = rigid_pose(np.column_stack([rotation.T, position]), source)
    # This layout puts the centres of pixels at whole numbers, and raykiln at halves.
    return pose, Intrinsics(source, None, fx, fy, cx + 0.5, cy + 0.5)


def _box(world_from_sphere: np.ndarray | None, unbounded: bool) -> Bounds | None:
    if world_from_sphere is None:
        return None
    radii = np.linalg.norm(world_from_sphere[:, :3], axis=1)
    return Bounds.around(world_from_sphere[:, 3], radii, unbounded) if radii.all() else None
