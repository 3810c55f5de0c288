import numpy as np
import pytest
import torch

from raykiln.runtime.devices import Compute
from raykiln.runtime.ranks import ALONE
from raykiln.sampling.images import ImageSampler
from tests.datasets import COUNT, SIZE, picture, read, write_transforms

PHOTO_BYTES = 4 * SIZE[0] * SIZE[1]


@pytest.fixture
def sampler_holding(tmp_path):
    frames = read(write_transforms(tmp_path), holdout=0).frames
    compute = Compute(torch.device("cpu"), "cpu")
    return lambda photos: ImageSampler(frames, (photos + 3) * PHOTO_BYTES, 0, compute, ALONE)


def test_each_pass_shows_every_photo_once_in_a_new_order(sampler_holding):
    first, second = np.reshape(sampler_holding(COUNT).numbers(0, 2 * COUNT), (2, COUNT)).tolist()
    assert sorted(first) == sorted(second) == list(range(COUNT))
    assert first != second


def test_a_window_slides_over_all_the_photos_within_its_memory(sampler_holding):
    sampler = sampler_holding(3)
    numbers = sampler.numbers(0, 100)
    for step, number in enumerate(numbers):
        pixels = sampler.draw(step, number).numpy()[..., None].view(np.uint8)
        assert np.array_equal(pixels[..., :3], picture(number))
        assert len(sampler._photos) == 3
    assert set(numbers) == set(range(COUNT))
    assert sampler_holding(3).numbers(37, 20) == numbers[37:57]
