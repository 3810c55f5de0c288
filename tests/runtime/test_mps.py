"""Apple's GPUs lack some of PyTorch's ops, and float64. No Mac is needed to find a use of either.

Commands run on a pretend MPS device, and each op that they send it is looked up in the table from
which PyTorch generates its dispatcher.
"""

import functools
from pathlib import Path

import pytest
import torch
import torchgen
import yaml
from torch.utils._python_dispatch import TorchDispatchMode

import raykiln
from raykiln.methods.splat.recipe import Recipe
from tests.ops.pretend_gpu import PretendGpu, is_on_card, tensors_in

MPS = torch.device("mps")
SMALL = {"downscale": 4, "device": "mps"}


pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="MPS is checked against the pinned PyTorch's kernels only"
)


@functools.cache
def native_functions():
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(path.read_text(encoding="utf-8"), yaml.CSafeLoader)
    return {entry["func"].partition("(")[0]: entry for entry in entries}


def runs_on_mps(name):
    """An op that is not in the table is generated from one that is."""
    entry = native_functions().get(name, {})
    keys = {key.strip() for keys in entry.get("dispatch", ()) for key in keys.split(",")}
    if "MPS" in keys or any(key.startswith("Composite") and "Nested" not in key for key in keys):
        return True
    if "structured_delegate" in entry:
        return runs_on_mps(entry["structured_delegate"])
    return not keys


class Refusals(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()
        self.refused = set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        is_backward = torch._C._current_graph_task_id() != -1  # where tensors carry no mark
        if is_backward or any(map(is_on_card, tensors_in((arguments, options)))):
            name = function.name().removeprefix("aten::")
            self.seen.add(name)
            if not runs_on_mps(name):
                self.refused.add(name)
            if any(tensor.dtype == torch.float64 for tensor in tensors_in(result)):
                self.refused.add(f"{name} in float64")
        return result


@pytest.fixture
def mps():
    with PretendGpu(MPS), Refusals() as refusals:
        yield refusals


def test_what_mps_lacks_is_found(mps):
    values = torch.ones(3, device=MPS)
    values.exp().double()
    torch.mode(values)
    assert mps.refused == {"_to_copy in float64", "mode"}


@pytest.mark.parametrize(
    "options",
    [
        {"batch_samples": 256, "log2_entries": 10, "appearance": True},
        {"model": "nerf-sh", "nerf_width": 16, "nerf_rays": 16, "nerf_sparsity_points": 16},
    ],
    ids=["ngp", "nerf-sh"],
)
def test_fields_train(mps, tiny_scene, tmp_path, options):
    assert raykiln.train(tiny_scene, tmp_path, steps=17, **SMALL, **options).device == "mps"
    assert any("backward" in name for name in mps.seen)
    assert not mps.refused


def test_splats_train_and_render(tiny_scene, tmp_path, monkeypatch):
    def densifying_at_once(value, read=Recipe.from_json):
        return read({**value, "densify_steps": 1})

    options = {**SMALL, "model": "splat", "max_splats": 200}
    raykiln.train(tiny_scene, tmp_path, steps=2, **{**options, "device": "cpu"})
    monkeypatch.setattr(Recipe, "from_json", densifying_at_once)
    with PretendGpu(MPS), Refusals() as mps:
        raykiln.train(tiny_scene, tmp_path, steps=6, **options)
        raykiln.evaluate(tmp_path, split="val", device="mps")
    assert {"cumprod", "topk"} <= mps.seen
    assert not mps.refused


def test_octrees_bake_and_render(tiny_run, mps, tmp_path):
    raykiln.bake(tiny_run, tmp_path / "tree.npz", resolution=16, device="mps")
    assert raykiln.evaluate(tmp_path / "tree.npz", split="val", device="mps").psnr > 10
    assert not mps.refused
