"""Fitting splats into a number of bytes.

There are three things to give up: precision, the higher harmonics and whole splats. Each rung of a
ladder fixes the first two and drops as many splats as it must. Pictures then tell which is best.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykiln.errors import RaykilnError
from raykiln.geometry import paths
from raykiln.geometry.harmonics import term_count
from raykiln.geometry.turntable import turntable
from raykiln.splats.formats import FORMATS, decode_splats, encode_splats
from raykiln.splats.gaussians import Splats, SplatScene
from raykiln.splats.renderer import SplatRenderer
from raykiln.splats.rounding import Rounding

_COARSENESS = (1.0, 2.0, 4.0)
_AIM = 0.995
_FULL_ENOUGH = 0.97
"""Both are fractions of the room that the headers leave."""
_REFILLS = 2
_JUDGING_VIEWS = 6
_JUDGING_PIXELS = 600 * 600


class Encoding(NamedTuple):
    suffix: str
    upright: bool
    wrap: Callable[[bytes], bytes] = bytes
    """Puts the splat file into whatever is written, such as a page."""


class Encoded(NamedTuple):
    splats: Splats
    file: bytes
    content: bytes
    """The file, wrapped."""


class _Rung(NamedTuple):
    scene: SplatScene
    rounding: Rounding
    encoding: Encoding

    def encode(self, kept: Tensor | slice) -> Encoded:
        suffix, upright, wrap = self.encoding
        part = SplatScene(self.scene.splats.select(kept), self.scene.scene_info)
        file = encode_splats(part, suffix, upright, self.rounding.select(kept))
        return Encoded(part.splats, file, wrap(file))


def encode_within(
    model: SplatRenderer, rounding: Rounding, encoding: Encoding, limit: int | None
) -> Encoded:
    """The file that looks most like `model`, of at most `limit` bytes."""
    finest = _Rung(model.scene, rounding, encoding)
    whole = finest.encode(slice(None))
    if limit is None or len(whole.content) <= limit:
        return whole
    error_of = _judge(model, encoding.suffix)
    count = len(whole.splats) * limit // len(whole.content)
    best = whole
    least_error = np.inf
    for rung in _ladder(finest):
        encoded = _most_that_fit(rung, limit, count)
        error = error_of(encoded)
        if error >= least_error:
            break
        best = encoded
        least_error = error
        count = len(encoded.splats)
        if count == len(whole.splats):
            break
    return best


def _ladder(finest: _Rung) -> Iterator[_Rung]:
    """From the most bytes for each splat to the fewest."""
    scene, rounding, encoding = finest
    is_entropy_coded = FORMATS[encoding.suffix].is_entropy_coded
    for coarseness in _COARSENESS if is_entropy_coded else _COARSENESS[:1]:
        rounding = dataclasses.replace(rounding, coarseness=coarseness)
        yield _Rung(scene, rounding, encoding)
    sh = scene.splats.sh
    for degree in reversed(range(scene.splats.sh_degree)):
        lower = rounding.refit_sh(sh, torch.zeros_like(sh[:, term_count(degree) :]))
        splats = dataclasses.replace(scene.splats, sh=lower)
        yield _Rung(SplatScene(splats, scene.scene_info), rounding, encoding)


def _most_that_fit(rung: _Rung, limit: int, count: int) -> Encoded:
    """`count` is a first guess."""
    # Dropping a splat costs its blend weight squared, and in any one pixel that goes with opacity.
    worth = rung.rounding.importance * rung.scene.splats.opacity_logits.sigmoid()
    order = worth.argsort(descending=True)
    least = len(rung.encode(order[:1]).content)
    if least >= limit:
        raise RaykilnError(f"--max-size is too small: one splat alone takes {least:,} bytes.")
    refills = 0
    while True:
        encoded = rung.encode(order[: max(count, 1)].sort().values)
        fullness = max(len(encoded.content) - least, 1) / (limit - least)
        is_full = fullness >= _FULL_ENOUGH or count >= len(order) or refills == _REFILLS
        if fullness <= 1 and is_full:
            return encoded
        refills += fullness <= 1
        count = int(len(encoded.splats) * _AIM / fullness)


def _judge(model: SplatRenderer, suffix: str) -> Callable[[Encoded], float]:
    """Gives a function for the squared difference between pictures of a file and of `model`."""
    scene_info = model.scene_info
    seen = scene_info.cameras or turntable((), scene_info.bounds, scene_info.up, _JUDGING_VIEWS)
    cameras = paths.thumbnails(seen, _JUDGING_VIEWS, _JUDGING_PIXELS)

    def pictures_of(renderer: SplatRenderer) -> np.ndarray:
        pixels = [renderer.render(camera).to_uint8().ravel() for camera in cameras]
        return np.concatenate(pixels, dtype=np.float32)

    truth = pictures_of(model)

    def error_of(encoded: Encoded) -> float:
        splats = encoded.splats
        if FORMATS[suffix].is_entropy_coded:  # the other formats round all rungs alike
            splats = decode_splats(encoded.file, f"scene{suffix}").splats
        renderer = SplatRenderer(SplatScene(splats, scene_info), model.compute)
        return float(np.square(pictures_of(renderer) - truth).mean())

    return error_of
