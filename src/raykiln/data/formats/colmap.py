"""COLMAP data sets: a sparse model beside a folder of images."""

import re
from pathlib import Path

import numpy as np

from raykiln.data.formats import colmap_files
from raykiln.data.formats.colmap_files import ColmapCamera, ColmapImage, ColmapPoints
from raykiln.data.formats.finder import Finder, list_images
from raykiln.data.formats.listing import SUPPORTED_LENSES, Intrinsics, Listing, View
from raykiln.errors import RaykilnError
from raykiln.geometry.lenses import Lens
from raykiln.geometry.rigid import rigid_pose

_PLACES = (
    ("sparse",),
    ("colmap", "sparse"),
    (),
    ("colmap",),
    ("colmap_text",),  # instant-ngp's script
    ("colmap_sparse",),
    ("distorted", "sparse"),  # 3D Gaussian Splatting's script, before it undistorts
)
_MODEL_FOLDER = re.compile(r"\d+|sparse.*|colmap.*|text|txt|model")
_LENS_TERMS = ("k1", "k2", "k3", "k4", "p1", "p2", "d1", "d2", "d3")
_SUPPORTED_TERMS = {"f", "fx", "fy", "cx", "cy", *_LENS_TERMS}
_UNSUPPORTED = ("THIN_PRISM_FISHEYE", "RAD_TAN_THIN_PRISM_FISHEYE", "EUCM", "EQUIRECTANGULAR")
_ENOUGH_POINTS = 200
_SMALL_ERROR = 1.0
"""Pixels. A reprojection error counts as large when it is over this and over twice the median."""


def find_colmap(finder: Finder) -> Path | None:
    """The folder that holds the model, or numbered models."""
    places = [finder.entry(*parts) for parts in _PLACES]
    return next((place for place in places if place and _models(place, finder)), None)


def is_model_file(path: Path) -> bool:
    stems = "cameras", "images", "points3d"
    return path.stem.lower() in stems and path.suffix.lower() in (".bin", ".txt") and path.is_file()


def data_set_around(finder: Finder) -> Path | None:
    """The folder that holds the images, where the user named the model's own, such as sparse/0."""
    if finder.numbered_folders() or list_images(finder.root):
        return None
    folder = finder.root.absolute()
    for outer in folder.parents[:3]:
        if not _MODEL_FOLDER.fullmatch(folder.name.lower()):
            break
        if Finder(outer).numbered_folders():
            return outer
        folder = outer
    return None


def read_colmap(source: Path, finder: Finder) -> Listing:
    models = {
        model: colmap_files.read_images(_required(model, "images", finder))
        for model in _models(source, finder)
    }
    model = max(models, key=lambda folder: len(models[folder]))
    cameras_file = _required(model, "cameras", finder)
    images_file = _required(model, "images", finder)
    cameras = colmap_files.read_cameras(cameras_file)
    points, seen_by_image = _points(model, finder)
    views = []
    for image in sorted(models[model]):
        if image.camera not in cameras:
            raise RaykilnError(
                f"{images_file}: {image.name} uses camera {image.camera}, "
                f"which is not in {cameras_file.name}."
            )
        intrinsics = _intrinsics(cameras[image.camera], f"{cameras_file}, camera {image.camera}")
        pose = _world_from_camera(image, f"{images_file}, image {image.name}")
        files = finder.versions(f"images/{image.name}")
        seen = seen_by_image.get(image.id)
        views.append(View(image.name, pose, intrinsics, files, seen_points=seen))
    several = f"There are {len(models)} COLMAP models. The one with most images is used: {model}"
    return Listing(
        images_file,
        views,
        posed_as="stored",
        points=points,
        assumptions=(several,) if len(models) > 1 else (),
    )


def _models(place: Path, finder: Finder) -> list[Path]:
    """Numbered models and the folder's own; failing those, the models under any other names."""
    numbered = [path for path in finder.entries(place) if path.name.isdigit()]
    models = [folder for folder in (*numbered, place) if _file(folder, "cameras", finder)]
    if models or place == finder.root:
        return models
    return [folder for folder in finder.subfolders(place) if _file(folder, "cameras", finder)]


def _file(model: Path, name: str, finder: Finder) -> Path | None:
    return finder.child(model, f"{name}.bin") or finder.child(model, f"{name}.txt")


def _required(model: Path, name: str, finder: Finder) -> Path:
    if path := _file(model, name, finder):
        return path
    raise RaykilnError(f"{model} has no {name}.bin or {name}.txt.")


def _intrinsics(camera: ColmapCamera, source: str) -> Intrinsics:
    values = camera.parameters
    # With its own terms at zero, a model such as FOV is one of ours.
    if camera.model in _UNSUPPORTED or any(values[key] for key in values.keys() - _SUPPORTED_TERMS):
        raise RaykilnError(
            f"{source}: the {camera.model} lens is not supported. {SUPPORTED_LENSES} "
            "`colmap image_undistorter` converts the others."
        )
    terms = {term: values.get(term, 0.0) for term in _LENS_TERMS}
    lens = Lens(**terms, fisheye=camera.model.endswith("FISHEYE"))
    fx = values.get("fx", values.get("f"))
    fy = values.get("fy", values.get("f"))
    return Intrinsics(source, camera.size, fx, fy, values["cx"], values["cy"], lens=lens)


def _world_from_camera(image: ColmapImage, source: str) -> np.ndarray:
    quaternion, translation = np.split(np.array(image.camera_from_world), [4])
    with np.errstate(all="ignore"):  # rigid_pose names what is not finite
        w, x, y, z = quaternion / np.linalg.norm(quaternion)
        cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        rotation = np.eye(3) + 2 * cross @ (w * np.eye(3) + cross)
        return rigid_pose(np.column_stack([rotation.T, -rotation.T @ translation]), source)


def _points(model: Path, finder: Finder) -> tuple[np.ndarray | None, dict[int, np.ndarray]]:
    """The points' positions and, by image id, the indices of those that the image saw well."""
    path = _file(model, "points3D", finder)
    if path is None:
        return None, {}
    points = colmap_files.read_points(path)
    if not len(points.positions):  # as in a model that was written from known poses
        return None, {}
    kept = points.track_lengths > 2  # a false match between two images still makes a point
    if kept.sum() < _ENOUGH_POINTS:
        kept[:] = True
    return points.positions[kept], _seen_by_image(points, kept)


def _seen_by_image(points: ColmapPoints, kept: np.ndarray) -> dict[int, np.ndarray]:
    """The indices count only the `kept` points."""
    if not len(points.image_ids):
        return {}
    largest_error = np.fmax(_SMALL_ERROR, 2 * np.median(points.errors))
    sound = kept & (points.errors <= largest_error) & np.isfinite(points.positions).all(axis=1)
    image_ids = points.image_ids[np.repeat(sound, points.track_lengths)]
    kept_index = np.cumsum(kept, dtype=np.int32) - 1
    indices = np.repeat(kept_index[sound], points.track_lengths[sound])
    by_image = np.argsort(image_ids)
    ids, starts = np.unique(image_ids[by_image], return_index=True)
    groups = np.split(indices[by_image], starts[1:])
    return {int(image_id): np.unique(group) for image_id, group in zip(ids, groups, strict=False)}
