"""svox's and volrend's file, plain or compressed. docs/octrees.md lists the keys."""

import re
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.placement import IDENTITY
from raykiln.octree.archive import Archive, open_archive
from raykiln.octree.deflate import save_deflated
from raykiln.octree.extras import check_version, extra_arrays, read_panorama, read_scene_info
from raykiln.octree.ndc_file import in_model_space, read_ndc, write_side_file
from raykiln.octree.tree import HALF_MAX, Basis, Codebook, Octree, box_of, keep_nodes, node_levels
from raykiln.octree.world_keys import cube_transform_in_model, to_world_keys
from raykiln.ops.trace import MAX_LEVELS, MAX_TERMS
from raykiln.protocols import SceneInfo
from raykiln.runs.files import replacing

CODEBOOK_ROWS = 65536
"""volrend assumes this many."""

_FORMAT = re.compile(r"RGBA|SH(?:1|4|9|16|25)|A?SG[1-9]\d{0,3}")
_LOBE_WIDTHS = {"SG": 4, "ASG": 11}
_CUBE = (2, 2, 2)


def read_octree(path: Path) -> Octree:
    """Everything is checked, so that kernels may trust the result."""
    with open_archive(path) as archive:
        check_version(archive)
        cells, used = _read_nodes(archive)
        basis, terms = _read_format(archive)
        scale, offset = _read_cube_transform(archive)
        box = box_of(torch.from_numpy(np.stack([scale, offset])))
        ndc, implied = read_ndc(archive) or (None, SceneInfo(box, (0.0, 0.0, 1.0), ()))
        scene_info = read_scene_info(archive, implied)
        placement = IDENTITY if ndc else scene_info.placement  # NDC has no units, and no origin
        cube_transform = torch.from_numpy(cube_transform_in_model(scale, offset, placement))
        lobes = None
        if basis in _LOBE_WIDTHS:
            shape = terms, _LOBE_WIDTHS[basis]
            lobes = torch.from_numpy(archive.read_finite("extra_data", shape))
        read_leaves = _read_compressed if "quant_colors" in archive else _read_plain
        is_leaf = ((cells == 0) & used[:, None]).flatten()
        unit = placement.unit
        filled, density, coefficients, codebook = read_leaves(archive, is_leaf, terms, unit)
        cells.view(-1)[filled] = ~torch.arange(len(density), dtype=torch.int32)
        cells = cells if used.all() else keep_nodes(cells, used)
        panorama = read_panorama(archive)
    return Octree(
        cells,
        density.float(),
        coefficients,
        cube_transform,
        scene_info,
        basis,
        lobes,
        panorama,
        codebook,
        ndc and in_model_space(ndc, scene_info.placement),
    )


def _read_nodes(archive: Archive) -> tuple[Tensor, Tensor]:
    """Cells with no leaves yet, and which nodes the root reaches: svox leaves freed ones in."""
    offsets = archive.read("child", "iu", (None, *_CUBE)).reshape(-1, 8)
    count = len(offsets)
    if not count:
        raise archive.fault("child", "has no nodes")
    cells = np.zeros((count, 8), np.int32)
    used = np.zeros(count, bool)
    nodes = np.zeros(1, np.int64)
    reached = 0
    for _ in range(MAX_LEVELS):
        used[nodes] = True
        reached = reached + len(nodes)
        if np.count_nonzero(used) != reached:
            raise archive.fault("child", "gives a node two parents")
        rows = offsets[nodes].astype(np.int64)
        for wrong, how in (rows < 0, "backwards"), (rows >= count - nodes[:, None], "out of range"):
            if wrong.any():
                raise archive.fault("child", f"points {how} at node {nodes[wrong.any(1)][0]}")
        cells[nodes] = children = np.where(rows > 0, rows + nodes[:, None], 0)
        if not len(nodes := children[rows > 0]):
            return torch.from_numpy(cells), torch.from_numpy(used)
    raise archive.fault("child", f"is deeper than the limit of {MAX_LEVELS} levels")


def _read_format(archive: Archive) -> tuple[Basis, int]:
    width = int(archive.read("data_dim", "iu", ()))
    key = "data_dim"
    name = "RGBA" if width == 4 else f"SH{(width - 1) // 3}"
    if "data_format" in archive:
        key = "data_format"
        text = archive.read("data_format", "US", ()).item()
        name = text.decode(errors="replace") if isinstance(text, bytes) else text
    if not _FORMAT.fullmatch(name):
        known = "RGBA, SH1, SH4, SH9, SH16, SH25, SG<n> or ASG<n>"
        raise archive.fault(key, f"means {name[:20]!r}, which is not {known}")
    basis = name.rstrip("0123456789")
    terms = int(name.removeprefix(basis) or 1)
    if terms > MAX_TERMS:
        raise archive.fault(key, f"has over the limit of {MAX_TERMS} basis functions")
    if width != 3 * terms + 1:
        raise archive.fault("data_dim", f"must be {3 * terms + 1} for {name}, not {width}")
    return cast(Basis, basis), terms


def _read_cube_transform(archive: Archive) -> tuple[np.ndarray, np.ndarray]:
    """The float64 scale and offset from the world to the unit cube."""
    legacy = "invradius3" not in archive and "invradius" in archive
    key, shape = ("invradius", ()) if legacy else ("invradius3", (3,))
    scale = archive.read_finite(key, shape, np.float64) * np.ones(3)
    if not ((scale > 1e-12) & (scale < 1e12)).all():
        raise archive.fault(key, "must be from 1e-12 to 1e12")
    return scale, archive.read_finite("offset", (3,), np.float64)


def _read_floats(archive: Archive, key: str, shape: tuple[int | None, ...]) -> Tensor:
    array = archive.read(key, "f", shape)
    return torch.from_numpy(array if array.itemsize <= 4 else array.astype(np.float32))


def _to_half(archive: Archive, key: str, values: Tensor) -> Tensor:
    """A density too great for half precision is saved as infinity by svox, so that is allowed."""
    if values.numel() and values.max().isnan():
        raise archive.fault(key, "holds NaN")
    return values.clamp_(-HALF_MAX, HALF_MAX).half()


def _read_plain(
    archive: Archive, is_leaf: Tensor, terms: int, unit: float
) -> tuple[Tensor, Tensor, Tensor, Codebook | None]:
    data = _read_floats(archive, "data", (len(is_leaf) // 8, *_CUBE, 3 * terms + 1)).flatten(0, 3)
    filled = (is_leaf & data.any(1)).nonzero()[:, 0]
    values = data.index_select(0, filled)
    values[:, -1] *= unit
    values = _to_half(archive, "data", values)
    return filled, values[:, -1], values[:, :-1].unflatten(1, (3, terms)), None


def _read_compressed(
    archive: Archive, is_leaf: Tensor, terms: int, unit: float
) -> tuple[Tensor, Tensor, Tensor, Codebook | None]:
    nodes = len(is_leaf) // 8, *_CUBE
    density = _read_floats(archive, "sigma", nodes).flatten()
    filled = (is_leaf & (density != 0)).nonzero()[:, 0]
    colours = _read_floats(archive, "quant_colors", (None, None, 3))
    quantised, size, _ = colours.shape
    if not (0 < quantised <= terms and 0 < size <= CODEBOOK_ROWS):
        limits = f"1 to {terms} codebooks of 1 to {CODEBOOK_ROWS} rows"
        raise archive.fault("quant_colors", f"must have {limits}, not {quantised} of {size}")
    rows = archive.read("quant_map", "u", (quantised, *nodes)).reshape(quantised, -1)
    rows = rows.take(filled.numpy(), axis=1)
    if rows.max(initial=0) >= size:
        raise archive.fault("quant_map", "points past the end of its codebook")
    colours = _to_half(archive, "quant_colors", colours)
    codebook = Codebook(colours, torch.from_numpy(rows.astype(np.uint16)))
    coefficients = codebook.decode()
    if quantised < terms:
        retained = _read_floats(archive, "data_retained", (terms - quantised, *nodes, 3))
        retained = _to_half(archive, "data_retained", retained.flatten(1, 4)[:, filled])
        coefficients = torch.cat([retained.permute(1, 2, 0), coefficients], dim=-1)
    return filled, _to_half(archive, "sigma", density[filled] * unit), coefficients, codebook


def write_octree(path: Path, tree: Octree) -> None:
    """In the compressed form if the tree has a codebook."""
    with replacing(path) as partial, partial.open("wb") as file:
        save_octree(file, tree)
    write_beside(path, tree)


def write_beside(path: Path, tree: Octree) -> None:
    """What volrend needs beside the tree's file, if anything."""
    if tree.ndc:
        write_side_file(path, tree.ndc, tree.scene_info.placement)


def save_octree(file: IO[bytes], tree: Octree) -> None:
    numbers = torch.arange(len(tree.cells), dtype=torch.int32)[:, None]
    arrays: dict[str, Any] = {
        "data_dim": np.int64(3 * tree.terms + 1),
        "data_format": "RGBA" if tree.basis == "RGBA" else f"{tree.basis}{tree.terms}",
        "child": torch.where(tree.cells > 0, tree.cells - numbers, 0).view(-1, *_CUBE).numpy(),
        "invradius3": tree.cube_transform[0].numpy(),
        "offset": tree.cube_transform[1].numpy(),
        **({} if tree.lobes is None else {"extra_data": tree.lobes.contiguous().numpy()}),
        **extra_arrays(tree),
    }
    arrays |= _compressed_arrays(tree, tree.codebook) if tree.codebook else _plain_arrays(tree)
    save = save_deflated if tree.codebook else np.savez
    arrays = to_world_keys(arrays, tree.scene_info.placement, in_ndc=tree.ndc is not None)
    save(file, **arrays)


def _by_cell(tree: Octree, values: Tensor) -> np.ndarray:
    """Values (L, ...) of the leaves, as (n, 2, 2, 2, ...) with zeros elsewhere."""
    padded = torch.cat([values.new_zeros(1, *values.shape[1:]), values]).numpy()
    return padded.take(tree.cells.neg().clamp_min(0).view(-1, *_CUBE).numpy(), axis=0)


def _half_density(tree: Octree) -> Tensor:
    return tree.density.clamp_max(HALF_MAX).half()


def _plain_arrays(tree: Octree) -> dict[str, Any]:
    levels = node_levels(tree.cells)
    flat = tree.cells.flatten()
    parent_depth = torch.zeros(len(tree.cells), 2, dtype=torch.int32)
    parent_depth[flat[flat > 0], 0] = (flat > 0).nonzero()[:, 0].int()
    for depth, nodes in enumerate(levels):
        parent_depth[nodes, 1] = depth
    values = torch.cat([tree.coefficients.flatten(1), _half_density(tree)[:, None]], dim=1)
    return {
        "data": _by_cell(tree, values),
        "parent_depth": parent_depth.numpy(),
        "n_internal": np.int64(len(tree.cells)),
        "n_free": np.int64(0),
        "depth_limit": np.int64(len(levels) - 1),
        "geom_resize_fact": np.float64(1),
    }


def _compressed_arrays(tree: Octree, codebook: Codebook) -> dict[str, Any]:
    quantised, size, _ = codebook.colours.shape
    arrays = {
        "sigma": _by_cell(tree, _half_density(tree)),
        "quant_colors": np.pad(
            codebook.colours.numpy(), [(0, 0), (0, CODEBOOK_ROWS - size), (0, 0)]
        ),
        "quant_map": np.stack([_by_cell(tree, rows) for rows in codebook.rows]),
    }
    if retained := tree.coefficients.unbind(-1)[:-quantised]:
        arrays["data_retained"] = np.stack([_by_cell(tree, term) for term in retained])
    return arrays
