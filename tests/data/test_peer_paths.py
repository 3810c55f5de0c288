import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from raykiln.data.path_files import read_path_file
from raykiln.data.peer_paths import DataSet
from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera

OPENGL = (1, -1, -1, 1)
# Level cameras whose up is +y, at 4 from the point (10, 0, 0), which they look at.
SPOTS = [(14, 0, 0), (10, 0, 4), (6, 0, 0), (10, 0, -4)]
RING = [Camera.looking_at(spot, (10, 0, 0), (0, 1, 0)) for spot in SPOTS]


def read(folder, document, data_format="transforms", **transforms):
    path = folder / "path.json"
    path.write_text(json.dumps(document))
    return read_path_file(
        path, None, None, None, lambda: DataSet(data_format, RING, transforms, "data")
    )


def nerfstudio(position, target, **more):
    pose = Camera.looking_at(position, target).world_from_camera * OPENGL
    frames = [{"camera_to_world": pose.ravel().tolist(), "fov": 90}]
    return {"render_width": 60, "render_height": 40, "fps": 24, "camera_path": frames, **more}


def assert_same_pose(found, expected):
    np.testing.assert_allclose(found.world_from_camera, expected.world_from_camera, atol=1e-9)


def test_nerfstudios_default_space_is_upright_centred_and_within_one(tmp_path):
    file = read(tmp_path, nerfstudio((1, 0, 0), (0, 0, 0)))
    (camera,) = file.cameras
    assert_same_pose(camera, RING[0])
    assert (camera.width, camera.height, camera.fy) == (60, 40, pytest.approx(20))
    assert (file.is_keyframes, file.options) == (False, {"fps": 24})


def test_nerfstudio_leaves_a_blender_scene_where_it_is(tmp_path):
    (camera,) = read(tmp_path, nerfstudio((1, 2, 3), (0, 0, 0)), "blender").cameras
    assert_same_pose(camera, Camera.looking_at((1, 2, 3), (0, 0, 0)))


def test_nerfstudios_own_record_of_its_space_wins(tmp_path):
    applied = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]
    record = {"transform": [[1, 0, 0, -5], [0, 0, 1, 0], [0, -1, 0, 0]], "scale": 0.5}
    (tmp_path / "dataparser_transforms.json").write_text(json.dumps(record))
    (camera,) = read(tmp_path, nerfstudio((0, 1, 1), (0, 0, 0)), applied_transform=applied).cameras
    assert_same_pose(camera, Camera.looking_at((5, 2, 2), (5, 0, 0)))


@pytest.mark.parametrize(
    ("transforms", "scale", "offset"),
    [
        ({}, 0.33, 0.5),
        ({"scale": 0.1, "offset": [1, 2, 3]}, 0.1, (1, 2, 3)),
        ({"scale": 9, "aabb": [[0, 0, 0], [20, 10, 10]]}, 0.05, (0, 0.25, 0.25)),
    ],
)
def test_instant_ngps_keyframes_come_out_of_its_unit_cube(tmp_path, transforms, scale, offset):
    keys = []
    for camera in RING[:2]:
        rotation = Rotation.from_matrix(camera.world_from_camera[[1, 2, 0], :3])
        position = (scale * camera.position + offset)[[1, 2, 0]]
        keys.append({"R": rotation.as_quat().tolist(), "T": position.tolist(), "fov": 50})
    file = read(tmp_path, {"loop": True, "duration_seconds": 2, "path": keys}, **transforms)
    assert (file.is_keyframes, file.seconds) == (True, 2)
    for found, expected in zip(file.cameras, [*RING[:2], RING[0]], strict=True):
        assert_same_pose(found, expected)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (nerfstudio((1, 0, 0), (0, 0, 0), camera_type="equirectangular"), "nerfstudio path"),
        (nerfstudio((1, 0, 0), (0, 0, 0), render_width=None), "render_width"),
        ({"camera_path": []}, "one camera or more"),
        ({"camera_path": [{"fov": 50}]}, "camera 0: the pose"),
        ({"path": "elsewhere.json"}, "one camera or more"),
        ({"path": [{"R": [0, 0, 0, 0], "T": [0, 0, 0], "fov": 50}]}, "not a rotation"),
        ({"path": [{"R": [0, 0, 0, 1], "T": [0, "x", 0], "fov": 50}]}, '"T" must hold 3'),
        ({"path": [{"R": [0, 0, 0, 1], "T": [0, 0, 0], "fov": 180}]}, "under 180"),
    ],
)
def test_a_faulty_path_names_its_fault(tmp_path, document, message):
    with pytest.raises(RaykilnError, match=message):
        read(tmp_path, document)
