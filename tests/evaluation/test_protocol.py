import dataclasses
import math
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from raykiln.data.scene import Frame
from raykiln.errors import RaykilnError
from raykiln.evaluation.protocol import composite, score_views
from raykiln.geometry.camera import Camera
from raykiln.images import read_image
from raykiln.protocols import Picture

SIDE = 24
CLEAR = SimpleNamespace(
    render=lambda _: Picture(*(np.zeros((SIDE, SIDE, *more), np.float32) for more in ([3], [], [])))
)


def frame_of(path, rgba, mask=None):
    Image.fromarray(np.full((SIDE, SIDE, 4), rgba, np.uint8)).save(path)
    frame = Frame(
        path.stem, Camera.looking_at((0, -4, 0), (0, 0, 0), size=(SIDE, SIDE)), path, "test"
    )
    if mask is None:
        return frame
    Image.fromarray(np.full((SIDE, SIDE), mask, np.uint8)).save(path.with_suffix(".mask.png"))
    return dataclasses.replace(frame, mask=path.with_suffix(".mask.png"))


def decibels(levels):
    return 20 * math.log10(255 / levels)


@pytest.mark.parametrize("background", [(1, 1, 1), (0, 0.2, 0.6)])
def test_compositing_rounds_every_colour_and_alpha_correctly(background):
    colour, alpha = np.indices((256, 256))[..., None]
    rgba = np.concatenate([colour, colour, colour, alpha], axis=-1).astype(np.uint8)
    expected = np.rint(colour * alpha / 255 + (255 - alpha) * np.array(background))
    np.testing.assert_array_equal(composite(rgba, background), expected)


def test_views_are_scored_on_white_and_then_averaged(tmp_path):
    frames = [frame_of(tmp_path / f"{alpha}.png", (0, 0, 0, alpha)) for alpha in (2, 50)]
    scores = score_views(CLEAR, frames, tmp_path / "pictures")
    assert [view.name for view in scores.views] == ["2", "50"]
    assert scores.psnr == pytest.approx((decibels(2) + decibels(50)) / 2)
    small, large = (read_image(tmp_path / f"pictures/00{n}_error.png")[0, 0, 0] for n in (0, 1))
    assert small < 20 < 200 < large


def test_masked_pixels_do_not_count(tmp_path, capsys):
    left = np.arange(SIDE) < 14
    rgba = np.where(left[:, None], (250, 250, 250, 255), (0, 0, 0, 255))
    half, none = (
        frame_of(tmp_path / "half.png", rgba, 255 * left),
        frame_of(tmp_path / "none.png", rgba, 0),
    )
    scores = score_views(CLEAR, [none, half])
    assert (len(scores.views), scores.psnr) == (1, pytest.approx(decibels(5)))
    assert scores.ssim > 0.999
    assert "none.png is not scored" in capsys.readouterr().err
    with pytest.raises(RaykilnError, match="No view can be scored"):
        score_views(CLEAR, [none])
