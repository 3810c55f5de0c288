"""Camera and exposure refinement: wrong poses, changing exposure, and what it costs clean data.

python benchmarks/refine.py DATA_ROOT [CASE ...] [--model ngp|splat] [--seconds 120]
"""

import argparse
import dataclasses
import functools
import json
import tempfile
from pathlib import Path

import numpy as np
from measure import raykiln, row
from PIL import Image
from scipy.spatial.transform import Rotation

from raykiln.data.camera_files import read_cameras
from raykiln.data.pixels import read_frame
from raykiln.data.read import read_scene
from raykiln.geometry.corrections import corrected
from raykiln.settings.data import DataSettings
from raykiln.training.refined_cameras import NAME, camera_fields

GAMMA = 2.2


def pose_errors(cameras, true):
    """The mean angle in degrees and the mean distance, after a similarity fit of the positions."""
    ours, theirs = (np.stack([c.world_from_camera for c in group]) for group in (cameras, true))
    here, there = (poses[:, :3, 3] - poses[:, :3, 3].mean(0) for poses in (ours, theirs))
    turn, _ = Rotation.align_vectors(there, here)
    here = turn.apply(here)
    here *= (here * there).sum() / (here * here).sum()
    apart = Rotation.from_matrix(theirs[:, :3, :3].mT @ turn.as_matrix() @ ours[:, :3, :3])
    return np.degrees(apart.magnitude()).mean(), np.linalg.norm(here - there, axis=1).mean()


def training_cameras(data):
    return [frame.camera for frame in read_scene(data, DataSettings()).split("train")]


def write_scene(folder, scene, training_frames):
    """The scene with other training frames, as a transforms file that names its splits."""
    frames = {"train": training_frames, "test": scene.split("test")}
    document = {"up": scene.up, "frames": []}
    for split, members in frames.items():
        document[f"{split}_filenames"] = [str(frame.image) for frame in members]
        document["frames"] += [
            {"file_path": str(frame.image), **camera_fields(frame.camera)} for frame in members
        ]
    folder.mkdir(exist_ok=True)
    (folder / "transforms.json").write_text(json.dumps(document))
    return folder


@functools.cache
def trained(data, refine, downscale=1):
    """The run's folder, and its report with its scores."""
    run = Path(tempfile.mkdtemp(dir=SCRATCH))
    flags = ["--model", OPTIONS.model, "--seconds", OPTIONS.seconds, "--refine", refine]
    report = raykiln("train", data, "--out", run, *flags, "--downscale", downscale * OPTIONS.shrink)
    return run, report | raykiln("eval", run, "--align")


def poses():
    scene = read_scene(ROOT / "lego", DataSettings())
    true = training_cameras(ROOT / "lego")
    directions = np.random.default_rng(0).normal(size=(2, len(true), 3))
    moves, turns = directions / np.linalg.norm(directions, axis=2, keepdims=True)
    moves *= 0.01 * np.linalg.norm([camera.position for camera in true], axis=1, keepdims=True)
    wrong = corrected(true, np.column_stack([moves, np.radians(turns), np.zeros(len(true))]))
    pairs = zip(scene.split("train"), wrong, strict=True)
    frames = [dataclasses.replace(frame, camera=camera) for frame, camera in pairs]
    run, report = trained(write_scene(SCRATCH / "lego-poses", scene, frames), "cameras")
    cuts = np.divide(pose_errors(wrong, true), pose_errors(read_cameras(run / NAME), true))
    row("lego, 1° and 1% off: angles cut", cuts[0], "times", at_least=10)
    row("  distances cut", cuts[1], "times", at_least=10)
    lost = trained(ROOT / "lego", "none")[1]["psnr_aligned"] - report["psnr_aligned"]
    row("  psnr_aligned lost against clean poses", lost, "dB", at_most=1.5)


def dtu():
    run, _ = trained(ROOT / "dtu_scan65" / "cameras_linear_init.npz", "cameras")
    degrees, _ = pose_errors(read_cameras(run / NAME), training_cameras(ROOT / "dtu_scan65"))
    row("dtu_scan65 from its linear estimate", degrees, "°", at_most=0.4)


def exposure():
    """Gains are of the light: up to half a stop, and up to 10% more for each channel."""
    scene = read_scene(ROOT / "fox", DataSettings())
    folder = SCRATCH / "fox-exposure"
    folder.mkdir()
    random = np.random.default_rng(0)
    frames = []
    for frame in scene.split("train"):
        gains = 2 ** random.uniform(-0.5, 0.5) * random.uniform(0.9, 1.1, 3)
        pixels = (read_frame(frame)[..., :3] * gains ** (1 / GAMMA)).round().clip(0, 255)
        frames.append(dataclasses.replace(frame, image=folder / f"{frame.image.stem}.png"))
        Image.fromarray(pixels.astype(np.uint8)).save(frames[-1].image, compress_level=1)
    _, report = trained(write_scene(folder, scene, frames), "exposure", 2)
    lost = trained(ROOT / "fox", "none", 2)[1]["psnr"] - report["psnr"]
    row("fox, changing exposure: lost against clean fox", lost, "dB", at_most=1)


def clean():
    for name, size in ("lego", ()), ("fox", (2,)):
        plain, refined = (trained(ROOT / name, refine, *size)[1] for refine in ("none", "all"))
        row(f"clean {name}, --refine all: lost", plain["psnr"] - refined["psnr"], "dB", at_most=0.3)
        row("  steps lost", 100 * (1 - refined["steps"] / plain["steps"]), "%", at_most=15)


CASES = {case.__name__: case for case in (poses, dtu, exposure, clean)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="holds lego, fox and dtu_scan65")
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--model", choices=("ngp", "splat"), default="splat")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--shrink", type=int, default=1, help="a further downscale, for a trial")
    OPTIONS = parser.parse_args()
    ROOT = OPTIONS.root.absolute()
    with tempfile.TemporaryDirectory() as scratch:
        SCRATCH = Path(scratch)
        for case in OPTIONS.cases:
            CASES[case]()
