"""A run's refined cameras, as a transforms file that raykiln and other tools read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raykiln.data.formats.listing import from_opengl
from raykiln.data.scene import Frame
from raykiln.geometry.camera import Camera
from raykiln.geometry.lenses import Lens
from raykiln.images import read_header
from raykiln.protocols import MethodState
from raykiln.runs.files import write_json
from raykiln.sampling.rig import gains_of

NAME = "refined_cameras.json"


def write_refined_cameras(run: Path, state: MethodState, frames: Sequence[Frame]) -> None:
    """`frames` are the training frames."""
    gains = gains_of(state)
    placement = state.scene_info.placement
    entries = []
    for frame, camera, gain in zip(frames, state.scene_info.cameras, gains, strict=True):
        camera = placement.camera_to_world(camera.resized(*read_header(frame.image).size))
        entry = {
            "file_path": str(frame.image.absolute()),
            **camera_fields(camera),
            "gain": gain.tolist(),
        }
        if frame.mask and not (frame.mask_is_alpha or frame.mask_marks_ignored):
            entry["mask_path"] = str(frame.mask.absolute())
        entries.append(entry)
    write_json(run / NAME, {"format_version": 1, "up": state.scene_info.up, "frames": entries})


def camera_fields(camera: Camera) -> dict[str, Any]:
    return {
        "transform_matrix": from_opengl(camera.world_from_camera).tolist(),
        "w": camera.width,
        "h": camera.height,
        "fl_x": camera.fx,
        "fl_y": camera.fy,
        "cx": camera.cx,
        "cy": camera.cy,
        **_lens_fields(camera.lens),
    }


def _lens_fields(lens: Lens) -> dict[str, Any]:
    terms = {name: getattr(lens, name) for name in ("k1", "k2", "k3", "k4", "p1", "p2")}
    if lens.is_rational:
        return {"camera_model": "FULL_OPENCV", **terms, "k4": lens.d1, "k5": lens.d2, "k6": lens.d3}
    return {"camera_model": "OPENCV_FISHEYE" if lens.fisheye else "OPENCV", **terms}
