import numpy as np
import pytest

from raykiln.errors import RaykilnError
from tests.datasets import assert_same_rays, cameras_of, picture, read, ring, save


@pytest.fixture
def root(tmp_path):
    (tmp_path / "pose").mkdir()
    for number, camera in enumerate(ring()):
        name = f"{max(number - 6, 0)}_{number:04}"
        save(tmp_path / f"rgb/{name}.png", picture(number))
        np.savetxt(tmp_path / f"pose/{name}.txt", camera.world_from_camera)
    (tmp_path / "intrinsics.txt").write_text("40 0 24 0\n0 40 16 0\n0 0 1 0\n0 0 0 1\n")
    (tmp_path / "bbox.txt").write_text("-1 -2 -3 1 2 3 0.1\n")
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff40 0 24\r\n0 40 16\r\n0 0 1",
        "40 24 16 0.\n0. 0. 0.\n0.\n1.\n32 48",
        "80 48 32 0.\n0. 0. 0.\n0.\n1.\n96 64",
        "40 24 16 0.\n0. 0. 0.\n0.\n1.\n800 800",
    ],
)
def test_intrinsics(root, text):
    (root / "intrinsics.txt").write_bytes(text.encode())
    assert_same_rays(cameras_of(read(root)), ring())


def test_splits_box_and_background(root):
    scene = read(root)
    assert [frame.split for frame in scene.frames] == ["train"] * 7 + ["val", "test"]
    assert scene.bounds.high == pytest.approx((1.05, 2.1, 3.15))
    assert (scene.bounds.unbounded, scene.background) == (False, (1, 1, 1))
    (root / "rgb/2_0008.png").unlink()
    assert read(root).frames[-1].split == "test"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("intrinsics.txt", "40 24", "must hold"),
        ("intrinsics.txt", "40,5 24 16", "line 1: '40,5' is not a number"),
        ("bbox.txt", "1 1 1 0 0 0", "low x, y, z"),
        ("pose/0_0000.txt", "1 0 0", "3×4 or 4×4"),
    ],
)
def test_mistakes(root, name, text, cause):
    (root / name).write_text(text)
    with pytest.raises(RaykilnError, match=f"{name[-8:]}.*{cause}"):
        read(root)


def test_lego_is_the_same_in_both_layouts(real_data):
    nsvf, blender = (read(real_data(name), downscale=8) for name in ("lego_nsvf", "lego"))
    assert_same_rays(cameras_of(nsvf)[:3], cameras_of(blender)[:3])
