"""What every op does before its kernel runs: check the arguments, and pick the twin."""

import functools
import importlib
from types import ModuleType

import torch
from torch import Tensor

from raykiln.runtime.devices import Backend


@functools.cache
def twin(backend: Backend, op: str) -> ModuleType:
    """The op's module for that back end. `dispatch.pyi` says what each must define."""
    return importlib.import_module(f"raykiln.ops.{backend}.{op}")


def check(
    name: str, tensor: Tensor, shape: tuple[int | None, ...], dtype: torch.dtype = torch.float32
) -> None:
    """Kernels trust their arguments, so nothing else may reach them. None is any length."""
    found = tuple(tensor.shape)
    if len(found) != len(shape) or any(
        wanted not in (None, length) for wanted, length in zip(shape, found, strict=True)
    ):
        raise ValueError(f"{name} must have shape {shape}, not {found}")
    if tensor.dtype != dtype:
        raise ValueError(f"{name} must be {dtype}, not {tensor.dtype}")
    if not tensor.is_contiguous():
        raise ValueError(f"{name} must be contiguous")
