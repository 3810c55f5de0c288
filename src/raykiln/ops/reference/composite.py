"""Compositing in plain PyTorch: the rays are padded to one length, for a cumulative product."""

import torch
from torch import Tensor

from raykiln.ops.composite import owners_of


def composite(alphas: Tensor, offsets: Tensor, stop: float) -> Tensor:
    owners = owners_of(offsets)
    places = torch.arange(len(alphas), device=alphas.device) - offsets[owners]
    longest = int(places.max()) + 1 if len(alphas) else 0
    passed = alphas.new_ones(len(offsets) - 1, longest + 1)
    passed = passed.index_put((owners, places + 1), 1 - alphas).cumprod(dim=1)
    before = passed[owners, places]
    after = passed[owners, places + 1]
    return torch.where(before < stop, 0, torch.where(after < stop, before, before * alphas))
