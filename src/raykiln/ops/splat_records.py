"""The tables and records that the splat ops exchange.

A splat is one row of 16 floats in each table, which is one cache line and one SIMD vector. The
constants below name the columns; a name such as MEAN is the first of several.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.geometry.camera import Camera
from raykiln.geometry.lenses import plane_to_direction

WIDTH = 16

# A row of parameters.
MEAN = 0
LOG_SCALE = 3
ROTATION = 6
"""A unit quaternion (w, x, y, z)."""
OPACITY_LOGIT = 10
BASE_COLOUR = 11
"""The spherical harmonics of degree 0, for red, green and blue."""
LEAST_LOG_SCALE = 14
"""Not learnt: the update keeps every log scale above this."""

# A row of footprints: the splat as one view sees it. At (dx, dy) pixels from its centre,
# alpha = OPACITY × exp(−½ [(SHARPNESS_X × (dx − SHEAR × dy))² + (SHARPNESS_Y × dy)²]).
# That is the inverse covariance in Cholesky's form, which does not cancel for long, thin splats.
CENTRE_X = 0
CENTRE_Y = 1
SHARPNESS_X = 2
SHARPNESS_Y = 3
SHEAR = 4
OPACITY = 5
COLOUR = 6
DEPTH = 9
"""z-depth at the centre. Elsewhere, add DEPTH_BY_X × dx + DEPTH_BY_Y × dy."""
DEPTH_BY_X = 10
DEPTH_BY_Y = 11

# A row of screen gradients: sums over pixels, where q is ∂loss / ∂log(alpha).
SUM_Q = 0
SUM_QX = 1
"""Of q × dx; and so on for the other moments."""
SUM_QY = 2
SUM_QXX = 3
SUM_QXY = 4
SUM_QYY = 5
SUM_COLOUR = 6
"""Of ∂loss / ∂colour. It is 0 for a channel that was clamped at 0."""
SUM_WEIGHT = 9
"""Of the blend weight. Like the other sums, it leaves out ignored pixels."""
SUM_ERROR = 10
"""Of |q|."""

# A row of Adam's moments. Moves and turns are along and about the splat's own axes.
BY_MOVE = 0
BY_LOG_SCALE = 3
BY_TURN = 6
BY_OPACITY_LOGIT = 9
BY_BASE_COLOUR = 10
BY_HIGHER_COLOUR = 13
"""The base colour's gradient again, with no momentum. All the higher harmonics share it."""

# A row of statistics, which has four columns.
UPDATES = 0
"""How often the splat was updated, for Adam's bias correction."""
VIEWS_SEEN = 1
WEIGHT_SEEN = 2
ERROR_SEEN = 3
"""These three grow with each update, by 1, SUM_WEIGHT and SUM_ERROR, until they are cleared."""

DILATION = 0.3
"""The variance, in pixels squared, that is added to every footprint."""
LEAST_ALPHA = 1 / 255
MOST_ALPHA = 0.99
MOST_LOGIT = 7.0
"""The update keeps an opacity's logit within this of zero, where its gradient is still alive."""
ADAM_EPSILON = 1e-15
LENS_PROBE = 2**-7
"""Half the step of the central differences that give a lens's Jacobian."""
FISHEYE_REACH = 1.3
"""A fisheye drops splats this many times further off its axis than `View.radius`."""

_MARGIN = 0.3
"""Of half the view. Further outside the picture than this, the projection is taken as linear."""

Triple = tuple[float, float, float]


class View(NamedTuple):
    """A camera, as the splat kernels take it. Make one with `view_of`.

    A point t in camera axes lands on the *plane* at (u, v) = (t.x, t.y) / w, and the lens takes
    that to a pixel. w is t.z, or for a fisheye t.z + |t|, which stays finite past 90°.
    """

    axes: tuple[Triple, Triple, Triple]
    """Right, down and forward, in the world."""
    position: Triple
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    coefficients: tuple[float, ...]
    """For `geometry.lenses.distort`."""
    fisheye: bool
    has_lens: bool
    """False for a plain pinhole."""
    low: tuple[float, float]
    high: tuple[float, float]
    radius: float
    """(u, v) is clamped to this box, then to this radius, before it goes through the lens."""
    near: float
    """Splats whose w is less than this are dropped."""
    antialiased: bool
    dilation: float = DILATION

    def strided(self, stride: int, column: int, row: int) -> "View":
        """The view whose picture is this one's [row::stride, column::stride]."""
        return self._replace(
            width=len(range(column, self.width, stride)),
            height=len(range(row, self.height, stride)),
            fx=self.fx / stride,
            fy=self.fy / stride,
            cx=(self.cx - column - 0.5) / stride + 0.5,
            cy=(self.cy - row - 0.5) / stride + 0.5,
            dilation=self.dilation / stride**2,
        )


def view_of(camera: Camera, near: float, antialiased: bool) -> View:
    lens = camera.lens
    has_lens = lens.fisheye or any(lens.coefficients)
    rim = _rim(camera, has_lens)
    low, high = rim.min(1), rim.max(1)
    margin = _MARGIN * (high - low) / 2
    right, down, forward = map(tuple, camera.world_from_camera[:3, :3].T.tolist())
    return View(
        axes=(right, down, forward),
        position=tuple(camera.position.tolist()),
        width=int(camera.width),
        height=int(camera.height),
        fx=float(camera.fx),
        fy=float(camera.fy),
        cx=float(camera.cx),
        cy=float(camera.cy),
        coefficients=tuple(map(float, lens.coefficients)),
        fisheye=bool(lens.fisheye),
        has_lens=bool(has_lens),
        low=tuple((low - margin).tolist()),
        high=tuple((high + margin).tolist()),
        # Not far past the corners, a lens's polynomial may fold back into the picture.
        radius=float(np.hypot(*rim).max()) if has_lens else math.inf,
        near=float(near),
        antialiased=bool(antialiased),
    )


def _rim(camera: Camera, has_lens: bool) -> np.ndarray:
    """(2, 9): the picture's corners, the middles of its sides and its centre, on the plane."""
    across, down = np.mgrid[0:3, 0:3].reshape(2, -1) / 2
    x = (across * camera.width - camera.cx) / camera.fx
    y = (down * camera.height - camera.cy) / camera.fy
    if not has_lens:
        return np.stack([x, y])
    lens = camera.lens
    coefficients = torch.tensor(lens.coefficients, dtype=torch.float64)
    *sideways, forward = plane_to_direction(
        torch.from_numpy(x), torch.from_numpy(y), coefficients, torch.tensor(lens.fisheye)
    )
    return (torch.stack(sideways) / (forward + lens.fisheye).clamp_min(0.05)).numpy()


class Projected(NamedTuple):
    footprints: Tensor
    """(N, 16). The rows of splats with an empty box hold anything."""
    boxes: Tensor
    """int32 (4, N): left, top, right and bottom of the pixels whose alpha may reach LEAST_ALPHA.
    Right and bottom are exclusive. A splat that is not seen has four zeros."""
    distances: Tensor
    """(N,): the w by which splats are sorted."""


class Bins(NamedTuple):
    """For each square tile of the picture, row by row, the splats whose boxes meet it."""

    tile_side: int
    starts: Tensor
    """int32 (tiles + 1,): tile i has the pairs from starts[i] up to starts[i + 1]."""
    splats: Tensor
    """int32 (pairs,): near first, and by number where they are equally near."""
    slots: Tensor
    """int32 (pairs,): the row of `ScreenGradients.parts` that each pair's gradient goes to."""
    offsets: Tensor
    """int32 (N + 1,): splat n has the slots from offsets[n] up to offsets[n + 1]."""


class Target(NamedTuple):
    """A photo, and how a picture is compared with it.

    The picture's colour is multiplied by `gain`, then both are composited on `background`. The
    loss is the mean over all pixels of sqrt(|RGB error|² + softness²), Charbonnier's loss.
    """

    pixels: Tensor
    """int32 (H, W): RGBA words with straight alpha."""
    ignored: int
    """Pixels with this word are left out."""
    background: Triple
    gain: Triple
    softness: float


class ScreenGradients(NamedTuple):
    parts: Tensor
    """(slots, 16)"""
    offsets: Tensor
    """int32 (N + 1,): splat n's row is the sum of parts[offsets[n] : offsets[n + 1]]."""


class Fit(NamedTuple):
    gradients: ScreenGradients
    totals: Tensor
    """(5,): ∂loss / ∂log(gain) for each channel; the sum over pixels of the mean squared error of
    their channels; and the number of pixels that were not ignored."""


class Rates(NamedTuple):
    """How far one step of Adam moves each parameter."""

    move_pixels: float
    move_sigmas: float
    """A move along an axis is so many of this view's pixels, plus so many standard deviations."""
    log_scale: float
    turn: float
    """In radians."""
    opacity_logit: float
    base_colour: float
    higher_colour: float
    opacity_decay: float
    """Taken from the opacity's logit, so that splats which are not needed fade."""
    most_log_stretch: float
    """The longest axis is held within this of the second longest, which forbids needles."""
    beta1: float
    beta2: float


class Lattice(NamedTuple):
    """The pixels [row::stride, column::stride] of a picture."""

    stride: int
    column: int
    row: int


class Step(NamedTuple):
    """One step of training, on some of a photo's pixels."""

    view: View
    target: Target
    """Both are of the whole photo."""
    lattice: Lattice
    rates: Rates


class Trainable(NamedTuple):
    rows: Tensor
    """(N, 16)"""
    harmonics: Tensor
    """(N, 0, 16, 32 or 48): RGB of each term from the second on, padded with zeros."""
    moments: Tensor
    """(2, N, 16): the mean gradient and its mean square."""
    statistics: Tensor
    """(N, 4)"""


def harmonics_width(degree: int) -> int:
    return WIDTH * degree


class Workspace:
    """Buffers that the ops reuse from call to call, since fresh memory costs a page fault a page.

    So an op's result is valid only until that op is next called with the same workspace.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._buffers: dict[str, Tensor] = {}

    def empty(self, name: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)
            self._buffers[name] = torch.empty(size + size // 4, dtype=dtype, device=self._device)
        return self._buffers[name][:size].view(shape)
