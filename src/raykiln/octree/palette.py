"""Vector quantisation that weighs a row's error against the bits that naming it takes.

Chou, Lookabaugh and Gray, "Entropy-constrained vector quantization" (1989). Errors are squared, and
multiplied by `gains` that are in bits.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

ROW_BITS = 48
"""A codebook's row is three halves."""

_ROUNDS = 6
_RUN_BITS = 3
"""What it costs to break a run of zeros."""
_CHUNK = 1024
"""This many colours' costs stay in the cache."""


@dataclass(frozen=True, eq=False)
class Palette:
    colours: Tensor
    """(3, K). The first is zero."""
    bits: Tensor
    """(K,): what each costs beyond the first."""

    def choose(self, values: Tensor, gains: Tensor) -> Tensor:
        """The cheapest row (N,) for each of the `values` (3, N), whose `gains` are (3, N)."""
        rows = torch.zeros(values.shape[1], dtype=torch.int64)
        if len(self.bits) == 1:
            return rows
        pulls = gains * values
        may_gain = ((pulls * values).sum(0) > self.bits[1:].min()).nonzero()[:, 0]
        features = torch.cat([gains, pulls, torch.ones_like(gains[:1])]).T[may_gain]
        factors = torch.cat([self.colours.square(), -2 * self.colours, self.bits[None]])
        # NumPy's argmin is vectorised, and PyTorch's is not.
        cheapest = [(part @ factors).numpy().argmin(1) for part in features.split(_CHUNK)]
        rows[may_gain] = torch.cat([torch.from_numpy(part) for part in cheapest])
        return rows


def learn_palette(values: Tensor, gains: Tensor, most: int, share: float) -> Palette:
    """Lloyd's algorithm, on `values` (3, N) that are this `share` of all those to be stored."""
    errors = (gains * values.square()).sum(0)
    chances = errors.sqrt() * (errors > _RUN_BITS)
    count = min(most - 1, int(chances.count_nonzero()))
    # An exponential race draws without replacement.
    delays = torch.empty_like(chances).exponential_(generator=torch.Generator().manual_seed(0))
    seeds = values[:, (chances / delays).topk(count).indices]
    colours = torch.cat([torch.zeros(3, 1), seeds], dim=1)
    palette = Palette(colours, torch.arange(count + 1).bool() * 8.0)
    for _ in range(_ROUNDS if count else 0):
        palette = _refined(palette, values, gains, share)
    return palette


def _refined(palette: Palette, values: Tensor, gains: Tensor, share: float) -> Palette:
    """Each row moves to the mean of the values that choose it, and is priced by their number."""
    rows = palette.choose(values, gains)
    sums, totals = (
        torch.zeros_like(palette.colours).index_add_(1, rows, added)
        for added in (gains * values, gains)
    )
    counts = rows.bincount(minlength=len(palette.bits)).float()
    counts[0] = counts.max()  # empty cells are zeros too, so it is never the rarer choice
    bits = (counts[0] / counts).log2() + _RUN_BITS + ROW_BITS * share / counts
    colours = sums / totals
    colours[:, 0] = bits[0] = 0
    return Palette(colours[:, counts > 0], bits[counts > 0])
