"""Data-parallel steps: each rank has a replica of the model, and all apply the same gradients."""

import torch
from torch import Tensor

from raykiln.ops.adam import SampleGradients
from raykiln.ops.fused import Gradients
from raykiln.training.team import Team
from raykiln.volume.model import Model


def exchange(gradients: Gradients, team: Team) -> Gradients:
    """The sum of all ranks' gradients. A table's travels as samples, which are far smaller."""
    if team.size == 1:
        return gradients
    dense, sparse = gradients.dense, gradients.sparse
    # The ranks' sample counts ride along, each in a place of its own.
    counts = dense[0].new_zeros(team.size)
    if sparse:
        counts[team.rank] = sparse.counts.sum()
    parts = [*(gradient.flatten() for gradient in dense), counts]
    *sums, counts = team.sum(torch.cat(parts)).split([len(part) for part in parts])
    dense = [total.view_as(gradient) for total, gradient in zip(sums, dense, strict=True)]
    if sparse:
        points, features = _packed(sparse, (int(counts.max()) // 16 + 1) * 16)
        sparse = SampleGradients(team.gather(points), team.gather(features), counts.int())
    return gradients._replace(dense=dense, sparse=sparse)


def _packed(samples: SampleGradients, capacity: int) -> tuple[Tensor, Tensor]:
    """The filled samples of all parts, as one part."""
    _, levels, _, width = samples.features.shape
    points = samples.points.new_zeros(3, capacity)
    features = samples.points.new_zeros(levels, capacity, width)
    filled = 0
    for part, count in enumerate(samples.counts.tolist()):
        points[:, filled : filled + count] = samples.points[part, :, :count]
        features[:, filled : filled + count] = samples.features[part, :, :count]
        filled += count
    return points, features


def realign(model: Model, team: Team) -> bool:
    """Make the replicas equal to the leader's, if they are not. Says whether that was needed.

    Like CPUs never part. A GPU's atomics add in any order, so its replicas drift by rounding.
    """
    if team.size == 1:
        return False
    state = list(model.state_dict().values())
    (checksums,) = team.gather_numbers(int(torch.stack([*map(_checksum, state)]).sum()))
    if len(set(checksums)) == 1:
        return False
    for tensor in [*state, *(model.moments[name] for name in sorted(model.moments))]:
        team.follow(tensor)
    return True


def _checksum(tensor: Tensor) -> Tensor:
    """A wrapping sum of the bits, which is the same in any order."""
    bits = tensor.view(torch.int32) if tensor.dtype == torch.float32 else tensor.int()
    return bits.sum(dtype=torch.int32)
