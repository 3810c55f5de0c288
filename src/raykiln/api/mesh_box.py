"""Which box a mesh is cut from, in model space."""

import dataclasses

import numpy as np
from scipy.spatial.transform import Rotation

from raykiln.api.crop import box_of, with_subject
from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import as_vector
from raykiln.geometry.upright_box import UprightBox, upright_axes
from raykiln.protocols import Renderer
from raykiln.settings.mesh import MeshSettings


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
