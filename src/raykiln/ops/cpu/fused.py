"""The fast path on a CPU: each thread takes its own rays through everything, packet by packet."""

import queue
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.camera import Rays
from raykiln.ops.adam import SampleGradients
from raykiln.ops.cpu.fused_backward import (
    Results,
    Targets,
    backpropagate,
    differentiate_compositing,
    score_rays,
)
from raykiln.ops.cpu.fused_forward import trace_packet
from raykiln.ops.cpu.jit import array, kernel
from raykiln.ops.cpu.march import RayArrays, Steps, ray_arrays, steps_of
from raykiln.ops.cpu.mlp import begin_backward
from raykiln.ops.cpu.packet import PACKET, Field, Packet, Tile, field_arrays, new_packet, new_tile
from raykiln.ops.fused import Batch, Cutoffs, FusedField, Gradients, Loss
from raykiln.ops.hashgrid import FEATURES
from raykiln.ops.march import Lattice
from raykiln.runtime.threads import run_parts, run_ranges, thread_count

_RENDER_CHUNK = 64 * PACKET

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


@kernel
def _gradients(
    worker: Worker,
    steps: Steps,
    rays: RayArrays,
    span: tuple[int, int],
    cutoffs: Cutoffs,
    targets: Targets,
    loss: Loss,
    share: float,
    results: Results,
) -> tuple[np.int64, np.int64]:
    """Gives how many samples were composited, and how many were backpropagated."""
    field, packet, tile = worker
    begin_backward(field.trunk)
    begin_backward(field.head)
    composited = filled = np.int64(0)
    for first in range(span[0], span[1], PACKET):
        count = min(PACKET, span[1] - first)
        for number in range(count):
            frame = targets.frames[first + number]
            packet.rays[number].frame = min(max(frame, 0), len(results.code_gradient) - 1)
        found = trace_packet(
            field, steps, rays, first, count, cutoffs, np.bool_(True), packet, tile
        )
        score_rays(packet, targets, first, count, loss.huber, results.errors)
        total = differentiate_compositing(packet, found, loss, steps.count)
        filled = backpropagate(field, packet, found, total, share, tile, results, filled)
        composited += found
    return composited, filled


def _floats(settings: Any) -> Any:
    """An int among them would compile the kernel again."""
    return type(settings)(*map(np.float32, settings))


class FastPath:
    def __init__(self, field: FusedField, capacity: int) -> None:
        self._field = field
        # The frames' codes, then their mean for new views.
        self._codes = torch.zeros(len(field.codes) + 1, field.codes.shape[1])
        parts = thread_count()
        self._workers = [
            (field_arrays(field, self._codes), new_packet(field.layout.width), new_tile())
            for _ in range(parts)
        ]
        each = -(-capacity // (16 * parts)) * 16
        self._samples = SampleGradients(
            torch.zeros(parts, 3, each),
            torch.empty(parts, field.layout.levels, each, FEATURES),
            torch.zeros(parts, dtype=torch.int32),
        )

    def _copy_codes(self) -> None:
        if self._codes.numel():
            codes = self._field.codes.detach()
            self._codes[:-1], self._codes[-1] = codes, codes.mean(0)

    def render(
        self, rays: Rays, jitter: Tensor, spans: Tensor, lattice: Lattice, cutoffs: Cutoffs
    ) -> Tensor:
        self._copy_codes()
        out = torch.empty(len(spans), 5)
        steps, arrays = steps_of(lattice), ray_arrays(rays, jitter, spans)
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
        lattice: Lattice,
        cutoffs: Cutoffs,
        loss: Loss,
        share: float,
    ) -> Gradients:
        self._copy_codes()
        count, parts = len(spans), len(self._workers)
        steps, rays = steps_of(lattice), ray_arrays(batch.rays, batch.jitter, spans)
        targets = Targets(
            *map(array, (batch.frames, batch.targets, batch.backgrounds, batch.weights))
        )
        settings = _floats(cutoffs), targets, _floats(loss), share
        errors = np.empty(count, np.float32)
        codes = np.zeros((parts, *self._field.codes.shape), np.float32)
        points, features, counts = map(array, self._samples)

        # A fixed share for each worker keeps the sums, and so a seeded run, reproducible.
        def work(part: int) -> int:
            span = count * part // parts, count * (part + 1) // parts
            results = Results(errors, points[part], features[part], codes[part])
            composited, counts[part] = _gradients(
                self._workers[part], steps, rays, span, *settings, results
            )
            return composited

        composited = sum(run_parts(work, parts))
        trunk = sum(field.trunk.weight_gradient for field, _, _ in self._workers)
        head = sum(field.head.weight_gradient for field, _, _ in self._workers)
        dense = [torch.from_numpy(gradient) for gradient in (trunk, head, codes.sum(0))]
        return Gradients(dense, self._samples, torch.from_numpy(errors), torch.tensor(composited))
