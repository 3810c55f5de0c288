"""Data-parallel steps: each rank has a replica of the model, and all apply the same gradients."""

import torch
from torch import Tensor

from raykiln.ops.adam import SampleGradients
from raykiln.ops.fused import Gradients
from raykiln.runtime.ranks import Ranks


def sum_gradients(gradients: Gradients, ranks: Ranks, limit: int | None = None) -> Gradients:
    """The sum of all ranks' gradients. A table's travels as samples, which are far smaller.

    With a `limit` on each rank's samples, the host need not wait for a GPU to count them.
    """
    dense = gradients.dense
    sparse = gradients.sparse
    # The ranks' sample counts ride along, each in a place of its own.
    counts = dense[0].new_zeros(ranks.count)
    if sparse:
        counts[ranks.rank] = sparse.counts.sum()
    parts = [*(gradient.flatten() for gradient in dense), counts]
    *sums, counts = ranks.sum(torch.cat(parts)).split([len(part) for part in parts])
    dense = [total.view_as(gradient) for total, gradient in zip(sums, dense, strict=True)]
    if sparse:
        capacity = ((limit or int(counts.max())) // 16 + 1) * 16  # the op takes multiples of 16
        # A GPU has one part, which is sent whatever its count.
        sent = [min(sparse.points.shape[2], capacity)] if limit else sparse.counts.tolist()
        points, features = _packed(sparse, sent, capacity)
        counts = counts.clamp_max(capacity).int()
        sparse = SampleGradients(ranks.gather(points), ranks.gather(features), counts)
    return gradients._replace(dense=dense, sparse=sparse)


def _packed(samples: SampleGradients, counts: list[int], capacity: int) -> tuple[Tensor, Tensor]:
    """So many samples from each part, as one part."""
    _, levels, _, width = samples.features.shape
    points = samples.points.new_zeros(3, capacity)
    features = samples.points.new_zeros(levels, capacity, width)
    filled = 0
    for part, count in enumerate(counts):
        points[:, filled : filled + count] = samples.points[part, :, :count]
        features[:, filled : filled + count] = samples.features[part, :, :count]
        filled += count
    return points, features
