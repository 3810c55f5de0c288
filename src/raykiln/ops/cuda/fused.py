"""The fast path on a GPU: prepare, march, go forward, go back. The host never waits for the card.

Every size follows from the number of rays and the capacity, and the count of samples stays on the
device. Buffers come from PyTorch's caching allocator, so a model that only renders has none.
"""

from typing import Any

import torch
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.geometry.lobes import lobe_basis
from raykiln.ops.adam import SampleGradients
from raykiln.ops.cuda import mlp
from raykiln.ops.cuda.fused_backward import Results, backward_kernel
from raykiln.ops.cuda.fused_field import Design, Networks, prepare_kernel
from raykiln.ops.cuda.fused_forward import forward_kernel
from raykiln.ops.cuda.fused_records import RAY_WIDTH, SAMPLE_WIDTH, Record
from raykiln.ops.cuda.hashgrid import level_rows
from raykiln.ops.cuda.launch import block_count, block_size, launch
from raykiln.ops.cuda.march import candidates
from raykiln.ops.footprints import fade_widths
from raykiln.ops.fused import Batch, Cutoffs, FusedField, Gradients, Loss
from raykiln.ops.hashgrid import FEATURES
from raykiln.ops.march import MarchGrid

_PREPARED_ITEMS = block_size(128)
_RAYS = block_size(2)
"""For each program of the forward pass. More would wait longer for the slowest among them."""
_BURST = 16
"""Samples that a ray takes at a time."""
_WARPS = 4
_REGISTERS = 168
"""Three programs then share a multiprocessor, and hide more of the table's latency than two."""


class FastPath:
    def __init__(self, field: FusedField, capacity: int) -> None:
        self._field = field
        self._capacity = capacity
        self._design = Design.of(field)

    def render(
        self,
        rays: Rays,
        jitter: Tensor,
        spans: Tensor,
        march_grid: MarchGrid,
        cutoffs: Cutoffs,
        footprints: Tensor | None = None,
    ) -> Tensor:
        mean_code = self._field.codes.detach().mean(0, keepdim=True)
        frames = spans.new_zeros(len(spans), dtype=torch.int32)
        networks = self._prepare(rays.directions, frames, mean_code, spans.new_empty(0))
        fading = self._fading(footprints)
        return self._forward(rays, jitter, spans, march_grid, networks, cutoffs, **fading)[:, :5]

    def gradients(
        self,
        batch: Batch,
        spans: Tensor,
        march_grid: MarchGrid,
        cutoffs: Cutoffs,
        loss: Loss,
        backward_share: float,
        ray_levels: int | None,
    ) -> Gradients:
        """Every sample is backpropagated, which on tensor cores is cheap enough."""
        if ray_levels is not None:
            raise ValueError("the Triton kernels do not give the rays' gradients")
        capacity = 16 * block_count(min(self._capacity, len(spans) * march_grid.steps), 16)
        fading = self._fading(batch.footprints)
        zeros, record, results = self._buffers(capacity, bool(fading))
        codes = self._field.codes.detach()
        networks = self._prepare(batch.rays.directions, batch.frames, codes, zeros)
        errors = spans.new_empty(len(spans))
        ray_rows = self._forward(
            batch.rays,
            batch.jitter,
            spans,
            march_grid,
            networks,
            cutoffs,
            record=record,
            capacity=capacity,
            targets=batch.targets,
            backgrounds=batch.backgrounds,
            ray_weights=batch.weights,
            loss=Loss(*map(float, loss)),
            errors=errors,
            **fading,
        )
        launch(
            backward_kernel,
            max(mlp.backward_programs(capacity, spans.device), 1),
            warps=mlp.BACKWARD_WARPS,
            ray_rows=ray_rows,
            record=record,
            capacity=capacity,
            networks=networks,
            near=max(float(loss.near), 1e-9),
            results=results,
            DESIGN=self._design,
            ROWS=mlp.ROWS,
            fade_widths=fading.get("fade_widths"),
        )
        sparse = SampleGradients(record.points[None], results.features[None], results.filled)
        return Gradients([results.trunk, results.head, results.codes], sparse, errors, record.found)

    def _fading(self, footprints: Tensor | None) -> dict[str, Any]:
        """The kernels' arguments for anti-aliasing. Without them, its code is not compiled in."""
        field = self._field
        if footprints is None or not field.widest_footprint:
            return {}
        return {
            "footprints": footprints,
            "fade_widths": fade_widths(field.layout, footprints.device),
            "widest_footprint": float(field.widest_footprint),
        }

    def _prepare(
        self, directions: Tensor, frames: Tensor, codes: Tensor, zeros: Tensor
    ) -> Networks:
        field = self._field
        count = len(directions)
        networks = Networks(
            trunk=torch.empty_like(field.trunk, dtype=torch.float16),
            head=torch.empty_like(field.head, dtype=torch.float16),
            views=directions.new_empty(count, field.terms + self._design.code),
            frames=frames.new_empty(count),
        )
        launch(
            prepare_kernel,
            block_count(max(count, len(field.trunk), len(field.head), len(zeros)), _PREPARED_ITEMS),
            directions=directions,
            frames=frames,
            count=count,
            trunk=field.trunk.detach(),
            head=field.head.detach(),
            codes=codes,
            frame_count=len(codes),
            networks=networks,
            zeros=zeros,
            zero_count=len(zeros),
            DESIGN=self._design,
            ITEMS=_PREPARED_ITEMS,
        )
        if field.lobes is not None:
            networks.views.copy_(lobe_basis(field.lobes, directions))
        return networks

    def _buffers(self, capacity: int, fades: bool) -> tuple[Tensor, Record, Results]:
        """All that must start at zero is cut from the first of these, for `_prepare` to clear."""
        field = self._field
        sizes = [len(field.trunk), len(field.head), field.codes.numel(), 2]
        zeros = field.table.new_empty(sum(sizes))
        trunk, head, codes, found = zeros.split(sizes)
        record = Record(
            found=found.view(torch.int64)[0],
            rays=trunk.new_empty(capacity, dtype=torch.int32),
            points=trunk.new_empty(3, capacity),
            samples=trunk.new_empty(SAMPLE_WIDTH.value, capacity),
            encodings=trunk.new_empty(capacity, field.layout.width, dtype=torch.float16),
            widths=trunk.new_empty(capacity if fades else 0),
        )
        results = Results(
            trunk=trunk,
            head=head,
            codes=codes.view(field.codes.shape),
            trunk_outputs=trunk.new_empty(capacity, field.trunk_widths[-1]),
            features=trunk.new_empty(field.layout.levels, capacity, FEATURES),
            filled=trunk.new_empty(1, dtype=torch.int32),
        )
        return zeros, record, results

    def _forward(
        self,
        rays: Rays,
        jitter: Tensor,
        spans: Tensor,
        march_grid: MarchGrid,
        networks: Networks,
        cutoffs: Cutoffs,
        **optional: Any,
    ) -> Tensor:
        """The rays' rows. `optional` has the kernel's arguments for training and anti-aliasing."""
        field = self._field
        ray_rows = jitter.new_empty(len(jitter), RAY_WIDTH.value)
        for first_ray, found in candidates(rays, jitter, spans, march_grid):
            launch(
                forward_kernel,
                block_count(len(found.counts), _RAYS),
                warps=_WARPS,
                registers=_REGISTERS,
                ray_rows=ray_rows,
                found=found,
                first_ray=first_ray,
                count=len(found.counts),
                edges=march_grid.edges,
                step_count=march_grid.steps,
                shell=float(march_grid.shell),
                table=field.table.detach(),
                level_rows=level_rows(field.layout, jitter.device),
                networks=networks,
                density_scale=float(field.density_scale),
                cutoffs=Cutoffs(*map(float, cutoffs)),
                DESIGN=self._design,
                RAYS=_RAYS,
                BURST=_BURST,
                **optional,
            )
        return ray_rows
