"""The GPU kernels: parity, time to quality, speed against the reference ops, and octree frames.

python benchmarks/gpu.py [DATA_ROOT/lego]

It needs the dependencies, but neither an installed raykiln nor a network. With no data set it
uses the demo scene. The targets are for lego on an H100.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "src"))

import torch  # noqa: E402
from measure import row, speed_between  # noqa: E402

import raykiln  # noqa: E402
from raykiln.demo_scene import write_demo_scene  # noqa: E402
from raykiln.diagnosis.trials import TRIALS  # noqa: E402
from raykiln.octree.renderer import view_of  # noqa: E402
from raykiln.ops.trace import trace_view  # noqa: E402
from raykiln.runtime.devices import choose_compute  # noqa: E402
from raykiln.runtime.preflight import run_trials  # noqa: E402

QUALITY_TARGETS = {"splat": {3: 34, 15: 36}, "ngp": {5: 30, 60: 35}}
"""dB, after so many seconds."""
SPEED_SECONDS = 5
FRAME_SECONDS = 2


def parity(compute):
    """Each kernel against the reference, in a child process."""
    failure = run_trials(str(compute.device), compute.backend)
    if failure:
        sys.exit(f"parity: {failure.trial} FAILED: {failure.reason}")
    print(f"parity: {', '.join(TRIALS)}: all match the reference", flush=True)


def whole_test_suite():
    paths = os.pathsep.join(filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "pytest", "-q", "tests/ops", "-k", "cuda and not compile"]
    if subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": paths}).returncode:
        sys.exit("the tests of the kernels FAILED")


def quality(data, scratch, model, device, scale):
    """Gives the longest run."""
    for seconds, target in QUALITY_TARGETS[model].items():
        run = scratch / f"{model}-{seconds}s"
        report = raykiln.train(data, run, model=model, seconds=seconds * scale, device=device)
        psnr = raykiln.evaluate(raykiln.load(run, device=device)).psnr
        row(f"{model}: test views after {seconds * scale:g} s", psnr, "dB", target)
        row(f"  {report.steps} steps, each", 1000 * report.train_seconds / report.steps, "ms")
    return run


def speed(data, run, device, scale):
    """Each back end extends its own copy of one run, so both train the same model."""
    base = raykiln.train(data, run, device=device)
    rates = {}
    for backend in ("auto", "reference"):
        copy = shutil.copytree(run, run.with_name(backend))
        total = base.train_seconds + SPEED_SECONDS * scale
        report = raykiln.train(data, copy, seconds=total, device=device, backend=backend)
        rates[backend] = speed_between(vars(base), vars(report))
        row(f"samples a second, {report.backend} ops", rates[backend] / 1e6, "M")
    row("  kernels against the reference", rates["auto"] / rates["reference"], "times", 10)


def frames_a_second(draw, cameras, seconds):
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    draw(cameras[0])
    wait()
    start = time.perf_counter()
    count = 0
    while time.perf_counter() - start < seconds:
        draw(cameras[count % len(cameras)])
        wait()
        count += 1
    return count / (time.perf_counter() - start)


def octree(run, device, scale):
    path = run.with_name("tree.npz")
    raykiln.bake(run, path, device=device)
    tree = raykiln.load(path, device=device)
    cameras = [camera.resized(800, 800) for camera in tree.scene_info.cameras]

    def on_device(camera):
        trace_view(tree.tensors, *view_of(camera, tree.compute.device), tree.compute.backend)

    seconds = FRAME_SECONDS * scale
    row("octree at 800×800", frames_a_second(on_device, cameras, seconds), "fps", 500)
    row("  with the copy to the host", frames_a_second(tree.render, cameras, seconds), "fps")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--device", default="cuda", help="cpu tries the script without a GPU")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every duration")
    parser.add_argument("--tests", action="store_true", help="also run the kernels' pytest suite")
    options = parser.parse_args()
    compute = choose_compute(options.device)
    if compute.backend == "reference":
        sys.exit("The kernels do not run on this device. `raykiln doctor` says why.")
    name = torch.cuda.get_device_name(compute.device) if compute.backend == "cuda" else "CPU"
    print(f"{name}, PyTorch {torch.__version__}, {options.data or 'the demo scene'}", flush=True)
    parity(compute)
    if options.tests:
        whole_test_suite()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = options.data
        if data is None:
            data = scratch / "demo"
            write_demo_scene(data)
        quality(data, scratch, "splat", options.device, options.scale)
        run = quality(data, scratch, "ngp", options.device, options.scale)
        speed(data, run, options.device, options.scale)
        octree(run, options.device, options.scale)


if __name__ == "__main__":
    try:
        main()
    except raykiln.RaykilnError as error:
        sys.exit(str(error))
