"""Photos, masks and videos as people arrange them."""

import re

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from raykiln.api.poses import ensure_posed, poses
from raykiln.capture.sources import find_capture
from raykiln.errors import RaykilnError
from raykiln.settings.poses import PosesSettings
from tests.datasets import picture, save, write_images, write_transforms


def three(pattern):
    return [pattern.format(number) for number in range(3)]


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("used", "unused", "note"),
    [
        (three("{}.JPG"), [*three("{}.CR2"), "Thumbs.db", "._0.JPG"], None),
        (three("{}.heic"), three("{}.mov"), None),
        (three("{}.jpg"), ["walk.mp4"], "not .*walk.mp4"),
        (three("{}.jpg"), three("rejected/{}.jpg"), "3 images in other folders"),
        (three("{}.jpg"), ["3.dng", "4.exr"], r"3.dng is there, but .* 2 files"),
        (three("{}.jpg"), [".3.jpg.icloud"], "still in iCloud"),
        (three("{}.jpg"), three("masks/other{}.png"), "No mask in"),
        (three("{}.jpg"), three("sky_masks/{}.png"), "sky_masks is not used"),
        (three("Images/{}.jpg"), three("images_4/{}.jpg"), None),
        (three("input/{}.jpg"), ["cover.png"], "1 images in other folders"),
        (three("DCIM/100CANON/{}.jpg") + three("DCIM/101CANON/{}.jpg"), [], None),
        (three("trip/{}.jpg"), three("__MACOSX/trip/{}.jpg") + three("depth/{}.png"), None),
        (three("trip/{}.jpg"), ["posed/poses.json", *three("posed/images/{}.jpg")], None),
        (["walk.MOV"], ["walk.jpg", *three("frames/{}.jpg")], None),
        (["clips/high.mp4", "clips/low.mp4"], [], None),
    ],
)
def test_what_is_used(tmp_path, used, unused, note):
    touch(tmp_path, used + unused)
    capture = find_capture(tmp_path)
    assert capture.files == tuple(tmp_path / name for name in used)
    assert len(capture.notes) == bool(note)
    assert not note or re.search(note, capture.notes[0])


@pytest.mark.parametrize(
    ("files", "source", "cause"),
    [
        (three("{}.nef"), ".", "0.nef is there, but raw NEF files are not read"),
        (three("images/{}.exr"), ".", "EXR files are not read"),
        (three("{}.jpg"), "0.jpg", "give the folder"),
        (["photos.zip"], "photos.zip", "unpack it"),
        (["walk.insv"], "walk.insv", "convert it to MP4"),
    ],
)
def test_what_is_there_is_never_called_missing(tmp_path, files, source, cause):
    touch(tmp_path, files)
    with pytest.raises(RaykilnError, match=cause):
        poses(tmp_path / source, tmp_path / "out")


def test_folders_may_hold_photos_of_the_same_names(jobs, tmp_path):
    write_images(tmp_path / "rig/left", count=2)
    write_images(tmp_path / "rig/right", count=2)
    (tmp_path / "rig/left/back").symlink_to(tmp_path / "rig")
    out = poses(tmp_path / "rig", tmp_path / "rig/posed").out
    assert jobs[0].names == ["left/p0.png", "left/p1.png", "right/p0.png", "right/p1.png"]
    assert all((out / "images" / name).is_file() for name in jobs[0].names)
    poses(tmp_path / "rig", out)
    assert len(jobs) == 1


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(
    "name", ["{}.jpg.mask.png", "{}_mask.png", "masks/{}.png", "dynamic_mask_{}.png"]
)
def test_masks_go_with_their_photos(jobs, tmp_path, name, orientation):
    kept = np.ones((32, 48), bool)
    kept[:8, :16] = False
    upright = np.rot90(kept, -1) if orientation == 6 else kept
    for number in range(3):
        save(tmp_path / f"photos/{number}.jpg", picture(number), orientation)
        marked = upright != name.startswith("dynamic")
        save(tmp_path / "photos" / name.format(number), marked * np.uint8(255))
    report = poses(tmp_path / "photos", tmp_path / "out")
    assert report.total == 3
    assert np.array_equal(Image.open(report.out / "masks/1.jpg.png"), 255 * kept)


def test_blurred_and_shaken_photos_are_named(jobs, tmp_path):
    for number, blur in enumerate([0.5, 0.5, 2, 0.6, (0.5, 3), 0.5, 0.4]):
        noise = np.random.default_rng(number).normal(size=(120, 160))
        scene = sum(size * gaussian_filter(noise, size) for size in (1, 2, 4, 8))
        contrast = 5 if number == 1 else 30  # a dull photo is not a blurred one
        pixels = 128 + contrast * gaussian_filter(scene, blur)
        save(tmp_path / f"photos/{number}.png", pixels.clip(0, 255).astype(np.uint8))
    assert poses(tmp_path / "photos", tmp_path / "out").blurred == ("2.png", "4.png")


def test_train_passes_on_the_options_of_poses(jobs, tmp_path):
    photos = tmp_path / "photos"
    run = tmp_path / "run"
    write_images(photos, count=3)
    ensure_posed(photos, run, PosesSettings(lens="fisheye"))
    (run / "checkpoint.safetensors").touch()
    ensure_posed(photos, run, PosesSettings())
    assert [job.fisheye for job in jobs] == [True]
    with pytest.raises(RaykilnError, match="found with another --thorough"):
        ensure_posed(photos, run, PosesSettings(thorough=True))
    with pytest.raises(RaykilnError, match="Leave out --frames"):
        ensure_posed(write_transforms(tmp_path / "posed"), run, PosesSettings(frames=9))
