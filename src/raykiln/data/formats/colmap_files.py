"""The cameras, images and points of a COLMAP model, as text or binary. No pycolmap is needed."""

import mmap
import struct
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from raykiln.errors import RaykilnError
from raykiln.runs.files import read_text

MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 d1 d2 d3",
    "FOV": "fx fy cx cy omega",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 p1 p2 k3 k4 sx sy",
    "RAD_TAN_THIN_PRISM_FISHEYE": "fx fy cx cy k0 k1 k2 k3 k4 k5 p0 p1 s0 s1 s2 s3",
    "SIMPLE_DIVISION": "f cx cy division",
    "DIVISION": "fx fy cx cy division",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
    "EUCM": "fx fy cx cy alpha beta",
    "EQUIRECTANGULAR": "w h",
}
"""Each lens model's parameters, in the order of the models' numbers."""
_OBSERVATION_BYTES = 24
_POINT = np.dtype(
    [
        ("id", "<u8"),
        ("position", "<f8", 3),
        ("colour", "u1", 3),
        ("error", "<f8"),
        ("track_length", "<i8"),
    ]
)
_TRACK_ELEMENT = np.dtype([("image_id", "<u4"), ("keypoint", "<u4")])


class ColmapCamera(NamedTuple):
    model: str
    size: tuple[int, int]
    parameters: dict[str, float]


class ColmapImage(NamedTuple):
    name: str
    camera: int
    camera_from_world: Sequence[float]
    """A quaternion w, x, y, z, then a translation."""
    id: int


class ColmapPoints(NamedTuple):
    positions: np.ndarray
    """(N, 3)"""
    errors: np.ndarray
    """(N,): the mean reprojection error in pixels; -1 where it is unknown."""
    track_lengths: np.ndarray
    """(N,): how many images see each point."""
    image_ids: np.ndarray
    """The images of the first point's track, then those of the second, and so on."""


def read_cameras(path: Path) -> dict[int, ColmapCamera]:
    cameras = {}
    if _is_binary(path):
        with _binary(path) as file:
            for _ in range(file.count()):
                number, code, width, height = file.take("<iiQQ")
                if not 0 <= code < len(MODELS):
                    raise RaykilnError(f"{path}: lens model number {code} is not supported.")
                model = list(MODELS)[code]
                values = file.take(f"<{len(MODELS[model].split())}d")
                cameras[number] = _camera(model, width, height, values)
        return cameras
    for line_number, line in _lines(path):
        with _expecting("CAMERA_ID MODEL WIDTH HEIGHT and its parameters", path, line_number):
            number, model, width, height, *words = line.split()
            if model.upper() not in MODELS:
                raise RaykilnError(f"{path}, line {line_number}: the {model} lens is unknown.")
            size = round(float(width)), round(float(height))
            cameras[int(number)] = _camera(model.upper(), *size, [float(word) for word in words])
    return cameras


def read_images(path: Path) -> list[ColmapImage]:
    images = []
    if _is_binary(path):
        with _binary(path) as file:
            for _ in range(file.count()):
                image_id, *pose, camera = file.take("<I7di")
                images.append(ColmapImage(file.name(), camera, pose, image_id))
                file.skip(_OBSERVATION_BYTES * file.count())
        return images
    expect_observations = False
    for line_number, line in _lines(path):
        # An image's second line may be empty, and editors drop empty lines, so go by content.
        if expect_observations and _is_observations(line):
            expect_observations = False
            continue
        with _expecting("IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME", path, line_number):
            image_id, *words, camera, name = line.split(maxsplit=9)
            w, x, y, z, tx, ty, tz = map(float, words)
            images.append(ColmapImage(name, int(camera), (w, x, y, z, tx, ty, tz), int(image_id)))
        expect_observations = True
    return images


def read_points(path: Path) -> ColmapPoints:
    return _read_binary_points(path) if _is_binary(path) else _read_text_points(path)


def _read_binary_points(path: Path) -> ColmapPoints:
    """The loop only parts the points from their tracks. NumPy then decodes each at once."""
    records = bytearray()
    tracks = bytearray()
    with _binary(path) as file:
        for _ in range(file.count()):
            record = file.read(_POINT.itemsize)
            records += record
            track_length = int.from_bytes(record[-8:], "little")
            tracks += file.read(_TRACK_ELEMENT.itemsize * track_length)
    points = np.frombuffer(records, _POINT)
    image_ids = np.frombuffer(tracks, _TRACK_ELEMENT)["image_id"]
    return ColmapPoints(points["position"], points["error"], points["track_length"], image_ids)


def _read_text_points(path: Path) -> ColmapPoints:
    table = array("d")
    image_ids = array("I")
    for line_number, line in _lines(path):
        with _expecting("POINT3D_ID X Y Z R G B ERROR and a track", path, line_number):
            _, x, y, z, *rest = line.split()
            error, *track = rest[3:] or ["-1"]  # after the colour
            seen_by = track[::2]
            table.extend((*map(float, (x, y, z, error)), len(seen_by)))
            image_ids.extend(map(int, seen_by))
    *position, errors, track_lengths = np.asarray(table).reshape(-1, 5).T
    positions = np.stack(position, axis=1)
    return ColmapPoints(positions, errors, track_lengths.astype(np.int64), np.asarray(image_ids))


def _camera(model: str, width: int, height: int, values: Sequence[float]) -> ColmapCamera:
    parameters = dict(zip(MODELS[model].split(), values, strict=True))
    return ColmapCamera(model, (width, height), parameters)


def _is_binary(path: Path) -> bool:
    return path.suffix.lower() == ".bin"


def _is_observations(line: str) -> bool:
    """X Y POINT3D_ID, any number of times."""
    words = line.split()
    return len(words) % 3 == 0 and words[-1].lstrip("-").isdigit()


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if (text := line.strip()) and not text.startswith("#"):
            yield number, text


@contextmanager
def _expecting(layout: str, path: Path, line_number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise RaykilnError(f"{path}, line {line_number}: expected {layout}.") from error


class _Cursor:
    def __init__(self, content: mmap.mmap) -> None:
        self._content = content

    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self._content.read(struct.calcsize(layout)))

    def read(self, size: int) -> bytes:
        content = self._content.read(size)
        if len(content) < size:
            raise ValueError("the file ends early")
        return content

    def count(self) -> int:
        return self.take("<Q")[0]

    def skip(self, size: int) -> None:
        self._content.seek(self._content.tell() + size)

    def name(self) -> str:
        end = self._content.find(b"\0")
        if end < 0:
            raise ValueError("the name has no end")
        return self._content.read(end + 1 - self._content.tell())[:-1].decode(errors="replace")


@contextmanager
def _binary(path: Path) -> Iterator[_Cursor]:
    """Mapped, because most of images.bin is observations that are never looked at."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield _Cursor(data)
    except OSError as error:
        raise RaykilnError(f"Cannot read {path}: {error.strerror}.") from error
    except (struct.error, ValueError, OverflowError) as error:
        raise RaykilnError(f"{path} is cut short, or is not a COLMAP file.") from error
