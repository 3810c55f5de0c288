"""Train, bake, tune and compress one scene, and score each result on the test views.

python benchmarks/octree.py DATA --scene lego [--run RUN] [--keep FOLDER]
python benchmarks/octree.py DATA --scene fox --downscale 2 --train-seconds 300
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

from raykiln.api.bake import bake
from raykiln.api.compress import compress
from raykiln.api.load import load, scene_of
from raykiln.api.train import train
from raykiln.api.tune import tune
from raykiln.evaluation.protocol import Scores, score_views
from raykiln.models.renderer import WHITE


def score(path: Path, data: Path) -> Scores:
    model = load(path)
    scene = scene_of(model.staging, data)
    return score_views(model, scene.split("test"), background=scene.background or WHITE)


def show(name: str, measure: str, target: str = "") -> None:
    print(f"{name:<22}{measure}" + (f"  (target: {target})" if target else ""), flush=True)


def measure(arguments: argparse.Namespace, folder: Path) -> None:
    data, run = arguments.data / arguments.scene, arguments.run or folder / "run"
    start = time.perf_counter()
    if not arguments.run:
        train(data, run, seconds=arguments.train_seconds, downscale=arguments.downscale)
    unbounded = load(run).staging.bounds.unbounded
    baked = bake(run, folder / "baked.npz", resolution=arguments.resolution)
    show("bake", baked.summary, "240 s")
    tuned = tune(
        baked.out,
        folder / "tuned.npz",
        data,
        run if unbounded else None,
        seconds=arguments.tune_seconds,
    )
    show("tune", f"{tuned.summary}; {tuned.epochs:.1f} epochs, {tuned.gain:+.2f} dB")
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    stages = "bake + tune" if arguments.run else "train + bake + tune"
    show(
        stages, f"{time.perf_counter() - start:.0f} s, {memory:.1f} GB", "900 s with training, 8 GB"
    )

    field, tree = score(run, data), score(tuned.out, data)
    show("field", f"{field.psnr:.2f} dB, {1 / field.seconds_per_frame:.2f} frames a second")
    show("baked tree", f"{score(baked.out, data).psnr:.2f} dB")
    target = (
        "within 2 dB of the field" if unbounded else "32 dB on lego, and within 1 dB of the field"
    )
    show("tuned tree", f"{tree.psnr:.2f} dB, {tree.psnr - field.psnr:+.2f} dB", target)
    speed = f"{1 / tree.seconds_per_frame:.1f} frames a second"
    ratio = field.seconds_per_frame / tree.seconds_per_frame
    show("rendering", f"{speed}, {ratio:.1f} times the field", "5, then 10, at 800×800; 4 times")

    small = compress(tuned.out, folder / "small.npz", data, max_size=arguments.max_size)
    scores = score(small.out, data)
    show("compress", f"{small.summary}; coarseness {small.coarseness:.2f}")
    speed = f"{1 / scores.seconds_per_frame:.1f} frames a second"
    show("compressed tree", f"{scores.psnr:.2f} dB, {speed}", "30.5 dB on lego at 30MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the scenes")
    parser.add_argument("--scene", default="lego")
    parser.add_argument("--run", type=Path, help="a trained run, in place of training one")
    parser.add_argument("--keep", type=Path, help="where to leave the run and the trees")
    parser.add_argument("--downscale", type=float)
    parser.add_argument("--resolution", type=int)
    parser.add_argument("--train-seconds", type=float, default=480)
    parser.add_argument("--tune-seconds", type=float, default=60)
    parser.add_argument("--max-size", default="30MB")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(arguments, arguments.keep or Path(folder))


if __name__ == "__main__":
    main()
