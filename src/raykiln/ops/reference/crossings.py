"""Sphere tracing in plain PyTorch: all the live rays take one step at a time."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from raykiln.geometry.bounds import contract, reach
from raykiln.geometry.camera import Rays
from raykiln.ops.crossings import (
    BAND,
    LEAP,
    LEAST_SLOPE,
    LOOK_AHEAD,
    MAX_SAMPLES,
    STEP,
    Crossings,
    DistanceGrid,
)
from raykiln.ops.hashgrid import FEATURES, hash_encode
from raykiln.runtime.devices import Backend


@torch.no_grad()
def find_crossings(
    rays: Rays,
    jitter: Tensor,
    spans: Tensor,
    grid: DistanceGrid,
    width: float,
    stop: float,
    backend: Backend,
) -> Crossings:
    """`backend` is that of the hash encoding."""
    t = spans[:, 0].clone()
    last_t = t.clone()
    last_distance = torch.full_like(t, -torch.inf)
    last_stride = torch.ones_like(t)
    log_transmittance = torch.zeros_like(t)
    is_crossing = torch.zeros_like(t, dtype=torch.bool)
    counts = torch.zeros_like(t, dtype=torch.int64)
    kept = t.new_zeros(len(t), MAX_SAMPLES)
    starts = torch.zeros_like(kept, dtype=torch.bool)

    live = (t < spans[:, 1]).nonzero()[:, 0]
    while len(live):
        directions = rays.directions[live]
        local = rays.origins[live] + t[live, None] * directions
        points = contract(local, grid.shell).contiguous()
        distance = hash_encode(points, grid.table, grid.layout, backend)[:, ::FEATURES] @ grid.gains
        before = last_distance[live]

        falls = (distance < before) & (distance < BAND * width)
        entering = live[falls & ~is_crossing[live]]
        kept[entering, counts[entering]] = last_t[entering]
        starts[entering, counts[entering]] = True
        counts[entering] += 1
        falling = live[falls]
        kept[falling, counts[falling]] = t[falling]
        counts[falling] += 1
        passed = logsigmoid(distance / width) - logsigmoid(before / width)
        log_transmittance[falling] += passed[falls]
        is_crossing[live] = falls

        slope = ((distance - before).abs() / last_stride[live]).clamp(LEAST_SLOPE, 1)
        leap = LEAP * (distance.abs() - BAND * width) - STEP * width * jitter[live]
        longest = LOOK_AHEAD * reach(local)
        ahead = (contract(local + longest * directions, grid.shell) - points).norm(dim=1)
        if not grid.shell:
            ahead = longest[:, 0] / 2
        stride = torch.maximum(STEP * width / slope, leap).minimum(ahead)
        last_t[live] = t[live]
        last_distance[live] = distance
        last_stride[live] = stride
        t[live] += stride / ahead * longest[:, 0]

        is_open = (log_transmittance[live].exp() >= stop) & (counts[live] <= MAX_SAMPLES - 2)
        # A step too short to show in single precision, or NaN, would never end.
        moves = (last_t[live] < t[live]) & (t[live] < spans[live, 1])
        live = live[is_open & moves]

    is_kept = torch.arange(MAX_SAMPLES, device=t.device) < counts[:, None]
    owners = torch.repeat_interleave(counts)
    t = kept[is_kept]
    firsts = starts[is_kept].nonzero()[:, 0]
    points = contract(rays.origins[owners] + t[:, None] * rays.directions[owners], grid.shell)
    lengths = firsts.diff(append=firsts.new_tensor([len(t)]))
    return Crossings(owners[firsts], lengths, points.contiguous(), t)
