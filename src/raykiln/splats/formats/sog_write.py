"""Writes SOG, version 2, as one ZIP. `sog_read` has the layout.

The images are lossless, so the file shrinks when neighbours are alike (Morton order) and when
fewer different values are used.
"""

import io
import json
import math
import zipfile
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from raykiln.splats.formats import packing
from raykiln.splats.formats.codebooks import cluster_means, cluster_rows, scalar_codebook
from raykiln.splats.formats.contents import Contents
from raykiln.splats.formats.sog_read import (
    CENTROIDS_PER_ROW,
    FIRST_ROTATION_TAG,
    MAX_CENTROIDS,
    META,
)
from raykiln.splats.gaussians import Splats
from raykiln.splats.rounding import Rounding

_CODEBOOK_SIZE = 256
_SPLATS_PER_CENTROID = 3
_FEWEST_CENTROIDS = 1024


class _Archive:
    def __init__(self, count: int) -> None:
        self.meta: dict[str, Any] = {"version": 2, "asset": {"generator": "raykiln"}}
        self.meta["count"] = count
        self._width = 4 * math.ceil(math.sqrt(count) / 4)
        self._images: dict[str, bytes] = {}

    def add_image(self, attribute: str, name: str, pixels: np.ndarray, width: int = 0) -> None:
        """`pixels` is (N, 2 to 4). Missing channels are 0, and a missing alpha is opaque."""
        height = math.ceil(len(pixels) / width) if width else self._height(len(pixels))
        rgba = np.full((height * (width or self._width), 4), (0, 0, 0, 255), np.uint8)
        rgba[: len(pixels), : pixels.shape[1]] = pixels
        file = io.BytesIO()
        # Without `exact`, the encoder may change the colour of transparent pixels.
        image = Image.fromarray(rgba.reshape(height, -1, 4))
        image.save(file, "WEBP", lossless=True, exact=True, quality=25, method=2)
        self._images[f"{name}.webp"] = file.getvalue()
        self.meta.setdefault(attribute, {}).setdefault("files", []).append(f"{name}.webp")

    def _height(self, count: int) -> int:
        return 4 * math.ceil(count / self._width / 4)

    def add_codebook(
        self, attribute: str, values: Tensor, weights: Tensor, size: float
    ) -> np.ndarray:
        """Fits about `size` levels to `values` (N, D), and returns the level of each."""
        size = round(min(max(size, 2), _CODEBOOK_SIZE))
        levels, numbers = scalar_codebook(values.numpy(), weights[:, None].numpy(), size)
        padded = np.pad(levels, (0, _CODEBOOK_SIZE - size), mode="edge")
        self.meta[attribute] = {"codebook": padded.round(6).tolist()}
        return numbers

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        members = {META: json.dumps(self.meta, separators=(",", ":")).encode(), **self._images}
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in members.items():
                archive.writestr(zipfile.ZipInfo(name), data)  # undated, so that it is repeatable
        return file.getvalue()


def encode_sog(contents: Contents, rounding: Rounding) -> bytes:
    order = torch.from_numpy(packing.morton_order(contents.splats.means.numpy()))
    splats = contents.splats.select(order)
    rounding = rounding.select(order)
    weights = rounding.relative_importance()
    levels = _CODEBOOK_SIZE / rounding.coarseness
    archive = _Archive(len(splats))
    if splats.antialiased:
        archive.meta["model"] = "antialiased"
    if contents.record:
        archive.meta["raykiln"] = json.loads(contents.record)

    _add_means(archive, splats, rounding)
    scales = archive.add_codebook("scales", splats.log_scales, weights, levels)
    archive.add_image("scales", "scales", scales)
    largest, others = packing.smallest_three(splats.rotations.numpy())
    turns = np.column_stack([packing.to_bytes(127.5 * (others + 1)), FIRST_ROTATION_TAG + largest])
    archive.add_image("quats", "quats", turns)
    sh_dc = splats.sh[:, 0]
    if splats.sh_degree:
        sh_dc = rounding.refit_sh(splats.sh, _add_sh_rest(archive, splats, rounding))[:, 0]
    colours = archive.add_codebook("sh0", sh_dc, weights, levels)
    opacities = packing.opacity_bytes(splats.opacity_logits)
    archive.add_image("sh0", "sh0", np.column_stack([colours, opacities]))
    return archive.to_bytes()


def _add_means(archive: _Archive, splats: Splats, rounding: Rounding) -> None:
    means = splats.means.double().numpy()
    logarithms = np.sign(means) * np.log1p(np.abs(means))
    low = logarithms.min(0)
    high = logarithms.max(0)
    # The logarithm shrinks far splats. The low bits that their sizes do not call for stay zero.
    shrunk = splats.log_scales.exp() / (1 + splats.means.abs().amax(1, keepdim=True))
    steps = 65535 * rounding.position_step(shrunk) / np.maximum(high - low, 1e-30)
    steps = 2 ** np.floor(np.log2(steps.clip(1, 256)))
    levels = np.rint(65535 * packing.fractions_of(logarithms, low, high) / steps) * steps
    words = levels.clip(0, 65535).astype(np.uint16)
    archive.meta["means"] = {"mins": low.tolist(), "maxs": high.tolist()}
    archive.add_image("means", "means_l", words & 255)
    archive.add_image("means", "means_u", words >> 8)


def _add_sh_rest(archive: _Archive, splats: Splats, rounding: Rounding) -> Tensor:
    """Returns the terms past the first (N, K, 3), as a reader will get them."""
    sh_rest = splats.sh[:, 1:]
    terms = sh_rest.shape[1]
    weights = rounding.relative_importance()
    # Splats are alike if they look alike from where they are seen, once the first term has
    # made up for what it can.
    metric = rounding.sh_metric(terms + 1)
    remaining = metric[1:, 1:] - metric[1:, :1] * metric[:1, 1:] / metric[0, 0]
    looks = (torch.linalg.cholesky(remaining).T @ sh_rest).flatten(1)
    most = min(max(len(splats) / _SPLATS_PER_CENTROID, _FEWEST_CENTROIDS), MAX_CENTROIDS)
    labels = cluster_rows(looks, weights, math.ceil(most / rounding.coarseness))
    count = int(labels.max()) + 1
    centroids = cluster_means(sh_rest.flatten(1), weights, labels, count)
    totals = labels.bincount(weights)
    numbers = archive.add_codebook("shN", centroids, totals, 128 / rounding.coarseness)
    archive.meta["shN"] |= {"count": count, "bands": splats.sh_degree}
    archive.add_image("shN", "shN_centroids", numbers.reshape(-1, 3), CENTROIDS_PER_ROW * terms)
    archive.add_image("shN", "shN_labels", torch.stack([labels % 256, labels // 256], 1).numpy())
    codebook = torch.tensor(archive.meta["shN"]["codebook"])
    return codebook[numbers][labels].view_as(sh_rest)
