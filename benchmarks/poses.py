"""Finds fox's poses from its photos alone, and compares them with the supplied ones.

python benchmarks/poses.py DATA_FOLDER [--scene beer] [--shuffle] [--keep FOLDER]
"""

import argparse
import os
import random
import shutil
import tempfile
from pathlib import Path

import numpy as np
from measure import row

from raykiln.api.poses import poses
from raykiln.data.read import read_scene_quietly
from raykiln.settings.data import DataSettings


def pose_errors(found: np.ndarray, supplied: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Degrees, and shares of the cameras' spread, after the similarity that fits best."""
    ours, theirs = (each[:, :3, 3] - each[:, :3, 3].mean(0) for each in (found, supplied))
    left, _, right = np.linalg.svd((supplied[:, :3, :3] @ found[:, :3, :3].mT).sum(0))
    turn = left @ right
    ours, theirs = ours @ turn.T / ours.std(), theirs / theirs.std()
    cosines = ((turn @ found[:, :3, :3] * supplied[:, :3, :3]).sum((1, 2)) - 1) / 2
    return np.degrees(np.arccos(cosines.clip(-1, 1))), np.sqrt(((ours - theirs) ** 2).mean(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scene", default="fox")
    parser.add_argument("--shuffle", action="store_true", help="hide the photos' order")
    parser.add_argument("--keep", type=Path, help="where to leave the data set, to train on it")
    arguments = parser.parse_args()
    frames = list(read_scene_quietly(arguments.data / arguments.scene, DataSettings()).frames)
    if arguments.shuffle:
        random.Random(0).shuffle(frames)
    supplied = {f"{number:04}": frame for number, frame in enumerate(frames)}
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in supplied.items():
            shutil.copyfile(frame.image, Path(folder) / f"{name}{frame.image.suffix}")
        report = poses(folder, arguments.keep or Path(folder) / "posed")
        found = read_scene_quietly(report.out, DataSettings()).frames
    degrees, shares = pose_errors(
        np.stack([frame.camera.world_from_camera for frame in found]),
        np.stack([supplied[frame.name].camera.world_from_camera for frame in found]),
    )
    cpu = os.times().children_user + os.times().children_system
    row(f"placed, of {report.total}", 100 * report.registered / report.total, "%", at_least=96)
    print(f"Time: {report.seconds:.1f} s; COLMAP's CPU time: {cpu:.1f} s")
    print(f"Rotation error: median {np.median(degrees):.3f}°, worst {degrees.max():.3f}°")
    print(f"Position error: median {np.median(shares):.2%}, worst {shares.max():.2%} of the spread")
    print(f"Focal length: {found[0].camera.fx:.1f}; supplied: {frames[0].camera.fx:.1f}")


if __name__ == "__main__":
    main()
