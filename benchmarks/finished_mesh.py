"""A textured mesh's time, size and likeness to the photos, and whether the printable one is sound.

python benchmarks/finished_mesh.py RUN [--split val] [--keep FOLDER]

The targets are for dtu_scan65. Likeness is the PSNR inside the masks or the alpha. Photos with
neither are scored where the mesh covers them.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numba
import numpy as np
import torch
import trimesh
from measure import add_split_option, raykiln, row
from scipy.ndimage import map_coordinates

from raykiln import load
from raykiln.api.load import scene_of
from raykiln.data.pixels import read_frame
from raykiln.evaluation.metrics import psnr


@numba.njit
def rasterise(x, y, depth, faces, places, seen):
    """Write to `seen` (H, W, 3) the nearest face's 1 / depth and its place in the texture."""
    height, width, _ = seen.shape
    for a, b, c in faces:
        area = (x[b] - x[a]) * (y[c] - y[a]) - (y[b] - y[a]) * (x[c] - x[a])
        if not abs(area) > 0 or min(depth[a], depth[b], depth[c]) <= 0:
            continue
        rows = max(int(min(y[a], y[b], y[c])), 0), min(int(max(y[a], y[b], y[c])) + 1, height)
        columns = max(int(min(x[a], x[b], x[c])), 0), min(int(max(x[a], x[b], x[c])) + 1, width)
        for j in range(rows[0], rows[1]):
            for i in range(columns[0], columns[1]):
                u = ((x[c] - x[b]) * (j + 0.5 - y[b]) - (y[c] - y[b]) * (i + 0.5 - x[b])) / area
                v = ((x[a] - x[c]) * (j + 0.5 - y[c]) - (y[a] - y[c]) * (i + 0.5 - x[c])) / area
                w = 1 - u - v
                nearness = u / depth[a] + v / depth[b] + w / depth[c]
                if min(u, v, w) < 0 or nearness <= seen[j, i, 0]:
                    continue
                seen[j, i, 0] = nearness
                for k in range(2):
                    place = u * places[a, k] / depth[a] + v * places[b, k] / depth[b]
                    seen[j, i, 1 + k] = (place + w * places[c, k] / depth[c]) / nearness


def draw(mesh, camera):
    """uint8 (H, W, 3) on white, and the pixels that the mesh covers."""
    x, y, depth = (part.numpy() for part in camera.project(torch.tensor(mesh.vertices)))
    seen = np.zeros((camera.height, camera.width, 3))
    rasterise(x, y, depth, np.array(mesh.faces), np.array(mesh.visual.uv), seen)
    texture = np.array(mesh.visual.material.baseColorTexture, np.float32)
    places = np.array([1 - seen[..., 2], seen[..., 1]]) * len(texture) - 0.5
    planes = [map_coordinates(texture[..., k], places, order=1, mode="nearest") for k in range(3)]
    covered = seen[..., 0] > 0
    return np.where(covered[..., None], np.dstack(planes).round(), 255).astype(np.uint8), covered


def likeness(run, mesh, split, most_views):
    model = load(run)
    frames = scene_of(model.scene_info, None).split(split)
    of_model = []
    of_mesh = []
    for frame in frames[:: -(-len(frames) // most_views)]:
        photo = read_frame(frame)
        drawn, covered = draw(mesh, frame.camera)
        opaque = photo[..., 3] == 255
        inside = covered if opaque.all() else opaque
        of_model.append(psnr(model.render(frame.camera).to_uint8(), photo[..., :3], inside))
        of_mesh.append(psnr(drawn, photo[..., :3], inside))
    row(f"  PSNR on {len(of_mesh)} {split} views", statistics.fmean(of_mesh), "dB")
    loss = statistics.fmean(of_model) - statistics.fmean(of_mesh)
    row("  below the model's", loss, "dB", at_most=4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--keep", type=Path, help="where to leave the meshes")
    parser.add_argument("--resolution", type=int, default=256)
    parser.add_argument("--views", type=int, default=8)
    add_split_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        command = "mesh", options.run, "--resolution", options.resolution, "--faces", 50_000
        textured = raykiln(*command, "--out", folder / "textured.glb", "--texture", 2048)
        printable = raykiln(*command, "--out", folder / "printable.stl", "--watertight")

        row("50,000 faces with a 2,048 texture", textured["wall_seconds"], "s", at_most=60)
        row("  peak memory", textured["peak_gb"], "GB")
        row("  the GLB", Path(textured["out"]).stat().st_size / 1e6, "MB", at_most=5)
        mesh = trimesh.load(textured["out"], process=False, force="mesh")
        likeness(options.run, mesh, options.split, options.views)

        solid = trimesh.load(printable["out"])
        _, faces_at_edges = np.unique(solid.edges_sorted, axis=0, return_counts=True)
        row("the watertight STL", printable["wall_seconds"], "s")
        row("  pieces", solid.body_count, "", at_most=1)
        row("  edges without just two faces", (faces_at_edges != 2).sum(), "", at_most=0)


if __name__ == "__main__":
    main()
