"""Has svox write a tree in NDC, and render rays of it, for tests/octree/test_ndc.py.

python -m tests.stored.make_svox_ndc

It needs the package `svox`, and uses nothing of raykiln. svox's PyTorch renderer is right only for
a cube and one ray at a time, and leaves it to its caller to take the rays to NDC.
"""

from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

STORED = Path(__file__).with_name("svox-ndc")
HEIGHT, WIDTH, FOCAL = 300, 400, 350
STEP = 1e-3


def llff_rows(random):
    """Five cameras that face much the same way, which is along none of the world's axes."""
    turn = Rotation.from_rotvec([0.5, -1.1, 0.3])
    axes = (turn * Rotation.from_rotvec(0.05 * random.normal(size=(5, 3)))).as_matrix()
    places = turn.apply(random.normal(size=(5, 3)) * [1.5, 1.5, 0.3]) + np.array([4, -7, 2])
    lenses = np.tile([HEIGHT, WIDTH, FOCAL], (5, 1))
    matrices = np.concatenate([axes, places[..., None], lenses[..., None]], axis=2)
    return np.column_stack([matrices.reshape(5, 15), random.uniform(9, 12, 5), np.full(5, 60)])


def recentring(rows):
    """The rotation (3, 3), centre and scale by which NeRF's loader moves LLFF's world."""
    down, _, back, centre, _ = rows[:, :15].reshape(-1, 3, 5).mean(0).T
    right = np.cross(-down, back)
    axes = np.stack([right, np.cross(back, right), back])
    return axes / np.linalg.norm(axes, axis=1)[:, None], centre, 1 / (0.75 * rows[:, 15:].min())


def make():
    import svox
    from svox.renderer import convert_to_ndc

    torch.manual_seed(0)
    random = np.random.default_rng(0)
    tree = svox.N3Tree(data_format="SH4", radius=1.5, init_refine=1, depth_limit=3)
    tree[2 * torch.rand(40, 3) - 1].refine()
    values = 2 * torch.randn(tree.n_leaves, 13)
    values[:, -1] = (values[:, -1] / 2).relu()
    tree[:] = values.half().float()
    STORED.mkdir(exist_ok=True)
    tree.save(str(STORED / "tree.npz"))
    rows = llff_rows(random)
    np.save(STORED / "tree_poses_bounds.npy", rows)

    matrices = rows[random.integers(5, size=60), :15].reshape(-1, 3, 5)
    sights = np.column_stack([random.uniform(-0.4, 0.4, (60, 2)), -np.ones(60)])
    directions = np.einsum("nij,nj->ni", matrices[..., :3], sights)
    directions /= np.linalg.norm(directions, axis=1)[:, None]
    origins = matrices[..., 3]
    axes, centre, scale = recentring(rows)
    views = torch.tensor(directions @ axes.T).float()
    starts = torch.tensor((origins - centre) @ axes.T * scale).float()
    rays = *convert_to_ndc(starts, views, FOCAL, WIDTH, HEIGHT), views
    renderer = svox.VolumeRenderer(tree, step_size=STEP)
    with torch.no_grad():
        rgb = [renderer(svox.Rays(*(part[[ray]] for part in rays))) for ray in range(60)]
    np.savez(STORED / "rays.npz", origins=origins, directions=directions, rgb=torch.cat(rgb))


if __name__ == "__main__":
    make()
