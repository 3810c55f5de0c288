"""A short training of both methods. It prints scores to compare with another machine's."""

import platform
import tempfile
from pathlib import Path

import raykiln
from raykiln.demo_scene import write_demo_scene

LEAST_PSNR = 18

with tempfile.TemporaryDirectory() as folder:
    scene = Path(folder) / "scene"
    write_demo_scene(scene, size=48, train_views=16, val_views=2, test_views=1)
    for model, options in (("ngp", {"batch_samples": 2048}), ("splat", {})):
        run = Path(folder) / model
        report = raykiln.train(scene, run, model=model, steps=100, device="cpu", **options)
        psnr = raykiln.evaluate(run, split="val", device="cpu").psnr
        print(f"{platform.machine()}, {model}, {report.backend} kernels: {psnr:.2f} dB", flush=True)
        assert psnr > LEAST_PSNR
