"""From listed views to frames: each camera is checked against its image and fitted to it."""

import dataclasses
from pathlib import Path

from raykiln.data.formats.listing import View, format_size
from raykiln.data.orientation import posed_orientations, upright_camera
from raykiln.data.scene import Frame
from raykiln.data.sizes import choose_images, same_shape
from raykiln.data.splits import name_views
from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera
from raykiln.images import Header, Size, read_header, turn_size
from raykiln.settings.data import DataSettings

_MAX_OFF_CENTRE = 0.1
"""As a fraction of the image's side."""


def make_frames(
    views: list[View], version: int, settings: DataSettings, usually_posed_as: str | None
) -> tuple[list[Frame], list[str]]:
    """A frame for each view, all of which have an image of `version`; and what was assumed."""
    headers = [read_header(view.images[version]) for view in views]
    orientations, orientation_notes = posed_orientations(
        views, version, headers, settings.posed_as, usually_posed_as
    )
    images, size_notes = choose_images(views, version, headers, settings.downscale)
    frames = []
    for view, name, header, orientation, (image, size) in zip(
        views, name_views(views), headers, orientations, images, strict=True
    ):
        camera = _fitted_camera(view, version, header, orientation).resized(*size)
        frames.append(
            Frame(
                name,
                camera,
                image,
                split=view.split or "train",
                mask=view.mask,
                mask_marks_ignored=view.mask_marks_ignored,
                mask_orientation=mask_orientation(view.mask, header, orientation),
                mask_is_alpha=view.mask_is_alpha,
                has_alpha=header.has_alpha,
            )
        )
    return frames, orientation_notes + size_notes + _resize_notes(views, version, headers)


def with_alpha_as_mask(frames: list[Frame]) -> list[Frame]:
    """Whatever was to be trained as empty space is ignored instead."""
    return [
        dataclasses.replace(frame, alpha_is_mask=frame.has_alpha, mask_is_alpha=False)
        for frame in frames
    ]


def _fitted_camera(view: View, version: int, header: Header, orientation: int) -> Camera:
    image = view.images[version]
    source = view.intrinsics.source
    width, height = turn_size(header.size, orientation)
    camera = view.intrinsics.camera(view.world_from_camera, (width * version, height * version))
    posed = camera.width, camera.height
    if not same_shape(posed, (width, height)):
        cause = "turned" if same_shape(posed, (height, width)) else "cropped or stretched"
        raise RaykilnError(
            f"{image} is {format_size(header.size)}, but its camera is {format_size(posed)} "
            f"in {source}. Was it {cause} after the poses were made?"
        )
    if view.intrinsics.size is None and _looks_resized(camera):
        raise RaykilnError(
            f"{image} is {format_size(header.size)}, but {source} gives no size and puts the "
            f"centre at ({camera.cx:g}, {camera.cy:g}). If the image was resized, scale the "
            "intrinsics with it or state the size that they are for."
        )
    return upright_camera(camera, orientation, image)


def _looks_resized(camera: Camera) -> bool:
    """Whether the principal point is far off centre, and along the diagonal."""
    x, y = camera.cx / camera.width, camera.cy / camera.height
    return abs(x - 0.5) > _MAX_OFF_CENTRE and abs(x - y) < _MAX_OFF_CENTRE * x


def mask_orientation(mask: Path | None, image: Header, posed: int) -> int:
    """A mask with no EXIF tag of its own lies as the posed pixels do, if its size allows."""
    if mask is None:
        return 1
    own = read_header(mask, allow_float=True)
    candidates = (posed, image.orientation, 1) if own.orientation == 1 else (1,)
    for orientation in candidates:
        if same_shape(turn_size(own.size, orientation), image.size):
            return orientation
    raise RaykilnError(
        f"The mask {mask} is {format_size(own.size)}, but its image is {format_size(image.size)}."
    )


def _resize_notes(views: list[View], version: int, headers: list[Header]) -> list[str]:
    for view, header in zip(views, headers, strict=True):
        stated: Size | None = view.intrinsics.size
        if stated and abs(max(stated) / version - max(header.size)) > 1:
            return [
                f"Images were resized after the poses were made, so the intrinsics are scaled: "
                f"{view.images[version].name} is {format_size(header.size)}, "
                f"not {format_size(stated)}."
            ]
    return []
