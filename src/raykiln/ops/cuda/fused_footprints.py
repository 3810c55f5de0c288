"""`ops.footprints` on the fast path."""

import triton
import triton.language as tl


@triton.jit
def width_in_cube(
    width: tl.tensor, reach: tl.tensor, shell: tl.tensor, widest: tl.tensor
) -> tl.tensor:
    """`width` is a pixel's, in local space."""
    return tl.minimum(width * (1 + shell - shell / reach) / reach / (2 + 2 * shell), widest)


@triton.jit
def weighed(
    features: tl.tensor, width: tl.tensor, fade_widths: tl.tensor, COLUMNS: tl.constexpr
) -> tl.tensor:
    """Features (N, padded) or their gradients, for pixels of `width` (N,) in the unit cube."""
    column = tl.arange(0, features.shape[1])[None, :]
    fade_width = tl.load(fade_widths + column, column < COLUMNS, other=1.0)
    ratio = fade_width / tl.maximum(width[:, None], fade_width)
    square = ratio * ratio
    return features * square * square
