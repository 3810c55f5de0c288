"""What is behind the subject: nothing, a plain colour, or the rest of the world."""

from typing import NamedTuple

import numpy as np

from raykiln.data.scene import Frame
from raykiln.geometry.bounds import Vector, as_vector
from raykiln.images import read_header, read_image

_SAMPLES = 3
_PLAIN_SHARE = 0.6
"""Of the border. The subject may cross the rest."""
_PLAIN_LEVELS = 3


class Backdrop(NamedTuple):
    isolated: bool
    """Whether the images show the subject alone."""
    colour: Vector | None = None


def find_backdrop(frames: list[Frame], rendered: bool, boxed: bool) -> Backdrop:
    """Judged from a few training images, which are all that reading a scene decodes.

    `rendered` formats may have a plain background. `boxed` data always has one.
    """
    frames = [frame for frame in frames if frame.split == "train"] or frames
    sample = frames[:: -(-len(frames) // _SAMPLES)]
    if not rendered and not any(read_header(frame.image).has_alpha for frame in sample):
        return Backdrop(isolated=False)
    images = [read_image(f.image, (f.camera.width, f.camera.height)) for f in sample]
    border = np.concatenate(
        [side for im in images for side in (im[0], im[-1], im[:, 0], im[:, -1])]
    )
    if not rendered:
        return Backdrop(isolated=bool((border[:, 3] < 128).mean() > _PLAIN_SHARE))
    if any((image[..., 3] < 128).any() for image in images):
        return Backdrop(isolated=True)
    colour = np.median(border[:, :3], axis=0)
    if (np.abs(border[:, :3] - colour).max(-1) <= _PLAIN_LEVELS).mean() > _PLAIN_SHARE:
        return Backdrop(isolated=True, colour=as_vector(colour / 255))
    return Backdrop(isolated=True, colour=(1.0, 1.0, 1.0)) if boxed else Backdrop(isolated=False)
