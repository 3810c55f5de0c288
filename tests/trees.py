"""Small octrees of every kind, made from a formula."""

import dataclasses

import torch

from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera, Rays
from raykiln.geometry.ndc import Ndc
from raykiln.octree.panorama import Panorama
from raykiln.octree.tree import Codebook, Octree, cube_transform_of
from raykiln.octree.voxels import build_cells, coordinates
from raykiln.protocols import SceneInfo

CUBE = Bounds((-1.0, -1.0, -1.0), (1.0, 1.0, 1.0))
OBLONG = Bounds((-0.9, -0.5, -0.4), (1.1, 0.7, 0.5))
FORMATS = ("RGBA", "SH1", "SH4", "SH9", "SH16", "SH25", "SG7", "ASG3")
KINDS = (*FORMATS, "oblong", "uneven", "compressed", "retained", "panorama", "empty", "ndc")


def tree_camera(size=(64, 48)):
    return Camera.looking_at((2.6, -1.9, 1.4), (0, 0, 0), size=size, fov_degrees=45)


def rays_at(box, count, seed=0):
    """Rays from inside and outside the box, most of which cross it."""
    random = torch.Generator().manual_seed(seed)
    centre, size = torch.tensor(box.centre).float(), torch.tensor(box.size).float()
    origins = centre + size * torch.randn(count, 3, generator=random)
    targets = centre + size * torch.randn(count, 3, generator=random) * 0.25
    return Rays(origins, torch.nn.functional.normalize(targets - origins))


def ball_tree(data_format="SH9", levels=4, box=CUBE):
    """A soft ball with a notch, whose colour changes with place and with the direction of view."""
    random = torch.Generator().manual_seed(0)
    codes = torch.arange(8**levels, dtype=torch.int32)
    points = (coordinates(codes) + 0.5) / 2 ** (levels - 1) - 1
    inside = (points.norm(dim=1) < 0.85) & ~(points > 0.1).all(1)
    points = points[inside]
    basis = data_format.rstrip("0123456789")
    terms = int(data_format.removeprefix(basis) or 1)
    waves = torch.randn(3, 3 * terms, generator=random) * 2
    coefficients = torch.sin(points @ waves).view(-1, 3, terms)
    coefficients *= {"SH": 1.5, "RGBA": 2}.get(basis, 3 * terms)
    coefficients[..., 0] += 4 * points
    density = (6 + 5 * torch.sin(4 * points.sum(1))).half().float()
    axes = torch.linalg.qr(torch.randn(terms, 3, 3, generator=random)).Q.flatten(1)
    sharpness = 1 + 3 * torch.rand(terms, 2, generator=random)
    lobes = {
        "SG": torch.cat([sharpness[:, :1], axes[:, :3]], dim=1),
        "ASG": torch.cat([sharpness, axes], dim=1),
    }.get(basis)
    scene_info = SceneInfo(box, (0.0, 0.0, 1.0), (tree_camera(),))
    cells = build_cells(codes[inside], levels)
    return Octree(
        cells, density, coefficients.half(), cube_transform_of(box), scene_info, basis, lobes
    )


def uneven(tree):
    """Filled leaves at two depths: every third node of the last level becomes its first leaf."""
    cells = tree.cells.clone()
    inner = (cells > 0).nonzero()[::3]
    for node, slot in inner.tolist():
        below = tree.cells[cells[node, slot]]
        if (below <= 0).all():
            cells[node, slot] = below[below < 0][0]
    keep = torch.zeros(tree.leaf_count, dtype=torch.bool)
    reached = cells[[0, *cells[cells > 0].tolist()]]
    keep[~reached[reached < 0]] = True
    return dataclasses.replace(tree, cells=cells).pruned(keep)


def with_codebook(tree, retained=0):
    """Compressed without loss, since a small tree has fewer leaves than a codebook has rows."""
    colours = tree.coefficients[..., retained:].permute(2, 0, 1).flip(1)
    rows = torch.arange(tree.leaf_count).flip(0).expand(len(colours), -1).to(torch.uint16)
    return dataclasses.replace(tree, codebook=Codebook(colours, rows))


def with_panorama(tree):
    v, u = torch.meshgrid(torch.arange(16), torch.arange(32), indexing="ij")
    pixels = torch.stack([8 * u, 16 * v, 255 * ((u // 2 + v // 2) % 2)], dim=-1).to(torch.uint8)
    return dataclasses.replace(tree, panorama=Panorama(pixels, torch.tensor([0.1, 0, -0.2, 5])))


def in_ndc(tree):
    """The same leaves, spread through a frustum near that of `tree_camera`."""
    pose = Camera.looking_at((2.4, -2.1, 1.2), (0, 0.1, 0), up=(0.2, 0, 1)).world_from_camera
    return dataclasses.replace(tree, ndc=Ndc(pose, 40, 30, 50, near=1.5))


def make_tree(kind):
    """One of KINDS."""
    if kind in FORMATS:
        return ball_tree(kind)
    tree = ball_tree(box=OBLONG if kind == "oblong" else CUBE)
    return {
        "oblong": lambda: tree,
        "uneven": lambda: uneven(tree),
        "compressed": lambda: with_codebook(tree),
        "retained": lambda: with_codebook(tree, retained=1),
        "panorama": lambda: with_panorama(tree),
        "ndc": lambda: in_ndc(tree),
        "empty": lambda: tree.pruned(tree.density < 0),
    }[kind]()
