"""Parameters, with the optimiser's moments for them, in groups whose rows can change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from raykiln.runs.checkpoint import with_prefix, without_prefix
from raykiln.runtime.memory import table_zeros


@dataclass(eq=False)
class ParameterGroup:
    """Named float32 tensors that are learnt together.

    Where they all have one row for each of N things, such as splats, `select` and `append` change
    the rows, and keep each row's moments and extras with it. Both replace the tensors.
    """

    values: dict[str, Tensor]
    moments: dict[str, Tensor] = field(default_factory=dict)
    """For a value (N, ...): (2, N, ...), its gradient's running mean and mean square; or
    (1, N, ...), the mean square alone."""
    extras: dict[str, Tensor] = field(default_factory=dict)
    """(N, ...) each, of any dtype: what else is known of a row, such as how often it is seen."""

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def moments_of(self, name: str, count: int = 2) -> Tensor:
        """The moments of a value. They are zeros when they are first asked for."""
        if name not in self.moments:
            value = self.values[name]
            self.moments[name] = table_zeros((count, *value.shape), value.device)
        return self.moments[name]

    def select(self, rows: Tensor) -> None:
        """Keep the rows that a mask marks, or those that a list numbers, in the list's order."""
        numbers = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows
        for tensors, axis in self._row_axes():
            for name, old in tensors.items():
                new = _zeros_like(old, axis, len(numbers))
                tensors[name] = torch.index_select(old, axis, numbers, out=new)

    def append(self, values: Mapping[str, Tensor]) -> None:
        """Add rows to every value. Their moments and extras start at zero."""
        counts = {len(rows) for rows in values.values()}
        if values.keys() != self.values.keys() or len(counts) != 1:
            raise ValueError(f"each of {list(self.values)} needs the same number of new rows")
        kept = len(self)
        total = kept + counts.pop()
        for tensors, axis in self._row_axes():
            for name, old in tensors.items():
                tensors[name] = _zeros_like(old, axis, total)
                tensors[name].narrow(axis, 0, kept).copy_(old)
        for name, rows in values.items():
            self.values[name][kept:] = rows

    def _row_axes(self) -> list[tuple[dict[str, Tensor], int]]:
        return [(self.values, 0), (self.moments, 1), (self.extras, 0)]

    def to_tensors(self) -> dict[str, Tensor]:
        """Everything, under names that a checkpoint can hold."""
        return {
            **with_prefix("values.", self.values),
            **with_prefix("moments.", self.moments),
            **with_prefix("extras.", self.extras),
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], device: torch.device) -> Self:
        """A copy, on `device`, of what `to_tensors` gave. Other names are passed over."""
        return cls(
            values=copied(without_prefix("values.", tensors), device),
            moments=copied(without_prefix("moments.", tensors), device),
            extras=copied(without_prefix("extras.", tensors), device),
        )


def copied(tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {
        name: _zeros(tuple(tensor.shape), tensor.dtype, device).copy_(tensor)
        for name, tensor in tensors.items()
    }


def _zeros_like(tensor: Tensor, axis: int, rows: int) -> Tensor:
    shape = (*tensor.shape[:axis], rows, *tensor.shape[axis + 1 :])
    return _zeros(shape, tensor.dtype, tensor.device)


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Floats start on a cache line, since kernels read their rows at random."""
    if dtype == torch.float32:
        return table_zeros(shape, device)
    return torch.zeros(shape, dtype=dtype, device=device)
