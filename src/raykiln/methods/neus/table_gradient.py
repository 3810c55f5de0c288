"""The last step of the backward pass: from distances and blended features to the hash table."""

import torch
from torch import Tensor

from raykiln.methods.neus.opacity import Spread
from raykiln.ops.adam import SampleGradients
from raykiln.ops.hashgrid import FEATURES


@torch.no_grad()
def table_gradient(
    points: Tensor, by_distances: Tensor, gains: Tensor, by_features: Tensor, spread: Spread
) -> SampleGradients:
    """`points` (N, 3) begin with the samples of `spread`. Only a distance was read at the rest.

    `by_distances` is (N,), and `by_features` (C, levels·4) is of each crossing's blend.
    """
    count = len(points)
    capacity = (count // 16 + 1) * 16
    columns = points.new_zeros(3, capacity)
    columns[:, :count] = points.T
    blended = len(spread.owners)
    features = points.new_empty(len(gains), capacity, FEATURES)
    by_level = by_features.unflatten(1, (-1, FEATURES)).transpose(0, 1).contiguous()
    # Whole rows of one shape multiply several times faster than a broadcast over four values.
    shares = spread.shares.repeat_interleave(FEATURES).view(-1, FEATURES)
    as_first = points.new_zeros(capacity, FEATURES)
    as_first[:count, 0] = by_distances
    for level, gain, of_crossings in zip(features, gains, by_level, strict=True):
        torch.mul(as_first, gain, out=level)
        level[:blended].addcmul_(of_crossings.index_select(0, spread.owners), shares)
    counts = torch.tensor([count], dtype=torch.int32, device=points.device)
    return SampleGradients(columns[None], features[None], counts)
