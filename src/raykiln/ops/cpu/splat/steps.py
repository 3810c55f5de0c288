"""Many training steps in one kernel, with two phases for each.

1. Each range of splats is updated for the step before, and then projected and listed for this one
   while it is still in cache.
2. Each tile sorts its list, and is fitted.

The kernel cannot allocate. If a buffer is too small, the threads halt at the end of that phase.
The step is then begun again with more room, which is safe since only its update changes anything.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from raykiln.ops import splat_records as at
from raykiln.ops.cpu.jit import array, kernel, routine
from raykiln.ops.cpu.simd import LANES
from raykiln.ops.cpu.splat import binning, phases
from raykiln.ops.cpu.splat.binning import Ranges, tile_grid
from raykiln.ops.cpu.splat.fit import FIRST_VISITS, Frame, fit_tile
from raykiln.ops.cpu.splat.fit import Scratch as FitScratch
from raykiln.ops.cpu.splat.fit import new_scratch as new_fit_scratch
from raykiln.ops.cpu.splat.projection import Scratch as ProjectScratch
from raykiln.ops.cpu.splat.projection import new_scratch as new_project_scratch
from raykiln.ops.cpu.splat.projection import project_range, room_to_project
from raykiln.ops.cpu.splat.records import as_rows, record_in
from raykiln.ops.cpu.splat.tape import Tape, new_ends, new_visits
from raykiln.ops.cpu.splat.tickets import TASK, own_scratch
from raykiln.ops.cpu.splat.update import Scratch as UpdateScratch
from raykiln.ops.cpu.splat.update import new_scratch as new_update_scratch
from raykiln.ops.cpu.splat.update import update_task
from raykiln.ops.splat_records import Lattice, Rates, Step, Trainable, Triple, View, Workspace
from raykiln.runtime.threads import run_parts, thread_count

MOST_STEPS = 20
"""In one call. The photos travel as a tuple, whose length is part of the kernel's type."""
_RANGES_PER_THREAD = 16

_PAIRS, _TILE_PAIRS, _VISITS = range(3)
"""What there must be room for: all of a step's pairs, those of one tile, and one tile's tape."""
_RANGES_TAKEN, _RANGES_DONE, _PAIRS_LISTED, _TILES_TAKEN, _TILES_DONE, _COUNTERS = range(0, 48, 8)
"""A step's counters, each on a cache line of its own."""

_rooms: WeakKeyDictionary[Workspace, np.ndarray] = WeakKeyDictionary()


class _Numbers(NamedTuple):
    """A step, less its photo."""

    strided: View
    """The view of the lattice."""
    lattice: Lattice
    ignored: int
    background: Triple
    gain: Triple
    softness: float
    rates: Rates


class _Round(NamedTuple):
    splats: Trainable
    degree: int
    stop: float
    numbers: np.ndarray
    """A row for each step."""
    like: _Numbers
    totals: np.ndarray
    """(steps, tiles, 5)"""
    by_camera: np.ndarray
    """(steps, tasks, 7)"""


class _Shared(NamedTuple):
    projected: at.Projected
    offsets: np.ndarray
    """Ranges take their slots in any order, so each has offsets of its own: offsets[number:]."""
    ranges: Ranges
    parts: np.ndarray
    lengths: np.ndarray
    order: np.ndarray
    """The length of each tile's list, and the tiles with the longest first."""
    counters: np.ndarray
    halted: np.ndarray
    """One more than the step that lacked room."""
    wanted: np.ndarray
    """The room that it would have needed."""


class _Scratch(NamedTuple):
    update: UpdateScratch
    project: ProjectScratch
    fit: FitScratch
    sorting: np.ndarray
    listed: np.ndarray
    """A tile's splats, and their slots."""
    tape: Tape


@routine
def _halt(shared: _Shared, step: int, lacking: int, wanted: int) -> None:
    shared.wanted[lacking] = wanted
    shared.halted[0] = step + 1


@routine
def _advance_range(
    work: _Round, step: int, updates: bool, number: int, shared: _Shared, scratch: _Scratch
) -> None:
    """After the last step, there is only that step's update to make."""
    splats = work.splats
    projects = step < len(work.numbers)
    before = record_in(work.numbers[step - updates], work.like)
    view = record_in(work.numbers[step if projects else 0], work.like).strided
    offsets = shared.offsets[number:]
    gradients = at.ScreenGradients(shared.parts, offsets)  # type: ignore[arg-type]
    first, last = binning.splats_of(shared.ranges, number)
    for start in range(first, last, TASK):
        if updates:
            by_camera = work.by_camera[step - 1]
            task = start // TASK
            update_task(
                splats,
                work.degree,
                before.strided,
                gradients,
                before.rates,
                task,
                by_camera,
                scratch.update,
            )
        if projects:
            stop = min(start + TASK, last)
            project_range(
                splats.rows,
                splats.harmonics,
                work.degree,
                view,
                start,
                stop,
                shared.projected,
                scratch.project,
            )
    if not projects:
        return
    count = binning.count_slots(shared.projected.boxes, first, last, offsets)
    first_slot = phases.add(shared.counters[step], _PAIRS_LISTED, count)
    if first_slot + count > len(shared.parts):
        _halt(shared, step, _PAIRS, first_slot + count)
        return
    own = offsets[first : last + 1]
    for index in range(len(own)):
        own[index] += first_slot
    binning.list_range(shared.projected, offsets, tile_grid(view)[0], shared.ranges, number)


@routine
def _order_tiles(tiles: int, shared: _Shared) -> None:
    """Long lists go first, so that the threads end together. It need only be rough."""
    lengths = shared.lengths
    for tile in range(tiles):
        lengths[tile] = 0
    for ends in shared.ranges.ends:
        for tile in range(tiles):
            lengths[tile] += ends[tile + 1] - ends[tile]
    placed = 0
    least = np.int64(2**32)
    while least:
        most = least
        least >>= 2
        for tile in range(tiles):
            if least <= lengths[tile] < most:
                shared.order[placed] = tile
                placed += 1


@routine
def _advance_ranges(
    work: _Round, step: int, updates: bool, tiles: int, shared: _Shared, scratch: _Scratch
) -> bool:
    """The first phase. Whoever ends it orders the tiles, which counts as one more task."""
    counters = shared.counters[step]
    ranges = len(shared.ranges.ends)
    while True:
        number = phases.add(counters, _RANGES_TAKEN, 1)
        if number >= ranges:
            return phases.wait_for(counters, _RANGES_DONE, ranges + 1, shared.halted)
        _advance_range(work, step, updates, number, shared, scratch)
        if phases.add(counters, _RANGES_DONE, 1) == ranges - 1:
            _order_tiles(0 if shared.halted[0] else tiles, shared)
            phases.add(counters, _RANGES_DONE, 1)


@routine
def _fit_tiles(frame: Frame, step: int, tiles: int, shared: _Shared, scratch: _Scratch) -> bool:
    """The second phase."""
    counters = shared.counters[step]
    while True:
        ticket = phases.add(counters, _TILES_TAKEN, 1)
        if ticket >= tiles:
            return phases.wait_for(counters, _TILES_DONE, tiles, shared.halted)
        tile = shared.order[ticket]
        length = shared.lengths[tile]
        if length > scratch.listed.shape[1]:
            _halt(shared, step, _TILE_PAIRS, length)
        else:
            splats = scratch.listed[0][:length]
            slots = scratch.listed[1][:length]
            binning.sort_tile(shared.ranges, tile, splats, slots, scratch.sorting)
            if not fit_tile(frame, tile, splats, slots, scratch.fit, scratch.tape):
                _halt(shared, step, _VISITS, len(scratch.tape.blocks) + 1)
        phases.add(counters, _TILES_DONE, 1)


@kernel
def _take_steps(
    work: _Round, photos: tuple[np.ndarray, ...], first: int, shared: _Shared, scratch: _Scratch
) -> None:
    last = len(work.numbers)
    for step in range(first, last + 1):
        own = record_in(work.numbers[min(step, last - 1)], work.like)
        tiles = tile_grid(own.strided)[1] if step < last else 0
        if not _advance_ranges(work, step, step > first, tiles, shared, scratch) or step == last:
            return
        photo: Any = photos[step]  # in a kernel, a record's tensors are arrays
        frame = Frame(
            footprints=shared.projected.footprints,  # type: ignore[arg-type]
            width=own.strided.width,
            height=own.strided.height,
            lattice=own.lattice,
            target=at.Target(photo, own.ignored, own.background, own.gain, own.softness),
            stop=work.stop,
            parts=shared.parts,
            totals=work.totals[step],
        )
        if not _fit_tiles(frame, step, tiles, shared, scratch):
            return


def _new_lists(length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return binning.new_sorting_space(length), np.empty((2, length), np.int32), new_ends(length)


def _own_scratch(room: np.ndarray) -> _Scratch:
    sorting, listed, ends = own_scratch(_new_lists, room[_TILE_PAIRS])
    tape = Tape(*own_scratch(new_visits, room[_VISITS]), ends)
    makers = new_update_scratch, new_project_scratch, new_fit_scratch
    return _Scratch._make([*map(own_scratch, makers), sorting, listed, tape])


def _new_shared(work: _Round, room: np.ndarray, space: Workspace) -> _Shared:
    count = len(work.splats.rows)
    steps, tiles, _ = work.totals.shape
    length = TASK * -(-count // (TASK * _RANGES_PER_THREAD * thread_count()))
    range_count = -(-count // length)
    pairs = int(room[_PAIRS])
    lengths, order = np.empty((2, tiles), np.int64)
    return _Shared(
        # With whole groups of 16, no thread projects a splat that another is updating.
        projected=at.Projected._make(map(array, room_to_project(count + -count % LANES, space))),
        offsets=array(space.empty("offsets", count + range_count, dtype=torch.int32)),
        ranges=Ranges(
            splats=count,
            length=length,
            ends=np.empty((range_count, tiles + 1), np.int32),
            pairs=array(space.empty("pairs", pairs, 3, dtype=torch.int32)),
        ),
        parts=array(space.empty("parts", pairs, at.WIDTH)),
        lengths=lengths,
        order=order,
        counters=np.zeros((steps + 1, _COUNTERS), np.int64),
        halted=np.zeros(1, np.int64),
        wanted=np.zeros(len(room), np.int64),
    )


def _numbers_of(step: Step) -> _Numbers:
    _, ignored, background, gain, softness = step.target
    view = step.view.strided(*step.lattice)
    rates = Rates._make(map(float, step.rates))
    return _Numbers(view, step.lattice, ignored, background, gain, softness, rates)


def _run_threads(
    work: _Round, photos: tuple, first: int, shared: _Shared, room: np.ndarray
) -> None:
    def run(_: int) -> None:
        try:
            _take_steps(work, photos, first, shared, _own_scratch(room))
        except BaseException:
            shared.halted[0] = first + 1  # or the others would wait for this thread's task
            raise

    run_parts(run, thread_count())


def take_steps(
    splats: Trainable, degree: int, steps: Sequence[Step], stop: float, space: Workspace
) -> tuple[Tensor, Tensor]:
    if not 1 <= len(steps) <= MOST_STEPS:
        raise ValueError(f"one call takes from 1 to {MOST_STEPS} steps, not {len(steps)}")
    numbers = [_numbers_of(step) for step in steps]
    tiles = max(tile_grid.py_func(own.strided)[1] for own in numbers)
    work = _Round(
        splats=Trainable._make(map(array, splats)),
        degree=degree,
        stop=np.float32(stop),  # type: ignore[arg-type]
        numbers=as_rows(numbers),
        like=numbers[0],
        totals=np.zeros((len(steps), tiles, 5), np.float32),
        by_camera=np.empty((len(steps), -(-len(splats.rows) // TASK), 7), np.float32),
    )
    photos = tuple(array(steps[n % len(steps)].target.pixels) for n in range(MOST_STEPS))
    room = _rooms.setdefault(space, np.array([len(splats.rows), 2**10, FIRST_VISITS]))
    first = 0
    while True:
        shared = _new_shared(work, room, space)
        _run_threads(work, photos, first, shared, room)
        if not shared.halted[0]:
            return torch.from_numpy(work.totals.sum(1)), torch.from_numpy(work.by_camera.sum(1))
        first = int(shared.halted[0]) - 1
        pairs = int(shared.counters[first, _PAIRS_LISTED])
        binning.require_few_pairs(pairs, numbers[first].strided)
        np.maximum(room, shared.wanted, out=room)
        room[_PAIRS] = max(room[_PAIRS], pairs + pairs // 4)
