"""Where an octree's leaves are."""

import torch
from torch import Tensor

_OCTANTS = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)
"""In the order of a node's cells."""


def leaf_centres(cells: Tensor, leaf_count: int) -> Tensor:
    """(L, 3), in the unit cube."""
    centres = torch.zeros(leaf_count, 3)
    nodes = torch.zeros(1, dtype=torch.int32)
    node_centres = torch.full((1, 3), 0.5)
    offset = 0.25
    while len(nodes):
        rows = cells[nodes]
        parents, octants = rows.nonzero(as_tuple=True)
        links = rows[parents, octants]
        cell_centres = node_centres[parents] + offset * _OCTANTS[octants]
        is_leaf = links < 0
        centres[~links[is_leaf]] = cell_centres[is_leaf]
        nodes = links[~is_leaf]
        node_centres = cell_centres[~is_leaf]
        offset /= 2
    return centres
