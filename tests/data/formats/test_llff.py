import numpy as np
import pytest

from raykiln.errors import RaykilnError
from tests.datasets import FOCAL, SIZE, assert_same_rays, cameras_of, read, ring, write_images


def write_poses(folder, scale=1):
    rows = []
    for camera in ring():
        right, down, forward, position = camera.world_from_camera[:3].T
        lens = scale * np.array([SIZE[1], SIZE[0], FOCAL])
        rows.append([*np.column_stack([down, right, -forward, position, lens]).flat, 3, 9])
    np.save(folder / "poses_bounds.npy", rows)


def test_rows_follow_the_images_and_not_stray_files(tmp_path):
    write_poses(tmp_path)
    write_images(tmp_path / "images")
    for stray in (".DS_Store", "._p0.png", "Thumbs.db", "notes.txt"):
        (tmp_path / "images" / stray).write_bytes(b"\0")
    scene = read(tmp_path)
    assert_same_rays(cameras_of(scene), ring())
    assert 0 < scene.near < 3


@pytest.mark.parametrize("downscale", [None, 2, 8])
def test_only_small_copies(tmp_path, downscale):
    write_poses(tmp_path, scale=8)
    write_images(tmp_path / "images_8")
    assert_same_rays(cameras_of(read(tmp_path, downscale=downscale)), ring())


def test_a_missing_image_would_shift_the_rows(tmp_path):
    write_poses(tmp_path)
    write_images(tmp_path / "images", count=8)
    with pytest.raises(RaykilnError, match="has 9 poses, but images has 8"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((9, 15)), "N×17"),
        (np.full((9, 17), np.nan), "row 0 .* not finite"),
        (np.array([{}], object), "not a NumPy array of numbers"),
    ],
)
def test_bad_arrays(tmp_path, array, cause):
    write_images(tmp_path / "images")
    np.save(tmp_path / "poses_bounds.npy", array)
    with pytest.raises(RaykilnError, match=f"poses_bounds.npy.*{cause}"):
        read(tmp_path)


def test_llffs_own_conversion_of_a_colmap_model(real_data):
    llff, colmap = (read(real_data("beer"), format=name) for name in ("llff", "colmap"))
    for ours, theirs in zip(cameras_of(llff), cameras_of(colmap), strict=True):
        np.testing.assert_allclose(ours.world_from_camera, theirs.world_from_camera, atol=1e-9)
