"""Camera and exposure refinement: wrong poses, changing exposure, and what it costs clean data.

python benchmarks/refine.py DATA_ROOT [CASE ...] [--model ngp|splat] [--scale S] [--keep DIR]

A run that is already in the folder of --keep is used again. Clean runs have the names that
splats.py gives them, so the two scripts can share a folder.
"""

import argparse
import dataclasses
import functools
import json
import tempfile
from pathlib import Path

import numpy as np
from measure import add_split_option, raykiln, row, scene_for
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


def source(name):
    """The data set, and the split to score."""
    return scene_for(OPTIONS.root.absolute() / name, OPTIONS.split, OPTIONS.keep)


def write_scene(folder, scene, training_frames):
    """The scene with other training frames, as a transforms file that names its splits."""
    frames = {split: scene.split(split) for split in ("val", "test") if scene.split(split)}
    frames["train"] = training_frames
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
def trained(name, data, refine):
    """The run's folder and its report."""
    budget = f"{OPTIONS.steps}steps" if OPTIONS.steps else f"{OPTIONS.seconds:g}"
    run = (
        OPTIONS.keep / f"{name}-{budget}-{OPTIONS.model}{'' if refine == 'none' else '-' + refine}"
    )
    if (run / "checkpoint.safetensors").exists():
        return run, raykiln("train", run)
    flags = ["--model", OPTIONS.model, "--refine", refine]
    flags += ["--downscale", OPTIONS.shrink * (2 if name.startswith("fox") else 1)]
    if OPTIONS.steps:
        flags += ["--steps", OPTIONS.steps]
    else:
        flags += ["--seconds", OPTIONS.seconds * OPTIONS.scale]
    return run, raykiln("train", data, "--out", run, *flags)


@functools.cache
def scores(run, split, *flags):
    return raykiln("eval", run, "--split", split, *flags)


def row_against_clean(title, name, run, at_most, key="psnr"):
    data, split = source(name)
    flags = ["--align"] if key == "psnr_aligned" else []
    clean, ours = (scores(r, split, *flags)[key] for r in (trained(name, data, "none")[0], run))
    row(f"{title}: {key} lost, from {clean:.2f}", clean - ours, "dB", at_most=at_most)


def spoilt_lego(name, corrections):
    """The cameras that a run is given, those that it ends with, and the run."""
    scene = read_scene(source("lego")[0], DataSettings())
    wrong = corrected([frame.camera for frame in scene.split("train")], corrections)
    pairs = zip(scene.split("train"), wrong, strict=True)
    frames = [dataclasses.replace(frame, camera=camera) for frame, camera in pairs]
    run, _ = trained(name, write_scene(OPTIONS.keep / name, scene, frames), "cameras")
    return wrong, read_cameras(run / NAME), run


def poses():
    true = training_cameras(source("lego")[0])
    directions = np.random.default_rng(0).normal(size=(2, len(true), 3))
    moves, turns = directions / np.linalg.norm(directions, axis=2, keepdims=True)
    moves *= 0.01 * np.linalg.norm([camera.position for camera in true], axis=1, keepdims=True)
    corrections = np.column_stack([moves, np.radians(turns), np.zeros(len(true))])
    wrong, refined, run = spoilt_lego("lego-poses", corrections)
    cuts = np.divide(pose_errors(wrong, true), pose_errors(refined, true))
    row("lego, 1° and 1% off: angles cut", cuts[0], "times", at_least=10)
    row("  distances cut", cuts[1], "times", at_least=10)
    row_against_clean("  against clean", "lego", run, 1.5, "psnr_aligned")


def focal():
    true = training_cameras(source("lego")[0])
    corrections = np.tile([0, 0, 0, 0, 0, 0, np.log(1.05)], (len(true), 1))
    _, refined, _ = spoilt_lego("lego-focal", corrections)
    row("lego, focal length 5% long: left", 100 * (refined[0].fx / true[0].fx - 1), "%")


def dtu():
    data = OPTIONS.root.absolute() / "dtu_scan65"
    run, _ = trained("dtu-linear", data / "cameras_linear_init.npz", "cameras")
    degrees, _ = pose_errors(read_cameras(run / NAME), training_cameras(data))
    row("dtu_scan65 from its linear estimate", degrees, "°", at_most=0.4)


def exposure():
    """Gains are of the light: up to half a stop, and up to 10% more for each channel."""
    scene = read_scene(source("fox")[0], DataSettings())
    folder = OPTIONS.keep / "fox-exposure"
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    frames = []
    for frame in scene.split("train"):
        gains = 2 ** random.uniform(-0.5, 0.5) * random.uniform(0.9, 1.1, 3)
        frames.append(dataclasses.replace(frame, image=folder / f"{frame.image.stem}.png"))
        if not frames[-1].image.exists():
            pixels = (read_frame(frame)[..., :3] * gains ** (1 / GAMMA)).round().clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(frames[-1].image, compress_level=1)
    run, _ = trained(folder.name, write_scene(folder, scene, frames), "exposure")
    row_against_clean("fox, changing exposure", "fox", run, 1)


def clean(name):
    (_, plain), (run, refined) = (trained(name, source(name)[0], how) for how in ("none", "all"))
    row_against_clean(f"clean {name}, --refine all", name, run, 0.3)
    row("  steps lost", 100 * (1 - refined["steps"] / plain["steps"]), "%", at_most=15)


CASES = {case.__name__: case for case in (poses, focal, dtu, exposure)}
CASES |= {f"clean-{name}": functools.partial(clean, name) for name in ("lego", "fox")}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="holds lego, fox and dtu_scan65")
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--model", choices=("ngp", "splat"), default="splat")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the seconds")
    parser.add_argument("--steps", type=int, help="in place of the seconds")
    parser.add_argument("--shrink", type=int, default=1, help="a further downscale, for a trial")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    add_split_option(parser)
    OPTIONS = parser.parse_args()
    if unknown := set(OPTIONS.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        OPTIONS.keep = (OPTIONS.keep or Path(scratch)).absolute()
        OPTIONS.keep.mkdir(parents=True, exist_ok=True)
        for case in OPTIONS.cases:
            CASES[case]()
