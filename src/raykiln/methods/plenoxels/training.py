"""Training a voxel grid: RMSProp in each step; smoothing, pruning and upsampling between rounds."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from raykiln.methods.plenoxels.model import VoxelModel
from raykiln.methods.plenoxels.recipe import Recipe
from raykiln.methods.plenoxels.regrid import refined, tensors_of
from raykiln.ops import voxels
from raykiln.ops.fused import Batch
from raykiln.ops.voxel_grid import COLOUR, ROW_WIDTH, VoxelGrid
from raykiln.protocols import MethodState, Round, RoundResult, SceneInfo
from raykiln.runtime.devices import seed_pytorch
from raykiln.runtime.ranks import Ranks
from raykiln.runtime.threads import run_beside
from raykiln.sampling.rays import Draw, RaySampler
from raykiln.volume.model import spans_of

_DECAY_SHARE = 0.7
"""The rates are level, then fall in a straight line to nothing over this share of the budget."""
_FEWEST_RAYS = 256
_PREVIEW_ROUNDS = 8


def state_of(grid: VoxelGrid, recipe: Recipe, stage: int, scene_info: SceneInfo) -> MethodState:
    return MethodState(scene_info, {"recipe": recipe.to_json(), "stage": stage}, tensors_of(grid))


class VoxelMethod:
    steps_per_round = 16

    def __init__(
        self, model: VoxelModel, sampler: RaySampler, state: MethodState, ranks: Ranks
    ) -> None:
        self.model = model
        self._recipe = recipe = model.recipe
        self._backend = model.compute.backend
        self._sampler = sampler
        self._ranks = ranks
        self._stage: int = state.design["stage"]
        self._draw: Draw
        self._errors: list[Tensor] = []
        self._samples = 0
        self._row_shares = torch.zeros(ROW_WIDTH, device=model.compute.device)
        self._row_shares[COLOUR] = recipe.view_share
        self._row_shares[:3] = 1
        if "tile_errors" in state.tensors:
            sampler.errors.copy_(state.tensors["tile_errors"])

    @property
    def _grid(self) -> VoxelGrid:
        return self.model.field.grid

    @property
    def preview_pixels(self) -> int:
        return self._rays_at(self._stage) * self.steps_per_round * _PREVIEW_ROUNDS

    def _rays_at(self, stage: int) -> int:
        share = self._recipe.stages[stage][1] / self._recipe.stages[-1][1]
        return max(round(self._recipe.rays * share), _FEWEST_RAYS)

    def _rates(self, fraction: float, colour: float = 1.0, density: float = 1.0) -> voxels.Rates:
        level = min((1 - fraction) / _DECAY_SHARE, 1)
        return voxels.Rates(
            self._row_shares * (self._recipe.colour_rate * level * colour),
            self._recipe.density_rate * level * density,
        )

    def warm_up(self, round_number: int) -> None:
        draw = self._sampler.draw(round_number, 1, _FEWEST_RAYS, np.random.default_rng(0))
        records, _ = self._differentiate(self._prepared(draw.batch))
        self.apply_gradients(records[:0], 1, 0.0)
        voxels.smooth(self._grid, self._rates(1.0), self._recipe.knee, 0, self._backend)

    def begin_round(self, this: Round) -> Iterator[Batch]:
        """The host draws rays on one thread while the grid is seen to on the others."""
        stages = self._recipe.stages
        # One stage at a time, and never backwards, as when a finished run is given more time.
        advances = self._stage + 1 < len(stages) and this.fraction >= stages[self._stage + 1][0]
        self._stage += advances
        rays = math.ceil(self._rays_at(self._stage) / self._ranks.count)
        seed_pytorch(int(this.own_random.integers(2**62)), self.model.compute.device)
        draw = partial(self._sampler.draw, this.number, this.steps, rays, this.own_random)
        tend = self._refine if advances else partial(self._smooth, this)
        if self._sampler.is_on_host:
            self._draw = run_beside(draw, tend)
        else:
            tend()
            self._draw = draw()
        self._errors = []
        self._samples = 0
        batch = self._prepared(self._draw.batch)
        # As a sum and not a mean, a vertex's gradient does not depend on the size of the batch.
        batch = batch._replace(weights=batch.weights * (rays * self._ranks.count))
        return (batch.select(slice(n * rays, (n + 1) * rays)) for n in range(this.steps))

    def _prepared(self, batch: Batch) -> Batch:
        batch = batch.to(self.model.compute.device)
        return batch._replace(rays=self.model.local(batch.rays))

    def _refine(self) -> None:
        _, resolution = self._recipe.stages[self._stage]
        self.model.field.grid = refined(self._grid, resolution, self._recipe.least_weight)

    def _smooth(self, this: Round) -> None:
        recipe = self._recipe
        rates = self._rates(this.fraction, recipe.colour_smoothing, recipe.density_smoothing)
        voxels.smooth(self._grid, rates, recipe.knee, this.number, self._backend)

    def _differentiate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        sampling = self.model.sampling(self._recipe.step)
        huber = self._recipe.huber
        spans = spans_of(batch)
        return voxels.differentiate(self._grid, batch, spans, sampling, huber, self._backend)

    def gradients(self, batch: Batch) -> Tensor:
        records, errors = self._differentiate(batch)
        self._errors.append(errors)
        self._samples += len(records)
        return records

    def exchange(self, gradients: Tensor) -> Tensor:
        """Every rank gets all the records."""
        counts = [int(count) for count in self._ranks.gather_numbers(len(gradients))[0]]
        padded = self._ranks.gather(pad(gradients, (0, 0, 0, max(*counts, 1) - len(gradients))))
        return torch.cat([part[:count] for part, count in zip(padded, counts, strict=True)])

    def apply_gradients(self, gradients: Tensor, step: int, fraction: float) -> None:
        rms = voxels.RmsProp(self._recipe.decay, self._recipe.floor)
        voxels.descend(self._grid, gradients, self._rates(fraction), rms, self._backend)

    def end_round(self) -> RoundResult:
        own_error = self._sampler.record(self._draw, torch.cat(self._errors))
        self._ranks.realign({"rows": self._grid.rows, "log_density": self._grid.log_density}, {})
        samples, error = map(sum, self._ranks.gather_numbers(self._samples, own_error))
        return RoundResult(int(samples), error)

    def figures(self) -> Mapping[str, float]:
        return {"rays_per_step": self._rays_at(self._stage), "voxels": len(self._grid.rows) - 1}

    def state(self) -> MethodState:
        state = state_of(self._grid, self._recipe, self._stage, self.model.scene_info)
        state.tensors["tile_errors"] = self._sampler.pooled_errors()
        return state
