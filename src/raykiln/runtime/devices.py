"""Which device does the work, and which twins of the ops run on it."""

import functools
from dataclasses import dataclass
from typing import Literal

import torch

from raykiln.errors import RaykilnError
from raykiln.runtime.preflight import examine_card
from raykiln.runtime.progress import warn
from raykiln.settings.values import require_one_of

Backend = Literal["reference", "cpu", "cuda"]


def is_gpu(device: torch.device) -> bool:
    """Whether the work runs away from the host, on a card of any make."""
    return device.type != "cpu"


@dataclass(frozen=True)
class Compute:
    device: torch.device
    backend: Backend

    @property
    def is_gpu(self) -> bool:
        return is_gpu(self.device)


def choose_device(name: str = "auto") -> torch.device:
    """For work that needs only PyTorch's own ops."""
    return choose_compute(name, "reference").device


def choose_compute(device: str = "auto", backend: str = "auto", card: int = 0) -> Compute:
    """auto steps down from Triton to PyTorch's ops on the GPU to the CPU, and says why.

    A device that is named is never swapped. `card` is the one that auto and a bare cuda mean.
    """
    require_one_of("backend", backend, ("auto", "reference"))
    kernels = backend == "auto"
    on_cpu = Compute(torch.device("cpu"), "cpu" if kernels else "reference")
    if device == "auto":
        return _on_card(card, kernels, None) or on_cpu
    try:
        named = torch.device(device)
        if named.type != "cuda":
            torch.zeros(1, device=named).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise _unusable(device, str(error).splitlines()[0].split(". ")[0] + ".") from error
    if named.type == "cuda":
        return _on_card(card if named.index is None else named.index, kernels, device) or on_cpu
    return on_cpu if named.type == "cpu" else Compute(named, "reference")


@functools.cache
def _on_card(index: int, kernels: bool, named: str | None) -> Compute | None:
    """None only if the card was not `named`. Cached, so that a process says its reasons once."""
    verdict = examine_card(index, kernels)
    why = " ".join(map(str, verdict.obstacles))
    if verdict.backend is None:
        if named:
            raise _unusable(named, why)
        if verdict.has_card:
            warn(f"Using the CPU. {why}")
        return None
    if why:
        warn(f"Using PyTorch's own ops on the GPU, in place of the faster kernels. {why}")
    return Compute(torch.device("cuda", index), verdict.backend)


def _unusable(name: str, reason: str) -> RaykilnError:
    return RaykilnError(
        f"--device {name} cannot be used: {reason} Run `raykiln doctor`, or use --device cpu."
    )


def seed_pytorch(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` takes a millisecond to queue a seed for each kind of card not in use."""
    (torch if is_gpu(device) else torch.default_generator).manual_seed(seed)
