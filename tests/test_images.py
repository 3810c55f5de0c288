import numpy as np
import pytest
from PIL import Image, ImageOps

from raykiln import images
from raykiln.errors import RaykilnError
from raykiln.images import check_image, read_header, read_image
from tests.datasets import picture, save

RAMP = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (16, 1))
COLOUR = np.dstack([RAMP, 255 - RAMP, RAMP // 2])


@pytest.mark.parametrize(
    ("name", "image", "expected", "tolerance"),
    [
        ("grey.png", Image.fromarray(RAMP), RAMP[..., None], 0),
        ("deep.png", Image.fromarray(RAMP.astype(np.uint16) * 257), RAMP[..., None], 0),
        ("deep.tif", Image.fromarray(RAMP.astype(np.uint16) * 257), RAMP[..., None], 0),
        ("palette.png", Image.fromarray(COLOUR).quantize(), COLOUR, 0),
        ("inks.tif", Image.fromarray(COLOUR).convert("CMYK"), COLOUR, 0),
        ("inks.jpg", Image.fromarray(COLOUR).convert("CMYK"), COLOUR, 6),
        ("phone.HEIC", Image.fromarray(COLOUR), COLOUR, 12),
    ],
)
def test_every_kind_of_pixel(tmp_path, name, image, expected, tolerance):
    if name.endswith("HEIC"):
        pytest.importorskip("pillow_heif").register_heif_opener()
    image.save(tmp_path / name)
    rgba = read_image(tmp_path / name)
    assert (rgba.shape, rgba.dtype, rgba[..., 3].min()) == ((16, 64, 4), np.uint8, 255)
    assert np.abs(rgba[..., :3].astype(int) - expected).max() <= tolerance


def test_a_palettes_transparency(tmp_path):
    Image.fromarray(RAMP).convert("P").save(tmp_path / "a.png", transparency=4)
    assert read_header(tmp_path / "a.png").has_alpha
    np.testing.assert_array_equal(read_image(tmp_path / "a.png")[..., 3] == 0, RAMP == 4)


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_come_out_upright(tmp_path, suffix, orientation):
    path = tmp_path / f"a.{suffix}"
    save(path, picture(0), orientation)
    with path.open("rb") as stream, Image.open(stream) as file:
        shown = ImageOps.exif_transpose(file)
    assert read_header(path)[:2] == (shown.size, orientation)
    np.testing.assert_array_equal(read_image(path)[..., :3], shown)
    half = read_image(path, (shown.width // 2, shown.height // 2))[..., :3]
    np.testing.assert_allclose(half.astype(int), shown.reduce(2), atol=1)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("width", [125, 83, 31, 10])
def test_resizing_keeps_pixel_centres_in_place(tmp_path, suffix, width):
    save(tmp_path / f"a.{suffix}", np.tile(np.arange(250, dtype=np.uint8), (100, 1)))
    row = read_image(tmp_path / f"a.{suffix}", (width, 4))[0, :, 0]
    centres = (np.arange(width) + 0.5) * 250 / width - 0.5
    np.testing.assert_allclose(row[1:-1], centres[1:-1], atol=1.5)


def test_clear_pixels_do_not_tint_their_neighbours(tmp_path):
    save(tmp_path / "a.png", np.array([[[255, 0, 0, 255], [0, 255, 0, 0]]], np.uint8))
    assert read_image(tmp_path / "a.png", (1, 1)).tolist() == [[[255, 0, 0, 128]]]


@pytest.mark.parametrize("reader", [read_image, check_image])
@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("kept", [0, 20, 1000])
def test_a_truncated_file(tmp_path, reader, name, kept):
    save(tmp_path / name, picture(0))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(RaykilnError, match=f"Cannot read the image .*{name}"):
        reader(tmp_path / name)


def test_the_pixel_limit_and_floating_point(tmp_path, monkeypatch):
    save(tmp_path / "a.tif", RAMP.astype(np.float32))
    with pytest.raises(RaykilnError, match=r"a.tif has floating-point"):
        read_image(tmp_path / "a.tif")
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(RaykilnError, match=r"a.tif is over the limit"):
        read_header(tmp_path / "a.tif")
