"""The host sets a GPU's pace, so a step makes few calls, and waits for none of them."""

from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import raykiln
from raykiln.diagnosis.trials import try_out
from raykiln.ops.adam import SampleGradients
from raykiln.ops.fused import Gradients
from raykiln.runtime.faults import device_faults_explained
from raykiln.training.loop import Trainer
from raykiln.volume.exchange import sum_gradients

MOST_LAUNCHES = 12
READS = {"_local_scalar_dense", "_to_copy", "is_nonzero", "masked_select", "nonzero"}
ALLOCATIONS = {"empty", "empty_like", "new_empty"}


class Launches(TorchDispatchMode):
    """Counts PyTorch's ops, but for those that only describe memory."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name = function.overloadpacket.__name__
        if not function.is_view and name not in ALLOCATIONS:
            self.counts[name] += 1
        return function(*arguments, **(options or {}))


class Counted(Exception):
    pass


@pytest.mark.parametrize(
    ("options", "last_kernel"),
    [
        ({"batch_samples": 256, "log2_entries": 10, "appearance": True}, "_soap_kernel"),
        ({"model": "splat", "max_splats": 200}, "_update_kernel"),
    ],
    ids=["ngp", "splat"],
)
def test_a_step_has_few_launches_and_no_reads(
    cuda, tiny_scene, tmp_path, monkeypatch, options, last_kernel
):
    from triton.runtime import KernelInterface

    options = {**options, "downscale": 4, "device": "cpu"}
    raykiln.train(tiny_scene, tmp_path, steps=2, **options)
    launches = Launches()

    def count_a_step(trainer, *_):
        method = trainer.method
        batches = iter(method.begin_round(trainer._next_round(2)))
        method.apply_gradients(method.gradients(next(batches)), 3, 0.5)
        launches.counts.clear()
        with launches:
            method.apply_gradients(method.gradients(next(batches)), 4, 0.5)
        raise Counted

    def counting(kernel, grid):
        """No kernel is run, since the host must not depend on what they give."""
        return lambda **_: launches.counts.update([kernel.fn.__name__])

    monkeypatch.setattr(KernelInterface, "__getitem__", counting)
    monkeypatch.setattr("raykiln.api.train.choose_compute", lambda *_: cuda)
    monkeypatch.setattr(Trainer, "run", count_a_step)
    with pytest.raises(Counted):
        raykiln.train(tiny_scene, tmp_path, steps=9, **options)
    assert last_kernel in launches.counts
    assert launches.counts.total() <= MOST_LAUNCHES, launches.counts
    assert not READS & launches.counts.keys()


class TwoLikeRanks:
    count = 2
    rank = 0

    def sum(self, tensor):
        tensor[-1] = tensor[-2]
        return tensor

    def gather(self, tensor):
        return torch.stack([tensor, tensor])


@pytest.mark.parametrize(("limit", "sent"), [(20, 32), (70, 40)])
def test_ranks_exchange_samples_with_no_read(limit, sent):
    counts = torch.tensor([40], dtype=torch.int32)
    own = SampleGradients(torch.rand(1, 3, 48), torch.rand(1, 8, 48, 4), counts)
    gradients = Gradients([torch.rand(5)], own, torch.rand(9), torch.tensor(40))
    with Launches() as launches:
        both = sum_gradients(gradients, TwoLikeRanks(), limit).sparse
    assert "_local_scalar_dense" not in launches.counts
    assert both.counts.tolist() == [sent, sent]
    assert torch.equal(both.points[1, :, :sent], own.points[0, :, :sent])
    assert torch.equal(both.features[1, :, :sent], own.features[0, :, :sent])


def test_tritons_own_errors_are_explained(cuda, monkeypatch):
    from triton.runtime import KernelInterface, OutOfResources

    def too_large(kernel, grid):
        raise OutOfResources(200_000, 100_000, "shared memory")

    monkeypatch.setattr(KernelInterface, "__getitem__", too_large)
    explained = pytest.raises(raykiln.RaykilnError, match=r"OutOfResources.*--backend reference")
    with explained, device_faults_explained(""):
        try_out("SOAP", cuda)
