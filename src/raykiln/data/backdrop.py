"""What is behind the subject: nothing, a plain colour, or the rest of the world.

Transparency has two meanings. Round a cut-out or rendered object it is empty space. In the rim
that undistortion leaves, or where a passer-by was erased, it says that nothing is known, and
training it as empty space would carve a tunnel through the scene.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from raykiln.data.formats.listing import Listing
from raykiln.data.scene import OPAQUE_ENOUGH, Frame
from raykiln.geometry.bounds import Vector, as_vector
from raykiln.images import read_image

_SAMPLES = 3
_MOST_OF_BORDER = 0.6
"""A backdrop fills this much of an image's border. The subject may cross the rest."""
_PLAIN_LEVELS = 3
_WIDEST_RIM = 0.25
"""Of an image. More than this is transparent round an object."""
_WIDEST_VIGNETTE = 0.6
"""A circular fisheye leaves 56% of a 16:9 picture blank."""
_CLOSE_UP_AREA = 0.35
_CLOSE_UP_BORDER = 0.3
"""This much of the image and of its border is transparent round an object that the frame cuts."""
_SAME_OVERLAP = 0.9
_POINTS_BEHIND = 0.03
"""If this fraction of the sparse points in view lie under transparent pixels, a scene is there."""
_MAX_POINTS = 8192


class Backdrop(NamedTuple):
    isolated: bool
    """Whether the images show the subject alone."""
    colour: Vector | None = None
    alpha_is_mask: bool = False
    """Whether transparent pixels are to be ignored, and not trained as empty space."""
    note: str | None = None


def sample_frames(frames: Sequence[Frame]) -> list[Frame]:
    """A few training frames. Reading a scene decodes no others."""
    training = [frame for frame in frames if frame.split == "train"] or list(frames)
    return training[:: max(-(-len(training) // _SAMPLES), 1)]


def border_of(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def find_backdrop(frames: Sequence[Frame], listing: Listing, alpha: str) -> Backdrop:
    """`alpha` is the user's word on what transparency means: auto, empty or unknown."""
    sample = sample_frames(frames)
    if any(frame.mask_is_alpha for frame in sample):
        return Backdrop(isolated=True, alpha_is_mask=alpha == "unknown")
    if not listing.rendered and not any(frame.has_alpha for frame in sample):
        return Backdrop(isolated=False, alpha_is_mask=alpha != "empty")
    images = [read_image(frame.image, frame.size) for frame in sample]
    transparent = [image[..., 3] < OPAQUE_ENOUGH for image in images]
    if any(pixels.any() for pixels in transparent):
        return _transparent_backdrop(sample, transparent, listing, alpha)
    if not listing.rendered:
        return Backdrop(isolated=False, alpha_is_mask=alpha != "empty")
    return _plain_backdrop(images, listing)._replace(alpha_is_mask=alpha == "unknown")


def _plain_backdrop(images: list[np.ndarray], listing: Listing) -> Backdrop:
    border = np.concatenate([border_of(image) for image in images])[:, :3]
    colour = np.median(border, axis=0)
    if (np.abs(border - colour).max(-1) <= _PLAIN_LEVELS).mean() > _MOST_OF_BORDER:
        return Backdrop(isolated=True, colour=as_vector(colour / 255))
    if listing.box is not None:  # data with a box always has a plain background
        return Backdrop(isolated=True, colour=(1.0, 1.0, 1.0))
    return Backdrop(isolated=False)


def _transparent_backdrop(
    sample: list[Frame], transparent: list[np.ndarray], listing: Listing, alpha: str
) -> Backdrop:
    area = float(np.mean([pixels.mean() for pixels in transparent]))
    border = float(np.concatenate([border_of(pixels) for pixels in transparent]).mean())
    isolated = listing.rendered or border > _MOST_OF_BORDER
    if alpha != "auto":
        return Backdrop(isolated and alpha == "empty", alpha_is_mask=alpha == "unknown")
    # An object's outline changes as the camera moves. What belongs to the camera does not.
    fixed = _is_the_same_in_all(transparent)
    may_be_vignette = fixed and area < _WIDEST_VIGNETTE
    if listing.rendered:
        is_empty = area > _WIDEST_RIM or not fixed
    elif may_be_vignette and (
        sample[0].camera.lens.fisheye or _hides_points(sample, transparent, listing)
    ):
        is_empty = False
    elif isolated:
        is_empty = area > _WIDEST_RIM
    else:
        is_empty = not fixed and area > _CLOSE_UP_AREA and border > _CLOSE_UP_BORDER
    subject = f"About {area:.0%} of the pixels are transparent. They are taken as"
    if not is_empty:
        note = f"{subject} unknown, and ignored. --alpha empty trains them as empty space."
        return Backdrop(isolated=False, alpha_is_mask=True, note=note)
    note = f"{subject} empty space. --alpha unknown ignores them, as a mask would."
    return Backdrop(isolated, note=None if isolated else note)


def _is_the_same_in_all(transparent: list[np.ndarray]) -> bool:
    if len(transparent) < 2 or len({pixels.shape for pixels in transparent}) > 1:
        return False
    return bool(np.all(transparent, 0).sum() > _SAME_OVERLAP * np.any(transparent, 0).sum())


def _hides_points(sample: list[Frame], transparent: list[np.ndarray], listing: Listing) -> bool:
    if listing.points is None:
        return False
    points = torch.from_numpy(listing.points[:: len(listing.points) // _MAX_POINTS + 1].copy())
    hidden = []
    for frame, pixels in zip(sample, transparent, strict=True):
        x, y, _ = (values.numpy() for values in frame.camera.project(points))
        in_view = (x >= 0) & (x < frame.camera.width) & (y >= 0) & (y < frame.camera.height)
        hidden.append(pixels[y[in_view].astype(int), x[in_view].astype(int)])
    return sum(part.sum() for part in hidden) > _POINTS_BEHIND * sum(map(len, hidden))
