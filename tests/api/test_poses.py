import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from raykiln.api.poses import ensure_posed, poses
from raykiln.cli.main import main
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import cross_box
from raykiln.geometry.camera import Camera
from tests.datasets import picture, read, save, write_images, write_transforms

pytest.importorskip("pycolmap")

TRUTH = [
    Camera.looking_at(
        (x, -1.2, 0.4 * np.cos(5 * x)), (0.5, 1.5, -1), size=(320, 240), fov_degrees=65
    )
    for x in np.linspace(-1.2, 1.2, 8)[[3, 7, 0, 5, 1, 6, 2, 4]]
]


def photograph(camera):
    """The inside of a room with mottled walls."""
    origins, directions = camera.rays()
    _, distance = cross_box(origins, directions, torch.tensor([-2, -2, -1.5]), torch.tensor(2.0))
    points = (origins + distance[:, None] * directions) / 2.1
    noise = torch.rand((1, 1, 50, 50, 50), generator=torch.Generator().manual_seed(0))
    grey = torch.nn.functional.grid_sample(noise, points[None, None, None], align_corners=True)
    return (255 * grey.view(camera.height, camera.width)).byte().numpy()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Out of order, and as mixed as a real folder."""
    folder = tmp_path_factory.mktemp("my photos")
    for number, camera in enumerate(TRUTH[2:], 2):
        save(folder / f"photo {number}.png", photograph(camera))
    Image.fromarray(photograph(TRUTH[0])).convert("CMYK").save(folder / "photo 0.tif")
    save(folder / "photo 1.JPG", photograph(TRUTH[1]), orientation=6)
    save(folder / "unrelated.png", picture(0, (100, 100)))
    (folder / "._photo 2.png").write_bytes(b"\0")
    return folder


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert ensure_posed(photos, folder) == folder / "poses"
    return folder


def test_the_true_cameras_are_found(run):
    frames = read(run / "poses").frames
    assert [frame.name for frame in frames] == [f"photo {number}" for number in range(8)]

    def shape(cameras):
        """What no choice of world changes: each position as the first camera sees it."""
        offsets = np.array([camera.position - cameras[0].position for camera in cameras])
        return offsets @ cameras[0].world_from_camera[:3, :3] / np.linalg.norm(offsets)

    np.testing.assert_allclose(shape([f.camera for f in frames]), shape(TRUTH), atol=0.02)
    assert frames[0].camera.fx == pytest.approx(TRUTH[0].fx, rel=0.03)
    # The photo that EXIF turns clockwise has its right where the others have their up.
    first, turned = (frame.camera.world_from_camera[:3, :3] for frame in frames[:2])
    assert turned[:, 0] @ -first[:, 1] > 0.8


def test_a_finished_result_is_reused_and_says_what_was_left_out(photos, run, capsys, monkeypatch):
    monkeypatch.setattr("raykiln.api.poses.reconstruct", None)
    assert ensure_posed(photos, run) == run / "poses"
    assert main(["poses", str(photos), "--out", str(run / "poses"), "--json"]) == 0
    out, err = capsys.readouterr()
    report = json.loads(out)
    assert (report["registered"], report["total"], report["left_out"]) == (8, 9, ["unrelated.png"])
    assert "unrelated.png" in err


def test_a_trained_run_never_gets_new_poses(photos, run, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    (tmp_path / "run/checkpoint.safetensors").touch()
    shutil.copytree(photos, tmp_path / "photos")
    assert ensure_posed(tmp_path / "photos", tmp_path / "run") == tmp_path / "run/poses"
    (tmp_path / "photos/photo 2.png").unlink()
    with pytest.raises(RaykilnError, match="trained on other images"):
        ensure_posed(tmp_path / "photos", tmp_path / "run")


def test_a_data_set_is_left_alone(tmp_path):
    assert ensure_posed(write_transforms(tmp_path), tmp_path / "run") == tmp_path


def test_too_few_placed_gives_advice_and_keeps_the_users_photos(tmp_path):
    write_images(tmp_path / "images", count=3)
    with pytest.raises(RaykilnError, match=r"0 of the 3 images .* small steps"):
        poses(tmp_path / "images", tmp_path)
    write_images(tmp_path / "other", count=3)
    with pytest.raises(RaykilnError, match="images is in the way"):
        poses(tmp_path / "other", tmp_path)
    assert len(list((tmp_path / "images").iterdir())) == 3


def test_mistakes(tmp_path):
    with pytest.raises(RaykilnError, match="neither a video nor a folder of photos"):
        poses(tmp_path, tmp_path / "out")
    write_images(tmp_path, count=2)
    with pytest.raises(RaykilnError, match="takes 3 to 2000 images"):
        poses(tmp_path, tmp_path / "out")
    (tmp_path / "broken.jpg").write_bytes(b"\xff\xd8")
    with pytest.raises(RaykilnError, match=r"broken.jpg"):
        poses(tmp_path, tmp_path / "out")
