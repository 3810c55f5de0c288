"""The host sets a GPU's pace, so a step makes few calls, and waits for none of them."""

from collections import Counter

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

import raykiln
from raykiln.training.loop import Trainer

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
