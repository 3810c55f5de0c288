"""These use a narrow backbone with random weights. benchmarks/lpips_check.py uses the real one."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

from raykiln.errors import RaykilnError
from raykiln.evaluation import lpips

CPU = torch.device("cpu")
WIDTH = 6


@pytest.fixture(scope="module")
def network():
    """VGG-16's layers in torchvision's order, and the linear layers."""
    torch.manual_seed(0)
    layers = []
    inputs = itertools.chain([3], itertools.repeat(WIDTH))
    for convolutions in (2, 2, 3, 3, 3):
        for _ in range(convolutions):
            layers += [nn.Conv2d(next(inputs), WIDTH, 3, padding=1), nn.ReLU()]
            nn.init.kaiming_normal_(layers[-2].weight)
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers), list(torch.rand(5, 1, WIDTH, 1, 1))


@pytest.fixture(scope="module")
def metric(network):
    features, linear = network
    return lpips.Lpips(features.state_dict(prefix="features."), linear, CPU)


def pictures(height, width):
    return np.random.default_rng(0).integers(256, size=(2, height, width, 3), dtype=np.uint8)


@torch.no_grad()
def by_the_paper(network, pair):
    """Equation 1, with the input scaling of the authors' code."""
    features, linear = network
    shift, scale = torch.tensor([[-0.030, -0.088, -0.188], [0.458, 0.448, 0.450]])
    images = ((torch.from_numpy(pair) / 127.5 - 1 - shift) / scale).permute(0, 3, 1, 2)
    total = 0
    for end, weights in zip((4, 9, 16, 23, 30), linear, strict=True):
        first, second = nn.functional.normalize(features[:end](images), dim=1)
        total += (weights[0] * (first - second) ** 2).sum(0).mean()
    return float(total)


@pytest.mark.parametrize("tile", [768, 64])
def test_it_follows_the_paper_whole_or_in_tiles(network, metric, monkeypatch, tile):
    monkeypatch.setattr(lpips, "_TILE", tile)
    pair = pictures(37, 333)
    assert metric(*pair, None) == pytest.approx(by_the_paper(network, pair), rel=1e-4)


def test_masked_pixels_do_not_count(metric):
    prediction, truth = pictures(32, 32)
    valid = np.arange(32) < np.full((32, 1), 16)
    assert metric(prediction, truth, valid) > 0.1
    prediction[valid] = truth[valid]
    assert metric(prediction, truth, valid) == pytest.approx(0, abs=1e-9)


def test_with_no_network_it_says_what_to_fetch_and_where_to_put_it(monkeypatch, tmp_path):
    def offline(*_):
        raise FileNotFoundError

    monkeypatch.setattr(lpips, "cache_folder", lambda _: tmp_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(RaykilnError, match=r"timm/vgg16\.tv_in1k.*vgg16\.safetensors"):
        lpips.load_lpips(CPU)
    (tmp_path / "vgg16.safetensors").write_text("<html>")
    with pytest.raises(RaykilnError, match="does not hold the weights"):
        lpips.load_lpips(CPU)
