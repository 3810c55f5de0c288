import shutil
import zipfile

import pytest
import torch

from raykiln import RaykilnError
from raykiln.fewshot.classes import UNSPLIT, find_classes, require_enough, split_classes
from raykiln.fewshot.pictures import ClassImages, ImageFormat
from tests.fewshot.sets import write_classes

LOOK = ImageFormat(drawings=False, size=16)


def counts(splits):
    return {split: {name: len(of) for name, of in each.items()} for split, each in splits.items()}


def test_a_primitives_concept_is_a_class(primitives):
    splits = counts(split_classes(primitives))
    assert splits["val"] == {"box_01": 4, "cylinder_05": 4, "sphere_09": 4}
    assert (len(splits["train"]), len(splits["test"])) == (6, 3)


@pytest.mark.parametrize("packing", ["whole", "each split", "each split, also unpacked"])
def test_zips_give_what_folders_do(primitives, tmp_path, packing):
    if packing == "whole":
        root = tmp_path / "set.zip"
        shutil.make_archive(tmp_path / "set", "zip", primitives.parent, primitives.name)
        with zipfile.ZipFile(root, "a") as archive:
            archive.writestr("__MACOSX/train/box_04/00/._image.png", b"clutter")
    else:
        root = tmp_path
        shutil.make_archive(root / "train", "zip", primitives, "train")
        shutil.make_archive(root / "test", "zip", primitives / "test")
        shutil.make_archive(root / "validation", "zip", primitives / "validation")
        if "unpacked" in packing:
            shutil.copytree(primitives / "test", root / "test")
    zipped, plain = split_classes(root), split_classes(primitives)
    assert counts(zipped) == counts(plain)
    ours, theirs = (ClassImages.load(each["train"], LOOK).images for each in (zipped, plain))
    assert torch.equal(ours, theirs)


def test_omniglot_keeps_its_alphabets_apart(real_data):
    splits = split_classes(real_data("omniglot"))
    assert [len(splits[name]) for name in ("train", "val", "test")] == [868, 96, 659]
    assert len(splits["test"]["Angelic/character01"]) == 20


def test_missing_splits_are_carved_apart(tmp_path):
    names = [f"class{number}" for number in range(40)]
    splits = split_classes(write_classes(tmp_path, names, 1))
    assert [len(splits[name]) for name in ("train", "val", "test")] == [27, 5, 8]
    assert sorted(name for split in splits.values() for name in split) == sorted(names)


def test_a_class_may_be_called_train(tmp_path):
    write_classes(tmp_path, ["train", "bus"], 1)
    assert counts(find_classes(tmp_path)) == {UNSPLIT: {"bus": 1, "train": 1}}


def test_a_link_to_a_parent_is_not_followed(tmp_path):
    write_classes(tmp_path, ["a", "b"], 1)
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    assert counts(find_classes(tmp_path)) == {UNSPLIT: {"a": 1, "b": 1}}


def test_a_class_in_two_splits_is_named(tmp_path):
    write_classes(tmp_path, ["train/cat", "train/dog", "test/cat", "test/owl"], 1)
    with pytest.raises(RaykilnError, match="test and train share 1 of their classes: cat"):
        find_classes(tmp_path)


def test_too_few_classes_or_images_are_counted(tmp_path):
    write_classes(write_classes(tmp_path, ["cat", "dog"], 3), ["owl"], 2)
    classes = find_classes(tmp_path)[UNSPLIT]
    require_enough(classes, "here", 3, 1, 1)
    with pytest.raises(RaykilnError, match=r"needs 4 classes, but here has 3 \(cat, dog, owl\)"):
        require_enough(classes, "here", 4, 1, 1)
    with pytest.raises(RaykilnError, match=r"need 3 images.*1 of 3 classes have fewer: owl has 2"):
        require_enough(classes, "here", 3, 1, 2)


@pytest.mark.parametrize("zipped", [False, True])
def test_an_unreadable_image_is_named(tmp_path, zipped):
    root = write_classes(tmp_path / "set", ["cat"])
    (root / "cat" / "1.png").write_bytes(b"not a picture")
    if zipped:
        shutil.make_archive(root, "zip", root)
        root = root.with_suffix(".zip")
    with pytest.raises(RaykilnError, match=r"Cannot read the image .*set(\.zip)?/cat/1\.png"):
        ClassImages.load(find_classes(root)[UNSPLIT], LOOK)


def test_what_holds_no_classes_is_refused(tmp_path):
    with pytest.raises(RaykilnError, match="has no classes"):
        find_classes(write_classes(tmp_path, ["cat"]) / "cat")
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(RaykilnError, match=r"cut\.zip is damaged"):
        find_classes(tmp_path)
