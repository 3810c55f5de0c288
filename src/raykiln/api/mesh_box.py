"""Which box a mesh is cut from, in model space, and what in it is only ground."""

import dataclasses

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from raykiln.api.crop import box_of, with_subject
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import as_vector
from raykiln.geometry.upright_box import UprightBox, upright_axes
from raykiln.protocols import Renderer
from raykiln.settings.mesh import MeshSettings
from raykiln.splats.cleaning import of_subject
from raykiln.splats.renderer import SplatRenderer

_GROUND_HEIGHT = 0.1
"""Of the subject's box. Beside the box, all that is lower than this is taken for ground."""


def choose_box(model: Renderer, settings: MeshSettings) -> UprightBox:
    """With --subject or --watertight, its last axis is up."""
    scene_info = model.scene_info
    if box := box_of(settings, scene_info.placement):
        return _turned_upright(box, np.array(scene_info.up)) if settings.watertight else box
    whole = UprightBox.from_bounds(scene_info.bounds)
    if not (settings.subject or settings.watertight):
        return whole
    if subject := with_subject(model).subject:
        return subject
    if settings.subject:
        cause = "its photos have no one subject" if scene_info.cameras else "it has no cameras"
        raise RaykilnError(f"--subject cannot crop this model, since {cause}. Give --box instead.")
    return UprightBox.around(whole.corners(), upright_axes(scene_info.up))


def without_ground(model: Renderer, box: UprightBox) -> Renderer:
    """Splats of the ground, and of a shadow on it, would fuse into a skirt round the subject.

    What stands beside the subject stays, because it hides the subject in some photos.
    """
    if not (box.on_ground and isinstance(model, SplatRenderer)):
        return model
    splats = model.scene.splats
    means = splats.means.cpu().numpy()
    heights = (means - box.centre) @ box.axes[2] / box.size[2] + 0.5
    is_beside = torch.from_numpy(~box.contains(means) & (heights > _GROUND_HEIGHT))
    return model.select(of_subject(splats, box) | is_beside)


def _turned_upright(box: UprightBox, up: np.ndarray) -> UprightBox:
    """About its centre, by the least angle. Cut by a tilted box, a mesh would stand on a wedge."""
    slants = np.array(box.axes) @ up
    vertical = int(np.abs(slants).argmax())
    order = [(vertical + 1) % 3, (vertical + 2) % 3, vertical]
    first, _, last = np.array(box.axes)[order]
    last *= np.sign(slants[vertical])
    turn, _ = Rotation.align_vectors([up], [last])
    right, away, zenith = map(as_vector, turn.apply([first, np.cross(last, first), last]))
    size = as_vector(np.array(box.size)[order])
    return dataclasses.replace(box, axes=(right, away, zenith), size=size)
