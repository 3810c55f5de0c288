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
    Results,
    Targets,
    backpropagate,
    differentiate_compositing,
    score_rays,
)
from raykiln.ops.cpu.fused_forward import trace_packet
from raykiln.ops.cpu.heads import clear_row
from raykiln.ops.cpu.jit import array, kernel
from raykiln.ops.cpu.march import RayArrays, Steps, ray_arrays, steps_of
from raykiln.ops.cpu.mlp import begin_backward, move_gradient
from raykiln.ops.cpu.packet import PACKET, Field, Packet, Tile, field_arrays, new_packet, new_tile
from raykiln.ops.fused import Batch, Cutoffs, FusedField, Gradients, Loss
from raykiln.ops.hashgrid import FEATURES
from raykiln.ops.march import MarchGrid
from raykiln.runtime.threads import run_parts, run_ranges, thread_count

_RENDER_CHUNK = 64 * PACKET
_SHARE_SIZES = (8, 4, 2, 1, 1)
"""There is one of each for each thread. The last are small, so that the threads end together."""

Worker = tuple[Field, Packet, Tile]


@kernel
def _render(
    worker: Worker,
    steps: Steps,
    rays: RayArrays,
    span: tuple[int, int],
    cutoffs: Cutoffs,
    out: np.ndarray,
) -> None:
    field, packet, tile = worker
    for number in range(PACKET):
        packet.rays[number].frame = len(field.codes) - 1
    for first in range(span[0], span[1], PACKET):
        count = min(PACKET, span[1] - first)
        trace_packet(field, steps, rays, first, count, cutoffs, np.bool_(False), packet, tile)
        for number in range(count):
            for channel in range(3):
                out[first + number, channel] = packet.colours[number, channel]
            out[first + number, 3] = 1 - packet.rays[number].light
            out[first + number, 4] = packet.rays[number].distance


class _Shares(NamedTuple):
    """A batch's rays in fixed shares, each with its own results.

    Threads take whichever is next, yet the sums, and so a seeded run, stay reproducible.
    """

    counter: np.ndarray
    ends: np.ndarray
    """(shares + 1,): rising from 0 to 1."""
    points: np.ndarray
    features: np.ndarray
    counts: np.ndarray
    """These three are the table's SampleGradients."""
    composited: np.ndarray
    dense: np.ndarray
    """(shares, values): the gradients of the trunk, the head and the codes, end to end."""


@kernel
def _gradients(
    worker: Worker,
    steps: Steps,
    rays: RayArrays,
    cutoffs: Cutoffs,
    targets: Targets,
    loss: Loss,
    backward_share: float,
    shares: _Shares,
    errors: np.ndarray,
) -> None:
    field, packet, tile = worker
    begin_backward(field.trunk)
    begin_backward(field.head)
    packets, networks = (
        -(-len(errors) // PACKET),
        len(field.trunk.weights) + len(field.head.weights),
    )
    while True:
        share = simd.take_ticket(shares.counter)
        if share >= len(shares.counts):
            return
        dense = shares.dense[share]
        clear_row(dense, networks, len(dense) - networks)
        results = Results(shares.points[share], shares.features[share], dense[networks:])
        composited = filled = np.int64(0)
        start, stop = round(shares.ends[share] * packets), round(shares.ends[share + 1] * packets)
        for first in range(start * PACKET, stop * PACKET, PACKET):
            count = min(PACKET, len(errors) - first)
            for number in range(count):
                frame = targets.frames[first + number]
                packet.rays[number].frame = min(max(frame, 0), len(field.codes) - 2)
            found = trace_packet(
                field, steps, rays, first, count, cutoffs, np.bool_(True), packet, tile
            )
            score_rays(packet, targets, first, count, loss.huber, errors)
            total = differentiate_compositing(packet, found, loss, steps.count)
            filled = backpropagate(
                field, packet, found, total, backward_share, tile, results, filled
            )
            composited += found
        shares.counts[share], shares.composited[share] = filled, composited
        move_gradient(field.trunk, dense, 0)
        move_gradient(field.head, dense, len(field.trunk.weights))


def _floats(settings: Any) -> Any:
    """An int among them would compile the kernel again."""
    return type(settings)(*map(np.float32, settings))


class FastPath:
    def __init__(self, field: FusedField, capacity: int) -> None:
        self._field = field
        # The frames' codes, then their mean for new views.
        self._codes = torch.zeros(len(field.codes) + 1, field.codes.shape[1])
        threads = thread_count()
        self._workers = [
            (field_arrays(field, self._codes), new_packet(field.layout.width), new_tile())
            for _ in range(threads)
        ]
        sizes = np.repeat(_SHARE_SIZES, threads)
        count, room = len(sizes), -(-capacity // (16 * threads)) * 16
        self._samples = SampleGradients(
            torch.empty(count, 3, room),
            torch.empty(count, field.layout.levels, room, FEATURES),
            torch.zeros(count, dtype=torch.int32),
        )
        self._shares = _Shares(
            np.zeros(1, np.int64),
            np.cumsum([0, *sizes]) / sizes.sum(),
            *map(array, self._samples),  # type: ignore[call-arg]
            np.zeros(count, np.int64),
            np.zeros((count, len(field.trunk) + len(field.head) + field.codes.numel()), np.float32),
        )

    def _copy_codes(self) -> None:
        if self._codes.numel():
            codes = self._field.codes.detach()
            self._codes[:-1], self._codes[-1] = codes, codes.mean(0)

    def render(
        self, rays: Rays, jitter: Tensor, spans: Tensor, march_grid: MarchGrid, cutoffs: Cutoffs
    ) -> Tensor:
        self._copy_codes()
        out = torch.empty(len(spans), 5)
        steps, arrays = steps_of(march_grid), ray_arrays(rays, jitter, spans)
        idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            idle.put(worker)

        def work(start: int, stop: int) -> None:
            worker = idle.get()
            try:
                _render(worker, steps, arrays, (start, stop), _floats(cutoffs), array(out))
            finally:
                idle.put(worker)

        run_ranges(work, len(spans), _RENDER_CHUNK)
        return out

    def gradients(
        self,
        batch: Batch,
        spans: Tensor,
        march_grid: MarchGrid,
        cutoffs: Cutoffs,
        loss: Loss,
        share: float,
    ) -> Gradients:
        self._copy_codes()
        targets = Targets(
            *map(array, (batch.frames, batch.targets, batch.backgrounds, batch.weights))
        )
        marching = (
            steps_of(march_grid),
            ray_arrays(batch.rays, batch.jitter, spans),
            _floats(cutoffs),
        )
        shares, errors = self._shares, np.empty(len(spans), np.float32)
        arguments = *marching, targets, _floats(loss), share, shares, errors
        shares.counter[0] = 0
        run_parts(lambda part: _gradients(self._workers[part], *arguments), len(self._workers))
        field, total = self._field, torch.from_numpy(shares.dense.sum(0))
        trunk, head, codes = total.split([len(field.trunk), len(field.head), field.codes.numel()])
        composited = torch.tensor(int(shares.composited.sum()))
        dense = [trunk, head, codes.view(field.codes.shape)]
        return Gradients(dense, self._samples, torch.from_numpy(errors), composited)
