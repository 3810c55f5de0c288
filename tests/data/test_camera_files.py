import json
import math

import pytest

from raykiln.data.camera_files import read_cameras
from raykiln.errors import RaykilnError
from tests.datasets import FOCAL, assert_same_rays, ring, transforms_document, write_transforms

HALF = ring()[0].resized(24, 16)
UNSIZED = {"w": None, "h": None}


def write(folder, **fields):
    (folder / "path.json").write_text(json.dumps(transforms_document(**fields)))
    return folder / "path.json"


def test_no_images_are_needed(tmp_path):
    assert_same_rays(read_cameras(write(tmp_path)), ring())


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {**UNSIZED, "fl_x": None},
        {**UNSIZED, "cx": 24, "cy": 16},
        {**UNSIZED, "fl_x": None, "camera_angle_x": 2 * math.atan(24 / FOCAL)},
    ],
)
def test_the_size_is_the_training_images(tmp_path, fields):
    cameras = read_cameras(write(tmp_path, **fields), like=HALF)
    assert_same_rays(cameras, [camera.resized(24, 16) for camera in ring()])


def test_a_focal_length_with_no_size_is_for_the_images(tmp_path):
    write_transforms(tmp_path)
    assert_same_rays(read_cameras(write(tmp_path, **UNSIZED), like=HALF)[:1], [HALF])


def test_a_new_shape_keeps_the_horizontal_view_and_square_pixels(tmp_path):
    camera = read_cameras(write(tmp_path), size=(96, 20))[0]
    assert (camera.width, camera.height, camera.fx, camera.fy, camera.cy) == (96, 20, 80, 80, 10)


def test_no_focal_length_anywhere(tmp_path):
    with pytest.raises(RaykilnError, match=r"path.json, frame 0.*camera_angle_x"):
        read_cameras(write(tmp_path, fl_x=None))
