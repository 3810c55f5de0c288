"""Where the work is done."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ComputeSettings:
    device: str = "auto"
    """auto (CUDA if it works, else the CPU), cpu, cuda, cuda:1, mps or xpu."""
    backend: Literal["auto", "reference"] = "auto"
    """reference runs plain PyTorch in place of the tuned kernels."""
