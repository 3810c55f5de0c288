"""Whole commands on a GPU; or, with none, on a pretend one that refuses the host's tensors."""

import dataclasses
import shutil

import pytest
import torch

import raykiln
from raykiln.demo_scene import write_demo_scene
from raykiln.octree.npz import read_octree, write_octree
from raykiln.runtime.devices import Compute
from tests.ops.pretend_gpu import CARD, PretendGpu, is_on_card, tensors_in

SMALL = {"batch_samples": 256, "log2_entries": 10, "downscale": 4}


@pytest.fixture
def card(monkeypatch):
    if torch.cuda.is_available():
        yield
        return
    monkeypatch.setattr(
        "raykiln.runtime.devices._on_card",
        lambda _, kernels, __: Compute(CARD, "cuda" if kernels else "reference"),
    )
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (10**9, 10**9))
    with PretendGpu():
        yield


@pytest.fixture
def kernels(cuda, card, monkeypatch):
    """The interpreter copies its arguments to the host, so it runs outside the pretence."""
    from triton.runtime.interpreter import GridExecutor

    launch = GridExecutor.__call__

    def on_the_card(self, *arguments, **options):
        pretending = torch._C._is_torch_function_mode_enabled()  # not inside a backward pass
        with torch._C.DisableTorchFunction():
            assert not pretending or all(map(is_on_card, tensors_in(options))), self.fn
            return launch(self, *arguments, **options)

    monkeypatch.setattr(GridExecutor, "__call__", on_the_card)


def test_the_hosts_tensors_are_refused(card):
    there = torch.ones(3, device=CARD).exp()
    assert (there + torch.tensor(1)).device == CARD
    assert there.cpu().numpy().shape == (3,)
    with pytest.raises(RuntimeError):
        there + torch.ones(3)
    with pytest.raises(TypeError):
        there.numpy()


@pytest.mark.parametrize(
    "options",
    [
        {"appearance": True},
        {"model": "ngp-sh", "memory": "20kB"},
        {"model": "nerf-sh", "nerf_width": 16, "nerf_rays": 16, "nerf_sparsity_points": 16},
    ],
    ids=["ngp", "ngp-sh from disk", "nerf-sh"],
)
def test_pytorchs_ops_train_and_resume(card, tiny_scene, tmp_path, options):
    options = {**SMALL, **options, "backend": "reference", "device": "cuda"}
    raykiln.train(tiny_scene, tmp_path, steps=17, **options)
    report = raykiln.train(tiny_scene, tmp_path, steps=19, **options)
    assert (report.steps, report.device) == (19, "cuda:0")


def test_pytorchs_ops_export_what_the_cpu_does(card, tiny_run, tmp_path):
    def export(**compute):
        tree, small = tmp_path / "tree.npz", tmp_path / "small.npz"
        return [
            raykiln.evaluate(tiny_run, out=tmp_path, split="val", **compute).psnr,
            raykiln.mesh(tiny_run, tmp_path / "mesh.ply", resolution=16, **compute).faces,
            raykiln.bake(tiny_run, tree, resolution=16, **compute).leaves,
            raykiln.compress(tree, small, **compute).psnr,
        ]

    expected = pytest.approx(export(device="cpu"), rel=0.02)
    assert export(device="cuda", backend="reference") == expected


def test_the_kernels_train(kernels, tiny_scene, tmp_path):
    raykiln.train(tiny_scene, tmp_path, steps=15, device="cpu", **SMALL)
    report = raykiln.train(tiny_scene, tmp_path, steps=17, device="cuda", **SMALL)
    assert (report.steps, report.backend) == (17, "cuda")


def test_refining_on_the_card_says_that_it_is_slower(kernels, tiny_scene, tmp_path, capsys):
    report = raykiln.train(tiny_scene, tmp_path, steps=1, device="cuda", refine="all", **SMALL)
    assert (report.backend, report.steps) == ("cuda", 1)
    assert "by autograd" in capsys.readouterr().err


def test_the_kernels_train_splats_as_the_cpus_do(kernels, tiny_scene, tmp_path):
    options = {"model": "splat", "max_splats": 200, "downscale": 2, "refine": "all"}
    raykiln.train(tiny_scene, tmp_path / "cpu", steps=2, device="cpu", **options)
    shutil.copytree(tmp_path / "cpu", tmp_path / "cuda")
    on_cpu, on_card = (
        raykiln.train(tiny_scene, tmp_path / device, steps=4, device=device, **options)
        for device in ("cpu", "cuda")
    )
    assert on_card.backend == "cuda"
    assert on_card.train_psnr == pytest.approx(on_cpu.train_psnr, abs=0.05)


def test_the_kernels_bake_and_tune_as_the_reference_does(kernels, tiny_run, tmp_path, monkeypatch):
    write_demo_scene(tmp_path, size=16, train_views=3, val_views=1, test_views=1)
    monkeypatch.setattr("raykiln.octree.tune._MOST_EPOCHS", 1)
    monkeypatch.setattr("raykiln.octree.tune._VALIDATIONS", 1)

    def export(**compute):
        model, tree = raykiln.load(tiny_run, **compute), tmp_path / "tree.npz"
        model.scene_info = dataclasses.replace(
            model.scene_info, cameras=model.scene_info.cameras[:2]
        )
        leaves = raykiln.bake(model, tree, resolution=16, **compute).leaves
        psnr, baked = raykiln.evaluate(tree, **compute).psnr, read_octree(tree)
        # Three small views need not improve on a baked tree, but they do on a black one.
        black = torch.zeros_like(baked.coefficients).index_fill_(2, torch.tensor([0]), -8)
        write_octree(tree, dataclasses.replace(baked, coefficients=black))
        return leaves, psnr, raykiln.tune(tree, tree, tmp_path, seconds=1e6, **compute).gain

    expected = export(device="cpu", backend="reference")
    assert min(expected) > 0
    assert export(device="cuda") == pytest.approx(expected, rel=0.05)
