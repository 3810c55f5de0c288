"""The opacity of Wang et al., "NeuS" (2021), over the crossings that `ops.crossings` finds.

With Φ the logistic function of distance over width, the light that passes from one sample to the
next is Φ(next) / Φ(this), wherever the distance falls (eq. 13). Along a crossing the product
telescopes: the transmittance at any sample is Φ(it) / Φ(the first).
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, logsigmoid, pad

_FAINTEST = 1e-4


class Spread(NamedTuple):
    """How the opacity of C crossings is spread over their N samples."""

    alphas: Tensor
    """(C,)"""
    shares: Tensor
    """(N,). Those of a crossing sum to 1, unless it is all but clear."""
    owners: Tensor
    """(N,): each sample's crossing."""
    firsts: Tensor
    """(C,): each crossing's first sample."""

    def blend(self, values: Tensor) -> Tensor:
        """(C, F): each crossing's sum of share × value, from values (N, F)."""
        samples = torch.arange(len(values), device=values.device)
        return embedding_bag(
            samples, values, self.firsts, mode="sum", per_sample_weights=self.shares
        )

    @torch.no_grad()
    def middle(self, places: Tensor) -> Tensor:
        """(C, F): where each crossing's opacity is, on average. A clear one's is at its start."""
        blended = self._replace(shares=self.shares.detach()).blend(pad(places, (0, 1), value=1.0))
        return blended[:, :-1] + (1 - blended[:, -1:]) * places.index_select(0, self.firsts)


def spread_opacity(distances: Tensor, lengths: Tensor, width: float) -> Spread:
    """From the samples' distances (N,), and the number of samples in each crossing (C,)."""
    owners = torch.repeat_interleave(lengths, output_size=len(distances))
    lasts = lengths.cumsum(0) - 1
    firsts = lasts + 1 - lengths
    logs = logsigmoid(distances / width)
    passed = (logs - logs.index_select(0, firsts).index_select(0, owners)).exp()
    alphas = (1 - passed.index_select(0, lasts)).clamp_min(0)
    # What stops between two samples is split evenly between them. Given to one, it would move the
    # colour half a step off the surface.
    stopped = (passed - passed.roll(-1)).index_fill(0, lasts, 0)
    halves = 2 * alphas.clamp_min(_FAINTEST).index_select(0, owners)
    return Spread(alphas, (stopped + stopped.roll(1)) / halves, owners, firsts)
