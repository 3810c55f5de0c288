import dataclasses
import json

import numpy as np
import pytest

from raykiln.errors import RaykilnError
from tests.datasets import (
    assert_same_rays,
    cameras_of,
    picture,
    read,
    ring,
    save,
    write_mipnerf,
    write_transforms,
)

SPLITS = ["train"] * 7 + ["val", "test"]
SIZES = (48, 32), (24, 16)
CAMERAS = [camera.resized(*size) for camera in ring() for size in SIZES]


def write(root, cameras=CAMERAS, **options):
    views = []
    for number, camera in enumerate(cameras):
        split = SPLITS[number // 2]
        name = f"images_{split}/{number // 2:03}_d{number % 2}.png"
        save(root / name, picture(number, (camera.width, camera.height)))
        views.append((split, name, camera))
    return write_mipnerf(root, views, **options)


def test_every_scale_is_a_view(tmp_path):
    scene = read(write(tmp_path))
    assert scene.format == "mipnerf"
    assert [frame.split for frame in scene.frames[::2]] == SPLITS
    assert_same_rays(cameras_of(scene), CAMERAS)
    assert_same_rays(cameras_of(read(tmp_path / "metadata.json")), CAMERAS)


@pytest.mark.parametrize("axes", [(1, -1, -1), (1, 1, 1)])
def test_rays_are_those_that_the_two_matrices_give(tmp_path, axes):
    cameras = [dataclasses.replace(c, fy=1.1 * c.fy, cx=0.9 * c.cx) for c in CAMERAS]
    found = read(write(tmp_path, cameras, axes=axes)).frames[1].camera
    table = json.loads((tmp_path / "metadata.json").read_text())["train"]
    x, y = np.meshgrid(np.arange(24) + 0.5, np.arange(16) + 0.5)
    pixels = np.stack([x, y, np.ones_like(x)]).reshape(3, -1)
    directions = np.array(table["cam2world"][1])[:3, :3] @ np.array(table["pix2cam"][1]) @ pixels
    directions /= np.linalg.norm(directions, axis=0)
    np.testing.assert_allclose(found.rays().directions, directions.T, atol=1e-6)


@pytest.mark.parametrize("content", [b'{"fps": 30}', b"\xff\xfe\x00"])
def test_another_tools_metadata_is_passed_over(tmp_path, content):
    (write_transforms(tmp_path) / "metadata.json").write_bytes(content)
    assert not any("mipnerf" in note for note in read(tmp_path).assumptions)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("pix2cam", None, 'there is no list "pix2cam"'),
        ("width", [48], '"width" has 1 entries, but "file_path" has 2'),
        ("width", [48, "wide"], 'frame 1: "width" must be a finite number'),
        ("height", [None, 16], "frame 0: the size is 48×0"),
        ("file_path", [1, 2], "must name the image"),
        ("cam2world", [[1, 2], []], "3×4 or 4×4"),
        ("pix2cam", [np.zeros((3, 3)).tolist()] * 2, "must be the inverse"),
        ("pix2cam", [np.diag([0.02, 0.02, -1]).tolist()] * 2, "no mirroring"),
        ("pix2cam", [np.diag([40, 40, 1]).tolist()] * 2, "focal length must be in pixels"),
    ],
)
def test_mistakes(tmp_path, key, value, cause):
    path = write(tmp_path) / "metadata.json"
    document = json.loads(path.read_text())
    document["val"][key] = value
    path.write_text(json.dumps(document))
    with pytest.raises(RaykilnError, match=f'metadata.json, "val".*{cause}'):
        read(tmp_path)
