"""Gives each term of each leaf a row of that term's codebook.

Terms are rounded from the last to the first. Each is first moved to make up for the errors of those
before it, as seen from the leaf's own cameras: the nearest plane algorithm of Babai (1986). Most
leaves can then do without most terms, and their rows are zeros, which deflate to almost nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from raykiln.octree.npz import CODEBOOK_ROWS
from raykiln.octree.palette import ROW_BITS, Palette, learn_palette
from raykiln.octree.sight import Metric, Sight
from raykiln.octree.tree import HALF_MAX, Codebook
from raykiln.runtime.threads import run_ranges

_BLOCK = 8192
_SAMPLE = 2**15
_COARSE_ROWS = 256
_FINE_ROWS = 64
"""A row's low byte picks a coarse colour, and its high byte a correction to that."""
_PAIRS = _COARSE_ROWS * _FINE_ROWS
_LEAST_GAIN = 16.0
"""Bits for a squared error of 1 before the sigmoid. However little the training views show of a
leaf, another view may show all of it, and then it must not be a speck of some cheap colour."""
_JITTER = 1e-5
"""Keeps the factorisation sound where basis functions are alike, or zero."""


class _Stages(NamedTuple):
    coarse: Palette
    fine: Palette

    def round(self, values: Tensor, gains: Tensor) -> tuple[Tensor, Tensor]:
        """The rows (N,) for `values` (3, N), and the errors (3, N) that they leave."""
        low = self.coarse.choose(values, gains)
        left = values - self.coarse.colours.index_select(1, low)
        high = self.fine.choose(left, gains)
        return low + _COARSE_ROWS * high, left - self.fine.colours.index_select(1, high)

    def table(self, rows: Tensor) -> Tensor:
        """(CODEBOOK_ROWS, 3), in which only these `rows` take room once it is deflated."""
        used = rows.int().bincount().nonzero()[:, 0]
        low, high = used % _COARSE_ROWS, used // _COARSE_ROWS
        table = torch.zeros(CODEBOOK_ROWS, 3)
        table[used] = (self.coarse.colours[:, low] + self.fine.colours[:, high]).T
        return table


class _Rounded(NamedTuple):
    rows: Tensor
    """uint16 (terms, N)"""
    wanted: Tensor
    """(3, N): what the first term would best have been."""
    missed: Tensor
    """(N,): the error that is left in it, in bits."""


def quantise_colours(coefficients: Tensor, sight: Sight, error_per_bit: float) -> Codebook:
    """For `coefficients` (L, 3, terms). A bit is spent wherever it saves this much error."""
    count = len(coefficients)

    def take(block: slice) -> tuple[Tensor, Tensor, Tensor]:
        values = coefficients[block].permute(2, 1, 0).contiguous().float()
        gram, gain = sight.metric(block, values)
        return values, gram, (gain / error_per_bit).clamp_min_(_LEAST_GAIN)

    stride = -(-count // _SAMPLE)
    parts = run_ranges(lambda start, stop: take(slice(start, stop, stride)), count, _BLOCK)
    sample, gram, gain = (torch.cat(part, dim=-1) for part in zip(*parts, strict=True))
    stages: dict[int, _Stages] = {}

    def learn(term: int, values: Tensor, gains: Tensor) -> _Stages:
        coarse = learn_palette(values, gains, _COARSE_ROWS, 1 / stride)
        left = values - coarse.colours[:, coarse.choose(values, gains)]
        stages[term] = _Stages(coarse, learn_palette(left, gains, _FINE_ROWS, 1 / stride))
        return stages[term]

    def round_block(start: int, stop: int) -> _Rounded:
        values, gram, gain = take(slice(start, stop))
        return _round_terms(values, Metric(gram, gain), lambda term, *_: stages[term])

    _round_terms(sample, Metric(gram, gain), learn)
    blocks = run_ranges(round_block, count, _BLOCK)
    rows, wanted, missed = (torch.cat(part, dim=-1) for part in zip(*blocks, strict=True))
    tables = torch.stack([stages[term].table(rows[term]) for term in range(len(rows))])
    _add_own_rows(tables[0], rows[0], wanted, missed)
    return Codebook(tables.clamp(-HALF_MAX, HALF_MAX).half(), rows)


def _round_terms(
    values: Tensor, metric: Metric, stages_of: Callable[[int, Tensor, Tensor], _Stages]
) -> _Rounded:
    """`values` (terms, 3, N) and the metric are overwritten."""
    pivots, couplings = _factorise(metric.gram)
    originals = values.clone()
    rows = torch.empty(pivots.shape, dtype=torch.uint16)
    for term in reversed(range(len(values))):
        gains = metric.gain * pivots[term]
        rows[term], left = stages_of(term, values[term], gains).round(values[term], gains)
        lost = originals[term] - values[term] + left
        values[:term].addcmul_(couplings[:term, term, None], lost)
    return _Rounded(rows, values[0].clone(), (gains * left.square()).sum(0))


def _factorise(gram: Tensor) -> tuple[Tensor, Tensor]:
    """The diagonal (terms, N) of D, and the upper triangle of U, for which `gram` is UᵀDU."""
    pivots = gram.diagonal().T
    pivots += _JITTER * pivots.mean(0) + 1e-20
    for term in range(len(gram) - 1):
        row = gram[term, term + 1 :]
        couplings = row / pivots[term]
        gram[term + 1 :, term + 1 :].addcmul_(couplings[:, None], row, value=-1)
        row.copy_(couplings)
    return pivots, gram


def _add_own_rows(table: Tensor, rows: Tensor, wanted: Tensor, missed: Tensor) -> None:
    """The spare rows go to the leaves that are served worst, such as those of a rare colour."""
    leaves = (missed > 2 * ROW_BITS).nonzero()[:, 0]
    leaves = leaves[missed[leaves].argsort(descending=True)[: CODEBOOK_ROWS - _PAIRS]].sort().values
    own = _PAIRS + torch.arange(len(leaves))
    table[own] = wanted[:, leaves].T
    rows.numpy()[leaves.numpy()] = own.numpy()


def round_density(density: Tensor, octaves: Tensor | float) -> Tensor:
    """To whole multiples of `octaves` in its logarithm."""
    return torch.exp2((density.log2() / octaves).round() * octaves)
