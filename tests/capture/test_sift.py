import numpy as np
import pytest
from scipy import ndimage

from raykiln.capture.matching import match
from raykiln.capture.scale_space import blur
from raykiln.capture.sift import sift

NOISE = np.random.default_rng(0).random((200, 260), np.float32)
MOTTLED = 3 * ndimage.gaussian_filter(NOISE, 2.5) - 1


@pytest.mark.parametrize("sigma", [1.2, 3.1])
def test_blur_is_scipys_and_keeps_the_brightness_of_the_borders(sigma):
    weight = ndimage.gaussian_filter(np.ones_like(NOISE), sigma, mode="constant")
    expected = ndimage.gaussian_filter(NOISE, sigma, mode="constant") / weight
    np.testing.assert_allclose(blur(NOISE, sigma), expected, atol=1e-4)


@pytest.mark.parametrize(("sigma", "sign"), [(2.7, 1), (6, -1), (11, 1)])
def test_a_spot_is_found_at_its_centre(sigma, sign):
    y, x = np.indices((120, 150), np.float32) + 0.5
    spot = np.exp(-0.5 * ((x - 71.3) ** 2 + (y - 58.8) ** 2) / sigma**2)
    keypoints = sift(0.5 + 0.4 * sign * spot, count=1).keypoints
    assert np.abs(keypoints - (71.3, 58.8)).max() < 0.03 * sigma


@pytest.mark.parametrize(("degrees", "zoom"), [(35, 1), (-100, 1.4), (180, 0.8)])
def test_features_match_in_a_turned_zoomed_and_dimmed_copy(degrees, zoom):
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    to_source = np.array([[cos, -sin], [sin, cos]]) / zoom
    centre = (np.array(MOTTLED.shape) - 1) / 2
    copy = ndimage.affine_transform(MOTTLED, to_source, centre - to_source @ centre, cval=0.5)
    first = sift(MOTTLED, 300)
    second = sift(0.6 * copy + 0.1, 300)
    in_first, in_second = match(first.descriptors, second.descriptors).T
    expected = (second.keypoints[in_second, ::-1] - 0.5 - centre) @ to_source.T + centre + 0.5
    errors = np.linalg.norm(first.keypoints[in_first, ::-1] - expected, axis=1)
    assert len(errors) > 80
    assert np.quantile(errors, 0.9) < 1


def test_the_whole_count_is_spent_where_the_image_is_usable():
    usable = np.zeros(MOTTLED.shape, bool)
    usable[:, 130:] = True
    keypoints = np.unique(sift(MOTTLED, 100, usable).keypoints, axis=0)
    assert len(keypoints) == 100
    assert keypoints[:, 0].min() >= 130


@pytest.mark.parametrize("image", [np.full((60, 80), 0.5, np.float32), NOISE[:3, :200]])
def test_a_blank_or_tiny_image_has_no_features(image):
    assert sift(image, 100).descriptors.shape == (0, 128)
