"""The fast path on a CPU: each thread takes its own rays through everything, packet by packet."""

import queue
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.adam import SampleGradients
from raykiln.ops.cpu import simd
from raykiln.ops.cpu.fused_backward import (
    PartGradients,
    Targets,
    backpropagate,
    differentiate_compositing,
    differentiate_loss,
)
from raykiln.ops.cpu.fused_forward import trace_packet
from raykiln.ops.cpu.fused_rays import RayGradients
from raykiln.ops.cpu.heads import clear_row
from raykiln.ops.cpu.jit import array, kernel
from raykiln.ops.cpu.march import MarchArrays, RayArrays, march_arrays, ray_arrays
from raykiln.ops.cpu.mlp import begin_backward, move_gradient
from raykiln.ops.cpu.packet import PACKET, Worker, new_worker
from raykiln.ops.fused import RAY_GRADIENTS, Batch, Cutoffs, FusedField, Gradients, Loss
from raykiln.ops.hashgrid import FEATURES
from raykiln.ops.march import MarchGrid
from raykiln.runtime.threads import run_parts, run_ranges, thread_count

_RAYS_PER_TASK = 64 * PACKET
_PART_SIZES = (8, 4, 2, 1, 1)
"""Relative sizes of a batch's parts. There is one of each for each thread, and the last are
small, so that the threads end together."""


@kernel
def _render(
    worker: Worker,
    grid: MarchArrays,
    rays: RayArrays,
    footprints: np.ndarray,
    start: int,
    stop: int,
    cutoffs: Cutoffs,
    out: np.ndarray,
) -> None:
    packet = worker.packet
    for number in range(PACKET):
        packet.rays[number].frame = len(worker.field.codes) - 1  # the mean appearance code
    for first in range(start, stop, PACKET):
        count = min(PACKET, stop - first)
        for number in range(count):
            packet.rays[number].footprint = footprints[first + number]
        trace_packet(worker, grid, rays, first, count, cutoffs, np.bool_(False))
        for number in range(count):
            for channel in range(3):
                out[first + number, channel] = packet.colours[number, channel]
            out[first + number, 3] = 1 - packet.rays[number].transmittance
            out[first + number, 4] = packet.rays[number].distance


class _Parts(NamedTuple):
    """A batch's rays in fixed parts, each with its own results.

    Threads take whichever is next, yet the sums, and so a seeded run, stay reproducible.
    """

    next_part: np.ndarray
    ends: np.ndarray
    """(parts + 1,): fractions of the batch, rising from 0 to 1."""
    table: Any
    """A SampleGradients of NumPy arrays."""
    composited: np.ndarray
    """(parts,): counts of samples."""
    dense: np.ndarray
    """(parts, values): the gradients of the trunk, the head and the codes, end to end."""


@kernel
def _gradients(
    worker: Worker,
    grid: MarchArrays,
    rays: RayArrays,
    cutoffs: Cutoffs,
    targets: Targets,
    loss: Loss,
    backward_fraction: float,
    parts: _Parts,
    errors: np.ndarray,
    by_ray: RayGradients,
) -> None:
    field = worker.field
    packet = worker.packet
    begin_backward(field.trunk)
    begin_backward(field.head)
    packet_count = -(-len(errors) // PACKET)
    codes_start = len(field.trunk.weights) + len(field.head.weights)
    while True:
        part = simd.take_ticket(parts.next_part)
        if part >= len(parts.composited):
            return
        dense = parts.dense[part]
        clear_row(dense, codes_start, len(dense) - codes_start)
        out = PartGradients(
            parts.table.points[part], parts.table.features[part], dense[codes_start:]
        )
        composited = filled = np.int64(0)
        start = round(parts.ends[part] * packet_count) * PACKET
        stop = round(parts.ends[part + 1] * packet_count) * PACKET
        for first in range(start, stop, PACKET):
            count = min(PACKET, len(errors) - first)
            for number in range(count):
                frame = targets.frames[first + number]
                packet.rays[number].frame = min(max(frame, 0), len(field.codes) - 2)
                packet.rays[number].footprint = targets.footprints[first + number]
            found = trace_packet(worker, grid, rays, first, count, cutoffs, np.bool_(True))
            differentiate_loss(packet, targets, first, count, loss.huber, errors, by_ray.rows)
            importance = differentiate_compositing(packet, found, loss, grid.steps)
            filled = backpropagate(
                worker, found, importance, backward_fraction, out, filled, first, by_ray
            )
            composited += found
        parts.table.counts[part] = filled
        parts.composited[part] = composited
        move_gradient(field.trunk, dense, 0)
        move_gradient(field.head, dense, len(field.trunk.weights))


def _as_float32(record: Any) -> Any:
    """An int among a record's fields would compile the kernel again."""
    return record._make(map(np.float32, record))


def _footprint_array(footprints: Tensor | None, count: int) -> np.ndarray:
    return np.zeros(count, np.float32) if footprints is None else array(footprints)


class FastPath:
    def __init__(self, field: FusedField, capacity: int) -> None:
        self._field = field
        # The frames' codes, then their mean for new views.
        self._codes = torch.zeros(len(field.codes) + 1, field.codes.shape[1])
        threads = thread_count()
        self._workers = [new_worker(field, self._codes) for _ in range(threads)]
        sizes = np.repeat(_PART_SIZES, threads)
        part_capacity = -(-capacity // (16 * threads)) * 16
        self._samples = SampleGradients(
            points=torch.empty(len(sizes), 3, part_capacity),
            features=torch.empty(len(sizes), field.layout.levels, part_capacity, FEATURES),
            counts=torch.zeros(len(sizes), dtype=torch.int32),
        )
        self._dense_sizes = [len(field.trunk), len(field.head), field.codes.numel()]
        self._parts = _Parts(
            next_part=np.zeros(1, np.int64),
            ends=np.cumsum([0, *sizes]) / sizes.sum(),
            table=SampleGradients._make(map(array, self._samples)),
            composited=np.zeros(len(sizes), np.int64),
            dense=np.zeros((len(sizes), sum(self._dense_sizes)), np.float32),
        )

    def _copy_codes(self) -> None:
        if self._codes.numel():
            codes = self._field.codes.detach()
            self._codes[:-1] = codes
            self._codes[-1] = codes.mean(0)

    def render(
        self,
        rays: Rays,
        jitter: Tensor,
        spans: Tensor,
        march_grid: MarchGrid,
        cutoffs: Cutoffs,
        footprints: Tensor | None = None,
    ) -> Tensor:
        self._copy_codes()
        out = torch.empty(len(spans), 5)
        grid = march_arrays(march_grid)
        arrays = ray_arrays(rays, jitter, spans)
        widths = _footprint_array(footprints, len(spans))
        cutoffs = _as_float32(cutoffs)
        idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            idle.put(worker)

        def work(start: int, stop: int) -> None:
            worker = idle.get()
            try:
                _render(worker, grid, arrays, widths, start, stop, cutoffs, array(out))
            finally:
                idle.put(worker)

        run_ranges(work, len(spans), _RAYS_PER_TASK)
        return out

    def gradients(
        self,
        batch: Batch,
        spans: Tensor,
        march_grid: MarchGrid,
        cutoffs: Cutoffs,
        loss: Loss,
        backward_fraction: float,
        ray_levels: int | None,
    ) -> Gradients:
        self._copy_codes()
        targets = Targets(
            frames=array(batch.frames),
            footprints=_footprint_array(batch.footprints, len(spans)),
            colours=array(batch.targets),
            backgrounds=array(batch.backgrounds),
            weights=array(batch.weights),
        )
        grid = march_arrays(march_grid)
        rays = ray_arrays(batch.rays, batch.jitter, spans)
        cutoffs = _as_float32(cutoffs)
        loss = _as_float32(loss)
        errors = np.empty(len(spans), np.float32)
        by_ray = RayGradients(
            levels=min(max(ray_levels or 0, 0), self._field.layout.levels),
            shell=grid.shell,
            rows=np.zeros((len(spans), RAY_GRADIENTS), np.float32),
        )
        parts = self._parts
        parts.next_part[0] = 0

        def work(thread: int) -> None:
            worker = self._workers[thread]
            _gradients(
                worker, grid, rays, cutoffs, targets, loss, backward_fraction, parts, errors, by_ray
            )

        run_parts(work, len(self._workers))
        trunk, head, codes = torch.from_numpy(parts.dense.sum(0)).split(self._dense_sizes)
        return Gradients(
            dense=[trunk, head, codes.view(self._field.codes.shape)],
            sparse=self._samples,
            errors=torch.from_numpy(errors),
            samples=torch.tensor(int(parts.composited.sum())),
            by_ray=None if ray_levels is None else torch.from_numpy(by_ray.rows),
        )
