"""What makes a tree's arrays deflate well, within the file that every reader knows."""

import dataclasses
import zipfile
import zlib
from typing import IO, Any

import numpy as np
import torch
from numpy.lib import format as npy

from raykiln.octree.tree import Octree, node_levels


def save_deflated(file: IO[bytes], **arrays: Any) -> None:
    """As `numpy.savez_compressed`, but for `quant_map`, in which it looks only for runs of a byte.

    Other repeats there are chance, and take more bits to name than they save, and far longer to
    find. zipfile has no option for this, so its compressor is replaced before the first write.
    """
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                if key == "quant_map":
                    runs_only = zlib.compressobj(wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
                    member._compressor = runs_only  # type: ignore[attr-defined]
                npy.write_array(member, np.asarray(array), allow_pickle=False)


def depth_first(tree: Octree) -> Octree:
    """The same tree, with each node just before those below it, and leaves in their nodes' order.

    The file holds each child's distance from its parent, which is then mostly from 1 to 8. And
    leaves whose numbers are near are neighbours, whatever tool made the tree.
    """
    levels = node_levels(tree.cells)
    children = tree.cells.clamp_min(0)
    sizes = torch.zeros(len(children), dtype=torch.int32)  # the root's stays 0, for "no child"
    for nodes in reversed(levels[1:]):
        sizes[nodes] = 1 + sizes[children[nodes]].sum(1, dtype=torch.int32)
    numbers = torch.zeros_like(sizes)
    for nodes in levels[:-1]:
        rows = children[nodes]
        earlier = sizes[rows].cumsum(1, dtype=torch.int32) - sizes[rows]
        numbers[rows[rows > 0]] = (numbers[nodes, None] + 1 + earlier)[rows > 0]
    reached = torch.cat(levels)
    cells = tree.cells.new_empty(len(reached), 8)
    cells[numbers[reached]] = torch.where(children > 0, numbers[children], tree.cells)[reached]
    filled = cells < 0
    leaves = ~cells[filled]
    cells[filled] = ~torch.arange(len(leaves), dtype=torch.int32)
    density, coefficients = (
        values.index_select(0, leaves) for values in (tree.density, tree.coefficients)
    )
    return dataclasses.replace(
        tree, cells=cells, density=density, coefficients=coefficients, codebook=None
    )
