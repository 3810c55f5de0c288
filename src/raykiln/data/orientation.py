"""Matches cameras to photos that carry an EXIF rotation.

Images are always read upright. COLMAP and most tools after it pose the pixels as they are
stored, and such a camera is turned here with its picture. Every pixel keeps its ray.
"""

import dataclasses
from pathlib import Path

import numpy as np

from raykiln.data.formats.listing import View
from raykiln.data.sizes import same_shape
from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.images import Header, turn_size

_CLOCKWISE_TURNS = {1: 0, 6: 1, 3: 2, 8: 3}


def posed_orientations(
    views: list[View], version: int, headers: list[Header], choice: str, usual: str | None
) -> tuple[list[int], list[str]]:
    """For each view, the EXIF turn from its posed pixels to upright ones; and what was assumed.

    Where a photo's own size does not tell, `choice` (the user's) does, then the other photos,
    then what is `usual` for the format.
    """
    told = [_told_by_size(view, header) for view, header in zip(views, headers, strict=True)]
    untold = [
        view.images[version]
        for view, header, answer in zip(views, headers, told, strict=True)
        if header.orientation != 1 and answer is None
    ]
    assumptions = []
    if untold and choice == "auto":
        answers = set(filter(None, told)) or set(filter(None, [usual]))
        if len(answers) != 1:
            raise RaykilnError(
                f"{untold[0]} has an EXIF rotation, and its size does not tell whether its pose "
                "was found before or after that. Give --posed-as stored (as COLMAP does) "
                "or --posed-as upright."
            )
        choice = answers.pop()
        assumptions.append(
            f"{untold[0]} has an EXIF rotation, and its pose is taken to describe the {choice} "
            "pixels. --posed-as says otherwise."
        )
    return [
        header.orientation if (answer or choice) == "stored" else 1
        for header, answer in zip(headers, told, strict=True)
    ], assumptions


def upright_camera(camera: Camera, orientation: int, image: Path) -> Camera:
    if orientation not in _CLOCKWISE_TURNS:
        raise RaykilnError(
            f"{image} was posed as stored, but its EXIF orientation ({orientation}) mirrors it. "
            "Remove the tag."
        )
    for _ in range(_CLOCKWISE_TURNS[orientation]):
        camera = _turned_clockwise(camera)
    return camera


def _told_by_size(view: View, header: Header) -> str | None:
    stated = view.intrinsics.size
    if stated is None or header.orientation == 1:
        return None
    upright = same_shape(stated, header.size)
    stored = same_shape(stated, turn_size(header.size, header.orientation))
    return None if upright == stored else "upright" if upright else "stored"


def _turned_clockwise(camera: Camera) -> Camera:
    """The pixel (x, y) moves to (height - y, x)."""
    right, down, forward, position = camera.world_from_camera.T
    return Camera(
        np.stack([-down, right, forward, position], axis=1),
        width=camera.height,
        height=camera.width,
        fx=camera.fy,
        fy=camera.fx,
        cx=camera.height - camera.cy,
        cy=camera.cx,
        lens=dataclasses.replace(camera.lens, p1=camera.lens.p2, p2=-camera.lens.p1),
    )
