"""Reads PlayCanvas's SOG, version 2: a `meta.json`, and WebP images with a pixel for each splat."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from raykiln.splats.formats import packing
from raykiln.splats.formats.contents import (
    MAX_SPLATS,
    Contents,
    UnreadableError,
    require_count,
    splats_from_arrays,
)

META = "meta.json"
CENTROIDS_PER_ROW = 64
MAX_CENTROIDS = 65_536
FIRST_ROTATION_TAG = 252
_MAX_MEMBER_BYTES = 5 * MAX_SPLATS
_SPARE_PIXELS = 1 << 16

ReadMember = Callable[[str], bytes]


def decode_sog_archive(data: bytes) -> Contents:
    def read(name: str) -> bytes:
        member = members.get(name)
        _require_member(name, member.file_size if member else None)
        return archive.read(members[name])

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # By the last part of the name, since zipping a folder puts its name in front.
            members = {PurePosixPath(info.filename).name: info for info in archive.infolist()}
            return _decode(read)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise UnreadableError(f"is cut short or damaged ({error})") from error


def decode_sog_folder(folder: Path) -> Contents:
    def read(name: str) -> bytes:
        path = folder / name
        _require_member(name, path.stat().st_size if path.is_file() else None)
        return path.read_bytes()

    return _decode(read)


def _require_member(name: str, size: int | None) -> None:
    if size is None:
        raise UnreadableError(f"is not a whole SOG scene: it lacks {name}")
    if size > _MAX_MEMBER_BYTES:
        raise UnreadableError(f"has a {name} over the limit of {_MAX_MEMBER_BYTES // 10**6} MB")


def _decode(read: ReadMember) -> Contents:
    try:
        meta = json.loads(read(META))
        if (version := meta.get("version", 1)) != 2 and "means" in meta:
            raise UnreadableError(
                f"is SOG version {version}, and version 2 is read. splat-transform converts it"
            )
        return _decode_attributes(meta, read)
    except KeyError as error:
        raise UnreadableError(f"is not a SOG scene: its {META} lacks {error}") from error
    except (AttributeError, IndexError, OverflowError, RecursionError, TypeError) as error:
        raise UnreadableError(f"has a {META} that does not describe its images") from error
    except ValueError as error:
        raise UnreadableError(f"has a damaged {META} ({error})") from error


def _decode_attributes(meta: dict[str, Any], read: ReadMember) -> Contents:
    count = int(meta["count"])
    require_count(count)

    def pixels(attribute: str, number: int = 0, needed: int = count) -> np.ndarray:
        name = PurePosixPath(meta[attribute]["files"][number]).name
        return _read_pixels(name, read(name), needed)

    def looked_up(attribute: str, rgba: np.ndarray) -> np.ndarray:
        return np.array(meta[attribute]["codebook"], np.float32).reshape(-1)[rgba[:, :3]]

    fractions = (pixels("means", 0)[:, :3] + 256.0 * pixels("means", 1)[:, :3]) / 65535
    low, high = np.array([meta["means"]["mins"], meta["means"]["maxs"]], np.float64).reshape(2, 3)
    logarithms = low + (high - low) * fractions
    turns = pixels("quats")
    largest = turns[:, 3].clip(min=FIRST_ROTATION_TAG) - FIRST_ROTATION_TAG
    colours = pixels("sh0")
    sh_rest = None
    if "shN" in meta:
        terms = {1: 3, 2: 8, 3: 15}[meta["shN"]["bands"]]
        labels = pixels("shN", 1)[:, :2] @ np.array([1, 256])
        centroids = looked_up("shN", pixels("shN", 0, (int(labels.max()) + 1) * terms))
        sh_rest = centroids.reshape(-1, terms, 3)[labels]
    splats = splats_from_arrays(
        means=np.sign(logarithms) * np.expm1(np.abs(logarithms)),
        log_scales=looked_up("scales", pixels("scales")),
        rotations=packing.from_smallest_three(largest, turns[:, :3] / 127.5 - 1),
        opacity_logits=packing.opacity_logits_of(colours[:, 3]),
        sh_dc=looked_up("sh0", colours),
        sh_rest=sh_rest,
        antialiased=meta.get("model") == "antialiased",
    )
    return Contents(splats, json.dumps(meta["raykiln"]) if "raykiln" in meta else None)


def _read_pixels(name: str, data: bytes, needed: int) -> np.ndarray:
    """uint8 (needed, 4): the image's first pixels, row by row."""
    try:
        with Image.open(io.BytesIO(data), formats=["WEBP", "PNG"]) as image:
            most = 2 * max(needed, 15 * MAX_CENTROIDS) + _SPARE_PIXELS
            if not needed <= image.width * image.height <= most:
                raise UnreadableError(
                    f"is damaged: {name} is {image.width}×{image.height}, "
                    f"and should hold {needed:,} pixels"
                )
            return np.asarray(image.convert("RGBA")).reshape(-1, 4)[:needed]
    except (OSError, Image.DecompressionBombError) as error:
        raise UnreadableError(f"has a {name} that is cut short, or is no WebP image") from error
