"""How near NeuS's surfaces are to the truth: on the demo scene, and on DTU's skull.

python benchmarks/surfaces.py DATA_ROOT [--scenes demo dtu] [--seconds S] [--keep FOLDER]

The demo scene is trained for 120 s and the skull for 300 s, unless --seconds is given. For
comparison, the demo scene is also meshed from as long a run of ngp. --keep leaves the runs, the
meshes and pictures of the skull's normals in a folder, to be looked at.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import trimesh
from measure import add_split_option, raykiln, row, scene_for
from mesh import DEMO_BOX
from scipy.spatial import KDTree

from raykiln.api.load import load_model, scene_of
from raykiln.data.pixels import read_frame
from raykiln.demo_scene import ensure_demo_scene
from raykiln.demo_scene.orrery import orrery
from raykiln.demo_scene.tracer import distance_to, surface_points
from raykiln.evaluation.metrics import psnr
from raykiln.evaluation.protocol import composite

SECONDS = {"demo": 120, "dtu": 300}
MOST_CHAMFER = 0.43
"""Half of the 0.86 voxels of the first release's density mesh."""


def trained(data, model, seconds, run):
    return raykiln("train", data, "--out", run, "--model", model, "--seconds", seconds)["run"]


def errors_of(run):
    """The Chamfer distance in voxels, and the percentage of the area within 30° of the truth."""
    report = raykiln("mesh", run, "--out", f"{run}.ply", "--box", *DEMO_BOX)
    mesh = trimesh.load(report["out"], process=False)
    solids = orrery()
    points, faces = trimesh.sample.sample_surface(mesh, 1_000_000, seed=0)
    to_mesh = KDTree(points).query(surface_points(solids, 2_000_000))[0].mean()
    points = points[::20]
    to_truth = np.abs(distance_to(solids, points)).mean()
    arms = 1e-3 * np.eye(3)
    slopes = [distance_to(solids, points + arm) - distance_to(solids, points - arm) for arm in arms]
    along = (np.transpose(slopes) * mesh.face_normals[faces[::20]]).sum(1)
    agree = along > np.cos(np.radians(30)) * np.linalg.norm(slopes, axis=0)
    return (to_truth + to_mesh) / 2 / report["voxel"], 100 * agree.mean()


def demo(seconds, folder):
    data = folder / "demo"
    ensure_demo_scene(data)
    chamfer, aligned = errors_of(trained(data, "neus", seconds, folder / "demo-neus"))
    row("demo, neus: Chamfer distance at 256³", chamfer, "voxel", at_most=MOST_CHAMFER)
    row("  area within 30° of the true normal", aligned, "%", at_least=97)
    chamfer, aligned = errors_of(trained(data, "ngp", seconds, folder / "demo-ngp"))
    row("demo, ngp: Chamfer distance at 256³", chamfer, "voxel")
    row("  area within 30° of the true normal", aligned, "%")


def dtu(data, split, seconds, folder):
    data, split = scene_for(data, split, folder)
    run = trained(data, "neus", seconds, folder / "dtu-neus")
    model = load_model(run)
    scores = []
    overlaps = []
    for frame in scene_of(model.scene_info, None).split(split):
        rgba = read_frame(frame)
        mask = rgba[..., 3] >= 128
        picture = model.render(frame.camera)
        covered = picture.opacity >= 0.5
        # On black, as in NeuS's paper. Where the model is clear inside a mask, it loses by it.
        black = (0, 0, 0)
        scores.append(psnr(picture.to_uint8(black), composite(rgba, black), mask))
        overlaps.append((covered & mask).sum() / (covered | mask).sum())
    row("dtu_scan65: PSNR inside the masks", statistics.fmean(scores), "dB", at_least=30)
    row(
        "  silhouettes' intersection over union", 100 * statistics.fmean(overlaps), "%", at_least=98
    )
    raykiln("mesh", run, "--out", f"{run}.ply")
    raykiln("render", run, "--out", f"{run}-normals", "--normals", "--frames", 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scenes", nargs="*", choices=list(SECONDS), default=list(SECONDS))
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the seconds")
    parser.add_argument("--keep", type=Path)
    add_split_option(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        if "demo" in arguments.scenes:
            demo((arguments.seconds or SECONDS["demo"]) * arguments.scale, folder)
        if "dtu" in arguments.scenes:
            seconds = (arguments.seconds or SECONDS["dtu"]) * arguments.scale
            dtu(arguments.data / "dtu_scan65", arguments.split, seconds, folder)


if __name__ == "__main__":
    main()
