"""A device's faults, injected into real runs."""

import shlex
import shutil

import numpy as np
import pytest
import torch

import raykiln
from raykiln import RaykilnError
from raykiln.cli.main import main
from raykiln.methods.ngp.field import GridField
from raykiln.methods.ngp.model import GridModel
from raykiln.octree import tune as tuning
from raykiln.octree import visibility
from raykiln.runs.folder import RunFolder
from raykiln.runtime.faults import Uploader

SMALL = {"batch_samples": 4096, "log2_entries": 12, "device": "cpu"}


def limit_rays(monkeypatch, method, most):
    """Make the method run out of memory above `most` rays. Gives the counts that it was asked."""
    real, asked = getattr(GridModel, method), []

    def limited(model, *arguments):
        asked.append(len(arguments[0].weights if method == "gradients" else arguments[1]))
        if asked[-1] > most:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return real(model, *arguments)

    monkeypatch.setattr(GridModel, method, limited)
    return asked


def test_training_goes_on_with_fewer_rays(tiny_scene, tiny_run, tmp_path, monkeypatch, capsys):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    record = RunFolder(run).read("field").record
    before, asked = record["progress"], limit_rays(monkeypatch, "gradients", 1000)
    report = raykiln.train(tiny_scene, run, steps=before["step"] + 48, **record["settings"])
    assert report.steps == before["step"] + 48
    assert report.train_psnr > before["psnr"] - 1
    assert 1 <= sum(count > 1000 for count in asked) <= 4
    assert 500 <= asked[-1] <= 1000
    assert "ran out of memory" in capsys.readouterr().err


def test_rendering_goes_on_in_smaller_chunks(tiny_run, monkeypatch):
    model = raykiln.load(tiny_run, device="cpu")
    whole = model.render(model.scene_info.cameras[0])
    asked = limit_rays(monkeypatch, "trace_chunk", 1500)
    for _ in range(2):
        np.testing.assert_allclose(
            model.render(model.scene_info.cameras[0]).colour, whole.colour, atol=1e-5
        )
    assert asked == [4096, 2048] + [1024] * 8


def test_baking_and_tuning_go_on_in_smaller_chunks(tiny_run, tmp_path, monkeypatch, capsys):
    def limit(owner, name, count, most):
        real = getattr(owner, name)

        def limited(*arguments):
            if count(*arguments) > most:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return real(*arguments)

        monkeypatch.setattr(owner, name, limited)

    whole = raykiln.bake(tiny_run, tmp_path / "whole.npz", resolution=16, device="cpu")
    limit(GridField, "density", lambda _, points: len(points), 500)
    limit(visibility, "weigh", lambda _, rays, *__: len(rays.origins), 200)
    monkeypatch.setattr("raykiln.octree.targets._PIXELS_PER_VOXEL", 8)  # enough tiles to overflow
    limit(tuning, "trace", lambda _, rays, __: len(rays.origins), 64 * 64)
    parts = raykiln.bake(tiny_run, tmp_path / "parts.npz", resolution=16, device="cpu")
    assert parts.leaves == whole.leaves
    before, after = (raykiln.evaluate(tree.out).psnr for tree in (whole, parts))
    assert after == pytest.approx(before, abs=0.1)
    assert raykiln.tune(parts.out, parts.out, device="cpu").gain > 0
    warnings = capsys.readouterr().err
    assert all(f"{unit} at a time" in warnings for unit in ("voxels", "tiles of rays"))


def test_any_command_explains_a_device_fault(tiny_run, tmp_path, monkeypatch, capsys):
    limit_rays(monkeypatch, "trace_chunk", 0)
    assert main(["eval", str(tiny_run), "--out", str(tmp_path), "--device", "cpu"]) == 2
    assert "The device failed: CUDA out of memory. Close" in capsys.readouterr().err


def test_memory_that_no_batch_fits_in_is_one_message(tiny_scene, tmp_path, monkeypatch):
    limit_rays(monkeypatch, "gradients", 0)
    with pytest.raises(RaykilnError, match=r"out of memory.*--device cpu"):
        raykiln.train(tiny_scene, tmp_path, steps=5, **SMALL)


def test_a_failed_pinned_allocation_uses_ordinary_memory(capsys):
    copies = []

    class Unpinnable:
        is_cpu = True

        def pin_memory(self):
            copies.append("pin")
            raise RuntimeError("CUDA error: out of memory")

        def to(self, device, non_blocking):
            copies.append((device.type, non_blocking))

    upload = Uploader(torch.device("cuda"))
    upload(Unpinnable())
    upload(Unpinnable())
    assert copies == ["pin", ("cuda", False), ("cuda", False)]
    assert capsys.readouterr().err.count("ordinary memory") == 1


def test_a_fatal_error_gives_the_command_that_resumes(tiny_scene, tmp_path, monkeypatch, capsys):
    real, run = GridModel.apply_gradients, tmp_path / "my run"

    def fail(model, gradients, step, fraction):
        if step == 20:
            raise RuntimeError("CUDA error: an illegal memory access was encountered\nand more")
        real(model, gradients, step, fraction)

    with monkeypatch.context() as patch, pytest.raises(RaykilnError, match="illegal") as caught:
        patch.setattr(GridModel, "apply_gradients", fail)
        raykiln.train(tiny_scene, run, steps=30, save_every=0, appearance=True, **SMALL)
    assert main(shlex.split(str(caught.value).partition("run: raykiln ")[2])) == 0
    assert "at step 16" in capsys.readouterr().err
    assert RunFolder(run).read("field").record["progress"]["step"] == 30


def test_other_errors_are_not_blamed_on_the_device(tiny_scene, tmp_path, monkeypatch):
    monkeypatch.setattr(GridModel, "gradients", lambda *_: torch.zeros(2) + torch.zeros(3))
    with pytest.raises(RuntimeError, match="size of tensor"):
        raykiln.train(tiny_scene, tmp_path, steps=5, **SMALL)
