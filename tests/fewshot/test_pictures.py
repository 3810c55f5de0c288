import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from raykiln.fewshot.classes import split_classes
from raykiln.fewshot.pictures import ImageFormat, choose_image_format, load_images, resize
from raykiln.fewshot.sources import Source
from raykiln.images import write_image
from tests.fewshot.sets import write_classes

sides = st.integers(1, 120)


def jax_weights(before, after):
    centres = (np.arange(after)[:, None] + 0.5) * before / after - 0.5
    weights = np.maximum(1 - np.abs(np.arange(before) - centres) / max(before / after, 1), 0)
    return weights / weights.sum(1, keepdims=True)


@given(sides, sides, sides, sides)
def test_resizing_has_the_weights_of_jax(height, width, new_height, new_width):
    plane = np.random.default_rng(0).random((height, width))
    expected = jax_weights(height, new_height) @ plane @ jax_weights(width, new_width).T
    np.testing.assert_allclose(resize(plane, new_width, new_height), expected, atol=1e-6)


def test_resizing_by_hand():
    np.testing.assert_allclose(resize(np.array([[0, 1, 2, 3]]), 2, 1), [[5 / 7, 16 / 7]], 1e-6)
    np.testing.assert_allclose(resize(np.array([[0, 1]]), 4, 1), [[0, 0.25, 0.75, 1]], 1e-6)


def test_alpha_is_composited_on_white_and_ink_is_bright(tmp_path):
    write_image(tmp_path / "a.png", np.full((6, 8, 4), (255, 0, 0, 51), np.uint8))
    sources = [Source(tmp_path / "a.png")]
    assert load_images(sources, ImageFormat(False, 4))[0, :, 1, 1].tolist() == [255, 204, 204]
    assert load_images(sources, ImageFormat(True, 4))[0, :, 1, 1].tolist() == [34]


def test_only_black_and_white_is_taken_for_drawings(primitives, tmp_path):
    drawings = split_classes(write_classes(tmp_path, ["a"]))["train"]
    assert choose_image_format(drawings, "auto", None) == ImageFormat(True, 28)
    assert choose_image_format(drawings, "photos", 32) == ImageFormat(False, 32)
    assert choose_image_format(split_classes(primitives)["train"], "auto", None) == ImageFormat(
        False, 84
    )
