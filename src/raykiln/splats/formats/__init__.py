"""Splat files. Splats come out of them, and go into them, in the model's own coordinates."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Vector
from raykiln.runs.files import write_bytes
from raykiln.runtime.progress import warn
from raykiln.splats.formats import compressed_ply, dot_splat, gltf, ply, record, sog_read, spz
from raykiln.splats.formats.contents import MAX_SPLATS, Contents, UnreadableError
from raykiln.splats.formats.ply_tables import read_ply
from raykiln.splats.formats.sog_write import encode_sog
from raykiln.splats.gaussians import Splats, SplatScene
from raykiln.splats.rounding import Rounding
from raykiln.splats.transform import moved


class Format(NamedTuple):
    encode: Callable[[Contents, Rounding], bytes]
    up: Vector
    is_entropy_coded: bool = False
    """Whether coarser rounding makes the file smaller."""


_MINUS_Y = (0.0, -1.0, 0.0)
_PLUS_Y = (0.0, 1.0, 0.0)
FORMATS = {
    ".compressed.ply": Format(compressed_ply.encode_compressed_ply, _MINUS_Y),
    ".ply": Format(ply.encode_ply, _MINUS_Y),
    ".spz": Format(spz.encode_spz, _PLUS_Y, is_entropy_coded=True),
    ".splat": Format(dot_splat.encode_dot_splat, _MINUS_Y),
    ".sog": Format(encode_sog, _MINUS_Y, is_entropy_coded=True),
    ".glb": Format(gltf.encode_gltf, _PLUS_Y),
}
_SIGNATURES = {
    b"ply\n": ".ply",
    b"ply\r\n": ".ply",
    spz.MAGIC: ".spz",
    spz.GZIP_MAGIC + b"\x08": ".spz",
    b"PK\x03\x04": ".sog",
    b"glTF": ".glb",
}
_MAX_FILE_BYTES = 400 * MAX_SPLATS
_LOG_SCALE_LIMIT = 30.0
_LOGIT_LIMIT = 20.0


def suffix_of(path: Path) -> str | None:
    """The key in FORMATS that the file's name ends in."""
    return next((suffix for suffix in FORMATS if path.name.lower().endswith(suffix)), None)


def is_splat_file(path: Path) -> bool:
    """By its name. A SOG may also be a folder, or the meta.json in one."""
    if path.is_dir():
        return (path / sog_read.META).is_file()
    return path.name == sog_read.META or suffix_of(path) is not None


def read_splats(path: Path) -> SplatScene:
    try:
        if path.is_dir() or path.name == sog_read.META:
            with np.errstate(all="ignore"):
                contents = sog_read.decode_sog_folder(path if path.is_dir() else path.parent)
            return _scene_of(contents, str(path))
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise UnreadableError(f"is over the limit of {_MAX_FILE_BYTES // 10**9} GB")
        return decode_splats(path.read_bytes(), str(path))
    except UnreadableError as error:
        raise RaykilnError(f"{path} {error}.") from error
    except OSError as error:
        raise RaykilnError(f"Cannot read {path}: {error.strerror}.") from error


def decode_splats(data: bytes, name: str) -> SplatScene:
    """The scene in a file's bytes. The file's `name` gives the format, and starts any message."""
    try:
        with np.errstate(all="ignore"):  # values that are not finite are counted afterwards
            contents = _decode(data, Path(name).suffix.lower())
        return _scene_of(contents, name)
    except UnreadableError as error:
        raise RaykilnError(f"{name} {error}.") from error


def write_splats(path: Path, scene: SplatScene, upright: bool = False) -> None:
    write_bytes(path, encode_splats(scene, suffix_of(path) or ".ply", upright))


def encode_splats(
    scene: SplatScene, suffix: str, upright: bool = False, rounding: Rounding | None = None
) -> bytes:
    """`upright` centres the subject and turns it to the format's axes."""
    file_format = FORMATS[suffix]
    try:
        splats, kept = _sound(scene.splats, "The scene")
    except UnreadableError as error:
        raise RaykilnError(f"The scene {error}.") from error
    rounding = rounding.select(kept) if rounding else Rounding.by_footprint(splats)
    file_from_model = np.eye(4)
    if upright:
        file_from_model = record.upright_from_model(scene.scene_info, file_format.up)
    if rounding.directions is not None:
        turned = rounding.directions @ torch.from_numpy(file_from_model[:3, :3]).float().T
        rounding = dataclasses.replace(rounding, directions=turned)
    text = record.encode_record(scene.scene_info, file_from_model)
    return file_format.encode(Contents(moved(splats, file_from_model), text), rounding)


def _decode(data: bytes, suffix: str) -> Contents:
    if not data:
        raise UnreadableError("is empty")
    found = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    if found == ".glb":
        raise UnreadableError("is glTF, which raykiln writes but does not read")
    if found and found != suffix:
        raise UnreadableError(f"holds {found[1:].upper()} data. Rename it to end in {found}")
    if found == ".ply":
        tables = read_ply(data)
        if compressed_ply.is_compressed(tables):
            return compressed_ply.decode_compressed_ply(tables)
        return ply.decode_ply(tables)
    if found == ".spz":
        return spz.decode_spz(data)
    if found == ".sog":
        return sog_read.decode_sog_archive(data)
    if suffix == ".splat":
        return dot_splat.decode_dot_splat(data)
    raise UnreadableError(f"is not a {suffix} file: it starts with {data[:16]!r}")


def _scene_of(contents: Contents, name: str) -> SplatScene:
    splats, _ = _sound(contents.splats, name)
    if contents.record is None:
        return SplatScene(splats, record.guess_scene_info(splats, contents.up))
    scene_info, file_from_model = record.decode_record(contents.record)
    return SplatScene(moved(splats, np.linalg.inv(file_from_model)), scene_info)


def _sound(splats: Splats, name: str) -> tuple[Splats, torch.Tensor]:
    """The splats with usable numbers, on the host, and a mask of which those were.

    Infinite logarithms are in order: they stand for no thickness, and for full or no opacity.
    """
    rotations = splats.rotations.detach().cpu()
    lengths = rotations.norm(dim=1, keepdim=True)
    splats = Splats(
        splats.means.detach().cpu(),
        splats.log_scales.detach().cpu().clamp(-_LOG_SCALE_LIMIT, _LOG_SCALE_LIMIT),
        torch.where(lengths == 0, torch.tensor([1.0, 0, 0, 0]), rotations / lengths),
        splats.opacity_logits.detach().cpu().clamp(-_LOGIT_LIMIT, _LOGIT_LIMIT),
        splats.sh.detach().cpu(),
        splats.antialiased,
    )
    parts = splats.means, splats.log_scales, splats.rotations, splats.sh.flatten(1)
    kept = (splats.opacity_logits + sum(part.sum(1) for part in parts)).isfinite()
    if not kept.any():
        raise UnreadableError("holds only NaN or infinite numbers" if len(kept) else "is empty")
    if not kept.all():
        warn(f"{name} has NaN or infinite numbers in {int((~kept).sum()):,} splats, left out.")
        splats = splats.select(kept)
    return splats, kept
