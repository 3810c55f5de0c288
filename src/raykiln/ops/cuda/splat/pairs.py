"""Listing the pairs of a tile and a splat: count them, give each tile its room, and fill it."""

import triton
import triton.language as tl

from raykiln.ops.cuda.launch import own_items


@triton.jit
def _owners(ends: tl.tensor, pair: tl.tensor) -> tl.tensor:
    """By bisection, the first of the splats whose running total of pairs, `ends`, passes `pair`."""
    owner = tl.full(pair.shape, 0, tl.int32)
    for halvings in tl.static_range(1, 16):
        if ends.shape[0] >> halvings:
            beyond = owner + (ends.shape[0] >> halvings)
            owner = tl.where(tl.gather(ends, beyond - 1, 0) <= pair, beyond, owner)
    return owner


@triton.jit(do_not_specialize=["count", "tiles_across", "capacity"])
def pairs_kernel(
    boxes: tl.tensor,
    count: tl.tensor,
    tiles_across: tl.tensor,
    cursors: tl.tensor,
    SIDE: tl.constexpr,
    SPLATS: tl.constexpr,
    PAIRS: tl.constexpr,
    distances: tl.tensor = None,
    keys: tl.tensor = None,
    capacity: tl.tensor = None,
) -> None:
    """Advances each tile's cursor by its pairs. With `keys`, it writes one where the cursor was.

    A key is the splat's distance, then its number. The pairs of a program's splats are dealt out
    evenly among its lanes, so a splat that covers the picture keeps no lane waiting.
    """
    number = own_items(SPLATS)
    real = number < count
    stride = count.to(tl.int64)
    left = tl.load(boxes + number, real, other=0) // SIDE
    top = tl.load(boxes + stride + number, real, other=0) // SIDE
    columns = tl.cdiv(tl.load(boxes + 2 * stride + number, real, other=0), SIDE) - left
    rows = tl.cdiv(tl.load(boxes + 3 * stride + number, real, other=0), SIDE) - top
    ends = tl.cumsum(columns * rows, axis=0)
    total = tl.max(ends, axis=0)
    done = tl.full((), 0, tl.int32)
    while done < total:
        pair = done + tl.arange(0, PAIRS)
        exists = pair < total
        owner = _owners(ends, pair)
        within = pair - tl.gather(ends - columns * rows, owner, 0)
        width = tl.maximum(tl.gather(columns, owner, 0), 1)
        corner = tl.gather(top * tiles_across + left, owner, 0)
        tile = corner + within // width * tiles_across + within % width
        place = tl.atomic_add(cursors + tile, 1, exists, sem="relaxed")
        if keys is not None:
            splat = tl.program_id(0).to(tl.int64) * SPLATS + owner
            # Positive floats are in the order of their bits.
            bits = tl.load(distances + splat, exists, other=0.0).to(tl.int32, bitcast=True)
            fits = exists & (place >= 0) & (place < capacity)
            tl.store(keys + place, bits.to(tl.int64) << 32 | splat, fits)
        done += PAIRS


@triton.jit(do_not_specialize=["tile_count", "capacity"])
def starts_kernel(
    cursors: tl.tensor,
    tile_count: tl.tensor,
    starts: tl.tensor,
    capacity: tl.tensor,
    most_pairs: tl.tensor,
    TILES: tl.constexpr,
) -> None:
    """One program turns the tiles' counts into their starts. None goes far past the capacity."""
    total = tl.full((), 0, tl.int64)
    done = tl.full((), 0, tl.int32)
    while done <= tile_count:
        tile = done + tl.arange(0, TILES)
        pairs = tl.load(cursors + tile, tile < tile_count, other=0).to(tl.int64)
        start = tl.minimum(total + tl.cumsum(pairs, axis=0) - pairs, capacity + 1).to(tl.int32)
        tl.store(starts + tile, start, tile <= tile_count)
        tl.store(cursors + tile, start, tile < tile_count)
        total += tl.sum(pairs, axis=0)
        done += TILES
    tl.atomic_max(most_pairs, total, sem="relaxed")


@triton.jit
def own_pairs(starts: tl.tensor, capacity: tl.tensor) -> tl.tuple:
    """This program's tile's first pair and its end; and whether the picture's pairs all fitted."""
    fitted = tl.load(starts + tl.num_programs(0)) <= capacity
    first = tl.load(starts + tl.program_id(0))
    return first, tl.where(fitted, tl.load(starts + tl.program_id(0) + 1), first), fitted
