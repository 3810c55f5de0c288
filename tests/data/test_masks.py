"""Masks under other tools' names, with any kind of pixel; and alpha that stands for a mask."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFilter

from raykiln.data.mask_pixels import read_mask
from raykiln.data.masks import without_masks
from raykiln.data.pixels import is_ignored, read_frame
from raykiln.errors import RaykilnError
from tests.datasets import COUNT, SIZE, picture, read, save, transforms_document, write_transforms

Y, X = np.mgrid[:96, :128]
DISC = np.hypot(X - 60, Y - 45) < 35
KEPT = np.ones(SIZE[::-1], bool)
KEPT[:10, :20] = False


def grey(levels, dtype=np.uint8):
    return Image.fromarray(levels.astype(dtype))


def rgba(colour, alpha):
    colour = np.broadcast_to(colour, (*DISC.shape, 3))
    return Image.fromarray(np.dstack([colour, alpha]).astype(np.uint8))


def numbered(*levels):
    return DISC * np.array(levels)[X * len(levels) // 128]


def blurred(levels):
    return grey(levels).filter(ImageFilter.GaussianBlur(2))


MASKS = {
    "one_bit.png": Image.fromarray(DISC),
    "ones.png": grey(DISC),
    "white.jpg": grey(DISC * 255),
    "white.webp": grey(DISC * 255),
    "greys.jpg": grey(numbered(100, 255)),
    "nearly_black.png": grey(5 + DISC * 240),
    "objects.png": grey(numbered(1, 2, 3)),
    "many_objects.png": grey(numbered(1, 200, 7, 255)),
    "palette.png": grey(numbered(1, 2, 3)).convert("P"),
    "red.png": Image.fromarray(np.dstack([DISC * 128, DISC * 0, DISC * 0]).astype(np.uint8)),
    "soft.png": blurred(DISC * 255),
    "noisy.png": grey(DISC * 250 + np.random.default_rng(0).integers(0, 4, DISC.shape)),
    "deep_white.png": grey(DISC * 65535, np.uint16),
    "deep_255.png": grey(DISC * 255, np.uint16),
    "deep_objects.png": grey(numbered(1, 26001), np.uint16),
    "float.tif": grey(DISC, np.float32),
    "black_with_alpha.png": rgba(0, DISC * 255),
    "white_with_alpha.png": rgba(255, DISC * 255),
    "grey_with_alpha.png": rgba(0, DISC * 255).convert("LA"),
    "cut_out.png": rgba(picture(0, (128, 96)) * (X > 50)[..., None], DISC * 255),
    "opaque.png": rgba(DISC[..., None] * 255, np.full(DISC.shape, 255)),
}


@pytest.mark.parametrize("name", MASKS)
def test_every_kind_of_pixel(tmp_path, name):
    MASKS[name].save(tmp_path / name)
    wrong = read_mask(tmp_path / name, (128, 96)) != DISC
    is_approximate = name in ("soft.png", "greys.jpg")
    assert wrong.mean() <= (0.003 if is_approximate else 0)


def test_a_wholly_transparent_mask(tmp_path):
    rgba(255, 0 * DISC).save(tmp_path / "blank.png")
    assert not read_mask(tmp_path / "blank.png", (128, 96)).any()
    rgba(DISC[..., None] * 255, 0 * DISC).save(tmp_path / "unset.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "unset.png", (128, 96)), DISC)


def test_a_sixteen_bit_colour_png(tmp_path):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in DISC * 255)
    header = struct.pack(">IIBBBBB", 128, 96, 16, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    np.testing.assert_array_equal(read_mask(tmp_path / "a.png", (128, 96)), DISC)


def test_the_noise_of_a_black_jpeg_is_black(tmp_path):
    save(tmp_path / "a.jpg", picture(0)[..., 0] // 40)
    assert not read_mask(tmp_path / "a.jpg", SIZE).any()


def write_masks(root, pattern, kept=KEPT, count=COUNT):
    for number in range(count):
        save(root / pattern.format(f"p{number}"), kept.astype(np.uint8) * 255)
    return write_transforms(root)


@pytest.mark.parametrize(
    "pattern",
    [
        "masks/{}.png",
        "masks/{}.jpg",
        "masks/{}.png.png",
        "masks/{}.jpg.png",
        "masks/{}.png.mask.png",
        "masks/{}.mask.png",
        "Masks/{}_MASK.png",
        "masks/mask_{}.png",
        "masks/images/{}.png",
        "masks_2/{}.png",
        "mask/{}.png",
        "images_masks/{}.png",
        "images/masks/{}.png",
        "images/{}.png.mask.png",
        "images/{}_mask.png",
        "masks/mask.png",
    ],
)
def test_every_name_and_place(tmp_path, pattern):
    scene = read(write_masks(write_transforms(tmp_path), pattern))
    assert len(scene.frames) == COUNT
    for frame in scene.frames:
        np.testing.assert_array_equal(frame.kept_pixels(), KEPT)
    assert not any("mask" in note for note in scene.assumptions)


def test_one_mask_for_all_yields_to_a_photos_own_and_to_the_listing(tmp_path):
    write_masks(tmp_path, "masks/mask.png")
    write_masks(tmp_path, "masks/{}.png", ~KEPT, count=1)
    assert [frame.mask.name for frame in read(tmp_path).frames[:2]] == ["p0.png", "mask.png"]
    document = transforms_document()
    document["frames"][2]["mask_path"] = "masks/mask.png"
    frames = read(write_transforms(tmp_path, document)).frames
    assert [frame.name for frame in frames if frame.mask] == ["p0", "p2"]


def test_masks_that_are_still_packed_get_a_note(tmp_path):
    (write_transforms(tmp_path) / "masks.zip").touch()
    assert any("masks.zip is an archive" in note for note in read(tmp_path).assumptions)


def test_masks_among_photos_are_not_photos(tmp_path):
    names = ["a.jpg", "a.jpg.mask.png", "b.jpg", "b_mask.png", "dynamic_mask_b.png", "ski_mask.jpg"]
    photos = without_masks([tmp_path / name for name in names])
    assert [path.name for path in photos] == ["a.jpg", "b.jpg", "ski_mask.jpg"]


@pytest.mark.parametrize(
    ("pattern", "kept", "count", "said"),
    [
        ("masks/other_{}.png", KEPT, COUNT, "is used as a mask. The first is other_p0.png"),
        ("sky_masks/{}.png", KEPT, COUNT, "sky_masks is not used. If its masks are black"),
        ("masks/{}.png", KEPT, 4, "5 of 9 images have no mask"),
        ("masks/{}.png", (X[:32, :48] < 2), COUNT, "keep only about 4.2% of the pixels"),
    ],
)
def test_doubtful_masks_get_a_note(tmp_path, pattern, kept, count, said):
    scene = read(write_masks(tmp_path, pattern, kept, count))
    assert any(said in note for note in scene.assumptions)


def test_masks_that_leave_nothing_are_refused(tmp_path):
    with pytest.raises(RaykilnError, match=r"leave nothing to train on. What is black"):
        read(write_masks(tmp_path, "masks/{}.png", np.zeros_like(KEPT)))


def write_with_alpha(root, opaque, name="transforms.json", **fields):
    """`opaque(x, y, number)` takes pixel positions from -1 to 1."""
    x, y = np.meshgrid(np.linspace(-1, 1, SIZE[0]), np.linspace(-1, 1, SIZE[1]))
    for number in range(COUNT):
        alpha = opaque(x, y, number).astype(np.uint8) * 255
        save(root / f"images/p{number}.png", np.dstack([picture(number), alpha]))
    return write_transforms(root, transforms_document(**fields), name)


def rim(x, y, number):
    return np.maximum(abs(x), abs(y)) + 0.03 * (x * x + y * y) < 0.99


def cut_out(x, y, number):
    return np.hypot(x - 0.03 * number, y) < 0.6


@pytest.mark.parametrize(
    ("opaque", "options", "ignored", "unbounded"),
    [
        (rim, {}, True, True),
        (rim, {"name": "transforms_train.json"}, True, True),
        (lambda x, y, n: y < 0.2, {}, True, True),
        (lambda x, y, n: np.hypot(x - 0.1 * n, y) > 0.3, {}, True, True),
        (lambda x, y, n: (x > 0) | (n != 2), {}, True, True),
        (lambda x, y, n: np.hypot(1.5 * x, y) < 1, {"is_fisheye": True}, True, True),
        (cut_out, {}, False, False),
        (lambda x, y, n: y > 0.06 * n - 0.3, {}, False, True),
    ],
    ids=["rim", "blender rim", "strip", "passer-by", "one photo", "fisheye", "object", "sky"],
)
def test_what_transparency_means(tmp_path, opaque, options, ignored, unbounded):
    scene = read(write_with_alpha(tmp_path, opaque, **options))
    frame = scene.frames[2]
    transparent = np.asarray(Image.open(frame.image))[..., 3] == 0
    assert transparent.any()
    np.testing.assert_array_equal(is_ignored(read_frame(frame)), transparent & ignored)
    np.testing.assert_array_equal(frame.kept_pixels(), ~(transparent & ignored))
    assert scene.bounds.unbounded == unbounded


@pytest.mark.parametrize(
    ("opaque", "alpha", "ignored"), [(rim, "empty", False), (cut_out, "unknown", True)]
)
def test_the_user_says_what_transparency_means(tmp_path, opaque, alpha, ignored):
    scene = read(write_with_alpha(tmp_path, opaque), alpha=alpha)
    assert is_ignored(read_frame(scene.frames[0])).any() == ignored


def test_silhouettes_beside_a_cut_out_object_do_not_hide_its_empty_space(tmp_path):
    write_with_alpha(tmp_path, cut_out)
    for path in (tmp_path / "images").iterdir():
        save(tmp_path / "masks" / path.name, np.asarray(Image.open(path))[..., 3])
    assert not is_ignored(read_frame(read(tmp_path).frames[0])).any()
