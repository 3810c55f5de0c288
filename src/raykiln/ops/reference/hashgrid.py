"""Hash encoding in plain PyTorch."""

from collections.abc import Iterator

import torch
from torch import Tensor

from raykiln.ops.hashgrid import FEATURES, GridLayout


def _corners(points: Tensor, layout: GridLayout) -> Iterator[tuple[Tensor, Tensor]]:
    """For each level, the entries (N, 8) round each point and their trilinear weights (N, 8)."""
    unit = points.nan_to_num(0.0).clamp(0, 1).T
    pair = torch.arange(2, device=points.device)[:, None]
    for cells, stride_y, stride_z, mask, start, _ in layout.rows.tolist():
        position = unit * (cells - 1) + 0.5
        x, y, z = position.long()
        fraction = position.frac()
        rows = (x + (y + pair) * stride_y + (z + pair)[:, None] * stride_z) & mask
        entries = start + rows[:, :, None] + pair
        along_x, along_y, along_z = torch.stack([1 - fraction, fraction], dim=1)
        weights = (along_z[:, None] * along_y)[:, :, None] * along_x
        yield entries.flatten(0, 2).T.contiguous(), weights.flatten(0, 2).T.contiguous()


def forward(points: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    levels = [
        torch.nn.functional.embedding_bag(entries, table, per_sample_weights=weights, mode="sum")
        for entries, weights in _corners(points, layout)
    ]
    return torch.cat(levels, dim=1)


def backward(points: Tensor, gradient: Tensor, layout: GridLayout) -> Tensor:
    """The table's gradient (entries, 4), from that of the features (N, levels·4)."""
    result = gradient.new_zeros(FEATURES, layout.entries)
    levels = gradient.T.split(FEATURES)
    for (entries, weights), features in zip(_corners(points, layout), levels, strict=True):
        added = features[:, :, None] * weights
        result.scatter_add_(1, entries.view(1, -1).expand(FEATURES, -1), added.flatten(1))
    return result.T.contiguous()


@torch.enable_grad()
def point_gradients(points: Tensor, table: Tensor, gradient: Tensor, layout: GridLayout) -> Tensor:
    """(N, 3), from the gradient of the features of the first few levels."""
    points = points.detach().requires_grad_()
    total = 0 * points.sum()
    levels = gradient.unflatten(1, (-1, FEATURES)).unbind(1)
    for features, (entries, weights) in zip(levels, _corners(points, layout), strict=False):
        total = total + ((table.detach()[entries] * features[:, None]).sum(2) * weights).sum()
    return torch.autograd.grad(total, points)[0]
