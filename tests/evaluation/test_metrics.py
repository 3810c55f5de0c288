import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from raykiln.evaluation.metrics import MAX_PSNR, psnr, ssim


def noisy_pair(height, width, seed=0, noise=12, brightness=0):
    rng = np.random.default_rng(seed)
    y, x = np.indices((height, width))
    truth = brightness + 128 + 90 * np.sin(x[..., None] / 5 + y[..., None] / 7 + np.arange(3))
    prediction = truth + rng.normal(0, noise, truth.shape)
    return tuple(np.clip(picture, 0, 255).astype(np.uint8) for picture in (prediction, truth))


def oracle_ssim(prediction, truth):
    return structural_similarity(
        prediction, truth, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )


@given(
    st.integers(11, 90),
    st.integers(11, 50),
    st.integers(0, 99),
    st.floats(1, 80),
    st.integers(-150, 200),
)
def test_scores_match_scikit_image(height, width, seed, noise, brightness):
    prediction, truth = noisy_pair(height, width, seed, noise, brightness)
    prediction[0, 0] ^= 1
    assert psnr(prediction, truth) == pytest.approx(peak_signal_noise_ratio(truth, prediction))
    assert ssim(prediction, truth) == pytest.approx(oracle_ssim(prediction, truth), abs=3e-5)


def test_identical_pictures_score_a_finite_best():
    _, truth = noisy_pair(20, 20)
    assert (psnr(truth, truth), ssim(truth, truth)) == (MAX_PSNR, pytest.approx(1))


def test_masking_a_side_is_the_same_as_cropping_it():
    prediction, truth = noisy_pair(70, 40)
    valid = np.zeros((70, 40), bool)
    valid[5:, :25] = True
    prediction[~valid] = 0
    crops = prediction[5:, :25], truth[5:, :25]
    assert psnr(prediction, truth, valid) == pytest.approx(peak_signal_noise_ratio(*crops))
    assert ssim(prediction, truth, valid) == pytest.approx(oracle_ssim(*crops), abs=1e-5)


def test_nothing_to_score_is_nan():
    pair, nothing = noisy_pair(20, 20), np.zeros((20, 20), bool)
    assert math.isnan(psnr(*pair, nothing))
    assert math.isnan(ssim(*pair, nothing))
    assert math.isnan(ssim(*noisy_pair(10, 40)))


@pytest.mark.parametrize("metric", [psnr, ssim])
def test_floats_are_refused(metric):
    prediction, truth = noisy_pair(20, 20)
    with pytest.raises(ValueError, match="uint8"):
        metric(prediction / 255, truth)
