"""Lego's meshing time and memory, and how far the demo scene's mesh is from its true surfaces.

python benchmarks/mesh.py DATA_ROOT [--lego-run RUN] [--demo-run RUN] [--resolutions 512 1024]

A run that is not given is trained first, for --seconds.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import trimesh
from measure import raykiln, row
from scipy.spatial import KDTree

from raykiln.demo_scene import write_demo_scene
from raykiln.demo_scene.orrery import orrery
from raykiln.demo_scene.tracer import distance_to, surface_points

MOST_SECONDS = {512: 120}
MOST_GB = {512: 3, 1024: 8}
DEMO_BOX = (-1.2, -1.2, -1.2, 1.2, 1.2, 1.2)
"""Fixed, so that a looser box cannot flatter a distance in voxels."""


def cost(run, resolution, scratch):
    report = raykiln("mesh", run, "--out", scratch / "lego.ply", "--resolution", resolution)
    name = f"lego at {resolution}³"
    row(f"{name}, faces", report["faces"] / 1e6, "M")
    row(f"{name}, time", report["wall_seconds"], "s", at_most=MOST_SECONDS.get(resolution))
    row(f"{name}, peak memory", report["peak_gb"], "GB", at_most=MOST_GB.get(resolution))


def accuracy(run, scratch):
    report = raykiln("mesh", run, "--out", scratch / "demo.ply", "--box", *DEMO_BOX)
    mesh = trimesh.load(report["out"], process=False)
    solids = orrery()
    voxel = report["voxel"]
    points, faces = trimesh.sample.sample_surface(mesh, 1_000_000, seed=0)
    to_mesh = KDTree(points).query(surface_points(solids, 2_000_000))[0].mean()
    points = points[::20]
    normals = voxel * mesh.face_normals[faces[::20]]
    to_truth = np.abs(distance_to(solids, points)).mean()
    outward = distance_to(solids, points + normals) > distance_to(solids, points - normals)
    row("demo at 256³, mesh to true surface", to_truth / voxel, "voxel")
    row("demo at 256³, true surface to mesh", to_mesh / voxel, "voxel")
    row("  their mean, the Chamfer distance", (to_truth + to_mesh) / 2 / voxel, "voxel", at_most=1)
    row("  area that faces outward", 100 * outward.mean(), "%")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--lego-run", type=Path)
    parser.add_argument("--demo-run", type=Path)
    parser.add_argument("--resolutions", type=int, nargs="*", default=[512, 1024])
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)

        def trained(data):
            run = scratch / f"{data.name}_run"
            return raykiln("train", data, "--out", run, "--seconds", arguments.seconds)["run"]

        # First, because a child's peak memory starts from this process's own.
        lego = arguments.lego_run
        for resolution in arguments.resolutions:
            lego = lego or trained(arguments.data / "lego")
            cost(lego, resolution, scratch)
        if not arguments.demo_run:
            write_demo_scene(scratch / "demo")
        accuracy(arguments.demo_run or trained(scratch / "demo"), scratch)


if __name__ == "__main__":
    main()
