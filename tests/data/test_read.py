import os

import numpy as np
import pytest
from PIL import Image, ImageFile

from raykiln.data import sizes
from raykiln.data.pixels import is_ignored, read_frame
from raykiln.errors import RaykilnError
from tests.datasets import (
    SIZE,
    assert_same_rays,
    cameras_of,
    picture,
    read,
    ring,
    save,
    transforms_document,
    write_images,
    write_transforms,
)


@pytest.fixture
def root(tmp_path):
    return write_transforms(tmp_path)


def names(scene, split):
    return [frame.name for frame in scene.split(split)]


def test_blender(tiny_scene):
    scene = read(tiny_scene)
    assert (scene.format, scene.background, scene.bounds.unbounded) == ("blender", None, False)
    assert [len(scene.split(split)) for split in ("train", "val", "test")] == [24, 2, 3]
    assert len({frame.name for frame in scene.frames}) == 29
    assert scene.up == (0, 0, 1)


def test_what_is_not_a_data_set(tmp_path):
    with pytest.raises(RaykilnError, match="nowhere does not exist"):
        read(tmp_path / "nowhere")
    write_images(tmp_path)
    with pytest.raises(RaykilnError, match=r"not a data set.*raykiln poses"):
        read(tmp_path)
    with pytest.raises(RaykilnError, match=r"p0.png is not a data set's folder"):
        read(tmp_path / "p0.png")


def test_choosing_between_formats(root):
    write_transforms(root, name="transforms_train.json")
    assert read(root).format == "blender"
    assert read(root, format="transforms").format == "transforms"
    assert read(root / "transforms.json").format == "transforms"
    with pytest.raises(RaykilnError, match=r"no poses_bounds.npy.*holds: blender, transforms"):
        read(root, format="llff")


def test_holdout_goes_by_name_and_not_by_the_files_order(root):
    document = transforms_document()
    document["frames"].reverse()
    write_transforms(root, document)
    assert names(read(root), "test") == ["p0", "p8"]
    assert names(read(root, holdout=4), "test") == ["p0", "p4", "p8"]
    assert len(names(read(root, holdout=0), "train")) == 9


def test_no_image_is_both_trained_and_tested_on(root):
    for split in ("train", "val", "test"):
        write_transforms(root, name=f"transforms_{split}.json")
    scene = read(root)
    assert (len(scene.frames), names(scene, "test")) == (9, ["p0", "p8"])


def test_missing_images_get_one_warning(root, capsys):
    for name in ("p2.png", "p5.png"):
        (root / "images" / name).unlink()
    scene = read(root)
    assert scene.skipped == ("images/p2.png", "images/p5.png")
    assert_same_rays(cameras_of(scene), [ring()[n] for n in (0, 1, 3, 4, 6, 7, 8)])
    assert capsys.readouterr().err.count("Warning") == 1


def test_a_name_that_two_files_match(root):
    (root / "images/p0.png").rename(root / "images/P0.png")
    save(root / "images/P0.PNG", picture(0))
    if len(list((root / "images").iterdir())) == 9:
        pytest.skip("this file system ignores letter case")
    with pytest.raises(RaykilnError, match=r"could be .*P0.PNG or .*P0.png"):
        read(root)


@pytest.mark.parametrize(
    ("copies", "downscale", "folder"),
    [
        ({"size": (24, 16)}, 2, "images_2"),
        ({"size": (24, 16)}, 4, "images_2"),
        ({"size": (24, 16)}, 1, "images"),
        ({"size": (24, 16), "count": 8}, 2, "images"),
        ({"size": (12, 8)}, 2, "images"),
    ],
)
def test_small_copies_are_used_only_when_complete(root, copies, downscale, folder):
    write_images(root / "images_2", **copies)
    scene = read(root, downscale=downscale)
    assert {frame.image.parent.name for frame in scene.frames} == {folder}
    expected = [camera.resized(48 // downscale, 32 // downscale) for camera in ring()]
    assert_same_rays(cameras_of(scene), expected)


def test_very_large_photos_are_shrunk_and_it_says_so(root, monkeypatch, capsys):
    monkeypatch.setattr(sizes, "LARGE_PIXELS", 200)
    assert_same_rays(cameras_of(read(root)), [camera.resized(12, 8) for camera in ring()])
    assert "48×32 is shrunk to 12×8" in capsys.readouterr().err
    assert_same_rays(cameras_of(read(root, downscale=1)), ring())


@pytest.mark.parametrize("ngp", [False, True])
def test_masks_of_either_sense_reach_the_pixels(root, ngp):
    kept = np.ones(SIZE[::-1], bool)
    kept[:8, :20] = False
    document = transforms_document()
    if ngp:
        save(root / "images/dynamic_mask_p0.png", (~kept).astype(np.uint8))
    else:
        save(root / "masks/p0.png", kept.astype(np.uint8) * 255)
        document["frames"][0]["mask_path"] = "masks\\P0.png"
    frame = read(write_transforms(root, document), downscale=2).frames[0]
    np.testing.assert_array_equal(frame.kept_pixels(), kept[::2, ::2])
    np.testing.assert_array_equal(is_ignored(read_frame(frame)), ~kept[::2, ::2])


def test_a_mask_that_is_missing_or_misshapen(root):
    document = transforms_document()
    document["frames"][0]["mask_path"] = "masks/p0.png"
    with pytest.raises(RaykilnError, match=r"masks/p0.png is missing"):
        read(write_transforms(root, document))
    save(root / "masks/p0.png", picture(0, (30, 30)))
    with pytest.raises(RaykilnError, match=r"p0.png is 30×30, but its image is 48×32"):
        read(root)


@pytest.mark.parametrize(
    ("name", "border", "background", "unbounded"),
    [
        ("transforms_train.json", (255, 255, 255, 255), (1, 1, 1), False),
        ("transforms_train.json", (0, 51, 0, 255), (0, 0.2, 0), False),
        ("transforms_train.json", None, None, True),
        ("transforms.json", (0, 0, 0, 0), None, False),
        ("transforms.json", None, None, True),
    ],
)
def test_what_is_behind_the_subject(tmp_path, name, border, background, unbounded):
    for number in range(9):
        rgba = np.array(Image.fromarray(picture(number)).convert("RGBA"))
        if border:
            rgba[:4] = rgba[:, :4] = rgba[:, -4:] = border
        save(tmp_path / f"images/p{number}.png", rgba)
    scene = read(write_transforms(tmp_path, name=name))
    assert (scene.background, scene.bounds.unbounded) == (background, unbounded)


def test_each_folder_is_listed_a_fixed_number_of_times_and_no_photo_is_decoded(root, monkeypatch):
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: listed.append(folder) or listdir(folder))
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)
    assert len(read(root).frames) == 9
    assert listed.count(root / "images") == 1
    assert listed.count(root) < 4


@pytest.mark.parametrize(
    ("name", "frames", "skipped", "size"),
    [("fox", 50, 17, (1080, 1920)), ("fern", 20, 0, (504, 378)), ("beer", 71, 0, (720, 1280))],
)
def test_real_captures(real_data, name, frames, skipped, size):
    scene = read(real_data(name))
    assert (len(scene.frames), len(scene.skipped), scene.bounds.unbounded) == (
        frames,
        skipped,
        True,
    )
    assert {(camera.width, camera.height) for camera in cameras_of(scene)} == {size}
    assert not any("guess" in assumption for assumption in scene.assumptions)
