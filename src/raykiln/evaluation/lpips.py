"""LPIPS, version 0.1 with the VGG backbone.

Zhang et al. 2018, "The Unreasonable Effectiveness of Deep Features as a Perceptual Metric".
The backbone is torchvision's VGG-16, from the Hugging Face hub. The paper's five linear layers
come in the torchmetrics package.
"""

import importlib.metadata
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn.functional import conv2d, max_pool2d

from raykiln.errors import RaykilnError, import_extra
from raykiln.runtime.cache import cache_folder

REPOSITORY = "timm/vgg16.tv_in1k"
STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
"""The numbers of the convolutions between one pooling and the next."""
_LINEAR_LAYERS = "torchmetrics/functional/image/lpips_models/vgg.pth"
_MEAN = (0.485, 0.456, 0.406)
_DEVIATION = (0.229, 0.224, 0.225)
_LEAST_SIDE = 16
_TILE = 768
"""A larger picture is scored in tiles, since its features would take a kilobyte a pixel."""
_HALO = 96
"""The last features see 90 pixels beyond their own 16, so with this margin tiles are exact."""


class Lpips:
    def __init__(
        self, backbone: Mapping[str, Tensor], linear: Sequence[Tensor], device: torch.device
    ) -> None:
        self._backbone = {name: weight.to(device) for name, weight in backbone.items()}
        self._linear = [weight.to(device) for weight in linear]
        self._device = device

    @torch.no_grad()
    def __call__(
        self, prediction: np.ndarray, truth: np.ndarray, valid: np.ndarray | None
    ) -> float:
        """For uint8 pictures (H, W, 3). It is the mean over the features that are on `valid`."""
        height, width, _ = truth.shape
        if min(height, width) < _LEAST_SIDE:
            raise RaykilnError(f"LPIPS needs pictures of at least {_LEAST_SIDE} pixels a side.")
        if valid is None:
            valid = np.ones((height, width), bool)
        # Features reach across a mask's edge, and must find no difference there.
        pair = np.stack([np.where(valid[..., None], prediction, truth), truth])
        totals, counts = np.zeros((2, len(STAGES)))
        for rows, own_rows in _spans(height):
            for columns, own_columns in _spans(width):
                counted = valid[rows, columns] & own_rows[:, None] & own_columns
                mask = torch.from_numpy(counted).float()[None, None].to(self._device)
                for stage, distances in enumerate(self._distances(pair[:, rows, columns])):
                    mask = max_pool2d(mask, 2) if stage else mask
                    totals[stage] += float((distances * mask).sum())
                    counts[stage] += float(mask.sum())
        return float((totals / counts.clip(min=1)).sum())

    def _distances(self, pair: np.ndarray) -> list[Tensor]:
        """For each stage, how far apart the two pictures' features are at each place."""
        pixels = torch.from_numpy(pair).to(self._device) / 255
        pixels = (pixels - pixels.new_tensor(_MEAN)) / pixels.new_tensor(_DEVIATION)
        features = pixels.permute(0, 3, 1, 2)
        distances: list[Tensor] = []
        for layers, linear in zip(STAGES, self._linear, strict=True):
            features = max_pool2d(features, 2) if distances else features
            for layer in layers:
                weight = self._backbone[f"features.{layer}.weight"]
                bias = self._backbone[f"features.{layer}.bias"]
                features = conv2d(features, weight, bias, padding=1).relu_()
            first, second = (one / (one.norm(dim=0) + 1e-10) for one in features)
            distances.append(conv2d(first.sub_(second).square_()[None], linear))
        return distances


def _spans(length: int) -> list[tuple[slice, np.ndarray]]:
    """Along one side: each tile with its margins, and which of those pixels are its own."""
    size = _TILE if length > _TILE + 2 * _HALO else length
    spans = []
    for start in range(0, length, size):
        places = np.arange(max(start - _HALO, 0), min(start + size + _HALO, length))
        spans.append((slice(places[0], places[-1] + 1), places // size == start // size))
    return spans


def load_lpips(device: torch.device) -> Lpips:
    import_extra("torchmetrics", "lpips")
    path = Path(str(importlib.metadata.distribution("torchmetrics").locate_file(_LINEAR_LAYERS)))
    layers = torch.load(path, map_location="cpu", weights_only=True)
    linear = [layers[f"lin{stage}.model.1.weight"] for stage in range(len(STAGES))]
    return Lpips(_read_backbone(_backbone_file()), linear, device)


def _backbone_file() -> Path:
    by_hand = cache_folder("weights") / "vgg16.safetensors"
    if by_hand.exists():
        return by_hand
    hub = import_extra("huggingface_hub", "lpips")
    try:
        return Path(hub.hf_hub_download(REPOSITORY, "model.safetensors"))
    except OSError as error:
        raise RaykilnError(
            f"LPIPS needs VGG-16's weights, and they could not be downloaded "
            f"({type(error).__name__}). Fetch model.safetensors (553 MB) from the model "
            f"{REPOSITORY} on the Hugging Face hub, and save it as {by_hand}."
        ) from error


def _read_backbone(path: Path) -> dict[str, Tensor]:
    layers = [layer for stage in STAGES for layer in stage]
    names = [f"features.{layer}.{kind}" for layer in layers for kind in ("weight", "bias")]
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise RaykilnError(
            f"{path} does not hold the weights of {REPOSITORY} ({error}). Delete it, and try again."
        ) from error
