"""Which device does the work, and which twins of the ops run on it."""

from dataclasses import dataclass
from typing import Literal

import torch

from raykiln.errors import RaykilnError
from raykiln.settings.values import require_one_of

Backend = Literal["reference", "cpu", "cuda"]


@dataclass(frozen=True)
class Compute:
    device: torch.device
    backend: Backend


def choose_device(name: str = "auto") -> torch.device:
    """CUDA if there is one, else the CPU. A device that is named is never swapped."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise RaykilnError(
            f"--device {name} cannot be used: {reason}. Run `raykiln doctor`, or use --device cpu."
        ) from error
    return device


def choose_compute(device: str = "auto", backend: str = "auto") -> Compute:
    require_one_of("backend", backend, ("auto", "reference"))
    chosen = choose_device(device)
    return Compute(chosen, "cpu" if chosen.type == "cpu" and backend == "auto" else "reference")
