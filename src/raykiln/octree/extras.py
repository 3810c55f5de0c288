"""The keys that raykiln adds to svox's file."""

import contextlib
import dataclasses
import json

import numpy as np
import torch

from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import as_vector
from raykiln.octree.archive import Archive
from raykiln.octree.ndc_file import ndc_arrays
from raykiln.octree.panorama import Panorama
from raykiln.octree.tree import Octree
from raykiln.protocols import SceneInfo

FORMAT_VERSION = 2
"""Only trees in NDC need it. The others are written as version 1, which more programs read."""


def extra_arrays(tree: Octree) -> dict[str, np.ndarray]:
    scene_info = tree.scene_info
    arrays: dict[str, np.ndarray] = {
        "format_version": np.array(2 if tree.ndc else 1, np.int64),
        "up": np.array(scene_info.up, np.float32),
        "staging": np.frombuffer(json.dumps(scene_info.to_json()).encode(), np.uint8),
    }
    if scene_info.cameras:
        first = scene_info.cameras[0]
        intrinsics = first.width, first.height, first.fx, first.fy, first.cx, first.cy
        arrays["camera"] = np.ascontiguousarray(first.world_from_camera, np.float32)
        arrays["camera_intrinsics"] = np.array(intrinsics, np.float32)
    if tree.panorama:
        arrays["panorama"] = tree.panorama.pixels.contiguous().numpy()
        arrays["panorama_sphere"] = tree.panorama.sphere.numpy()
    if tree.ndc:
        arrays |= ndc_arrays(tree.ndc, scene_info.placement)
    return arrays


def check_version(archive: Archive) -> None:
    version = int(archive.read("format_version", "iu", ())) if "format_version" in archive else 1
    if version > FORMAT_VERSION:
        raise RaykilnError(
            f"{archive.path} has format version {version}, and this raykiln reads up to "
            f"{FORMAT_VERSION}. Upgrade raykiln to open it."
        )


def read_scene_info(archive: Archive, implied: SceneInfo) -> SceneInfo:
    """`implied` is what the tree's geometry tells, for a file that records no scene."""
    if "staging" not in archive:
        up = archive.read_finite("up", (3,)) if "up" in archive else np.array(implied.up)
        if not up.any():
            raise archive.fault("up", "has no length")
        return dataclasses.replace(implied, up=as_vector(up / np.linalg.norm(up)))
    text = archive.read("staging", "u", (None,)).tobytes()
    with contextlib.suppress(RecursionError, ValueError):
        if scene_info := SceneInfo.from_untrusted_json(json.loads(text)):
            return scene_info
    raise archive.fault("staging", "does not describe a scene and its cameras")


def read_panorama(archive: Archive) -> Panorama | None:
    if "panorama" not in archive:
        return None
    pixels = archive.read("panorama", "u", (None, None, 3))
    if pixels.dtype != np.uint8 or not pixels.size:
        raise archive.fault("panorama", "must be a picture of uint8")
    sphere = archive.read_finite("panorama_sphere", (4,))
    if sphere[3] <= 0:
        raise archive.fault("panorama_sphere", "must have a positive radius")
    return Panorama(torch.from_numpy(pixels), torch.from_numpy(sphere))
