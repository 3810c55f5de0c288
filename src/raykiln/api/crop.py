"""A model's subject, and the part of it that --box and --subject keep."""

import dataclasses

import numpy as np
from scipy import ndimage

from raykiln.errors import RaykilnError
from raykiln.geometry import paths
from raykiln.geometry.placement import Placement
from raykiln.geometry.sphere import sphere_directions
from raykiln.geometry.subject import find_subject
from raykiln.geometry.upright_box import UprightBox, upright_axes
from raykiln.protocols import Croppable, Renderer, SceneInfo
from raykiln.settings.crop import BoxSettings, CropSettings
from raykiln.splats.cleaning import of_subject
from raykiln.splats.renderer import SplatRenderer

_DEPTH_CAMERAS = 20
_DEPTH_PIXELS = 3000
_STRAYS = 0.001
_SOLID_LOGIT = -1.0
_OUTLINE_POINTS = 100
_MOST_POINTS = 30_000


def with_subject(model: Renderer) -> SceneInfo:
    """The model's scene. If that names no subject, one is looked for in the model's depths."""
    scene_info = model.scene_info
    if scene_info.subject or not scene_info.cameras or not isinstance(model, Croppable):
        return scene_info
    isolated = not scene_info.bounds.unbounded
    points, contrasts = surface_points(model)
    # The depth of a plain floor or sky is a guess, and would join the subject to its surroundings.
    weights = None if isolated else contrasts
    subject = find_subject(points, scene_info.cameras, scene_info.up, weights, isolated=isolated)
    return dataclasses.replace(scene_info, subject=subject)


def surface_points(model: Renderer) -> tuple[np.ndarray, np.ndarray]:
    """Where the pixels of some small pictures from the training cameras end (N, 3), and how much
    each differs in colour from its neighbours (N,)."""
    points = []
    contrasts = []
    for camera in paths.thumbnails(model.scene_info.cameras, _DEPTH_CAMERAS, _DEPTH_PIXELS):
        picture = model.render(camera)
        directions = camera.rays().directions.numpy()
        cosines = directions @ camera.forward
        is_hit = (picture.opacity.ravel() > 0.5) & (picture.depth.ravel() > 0) & (cosines > 0.1)
        distances = picture.depth.ravel()[is_hit] / cosines[is_hit]
        points.append(camera.position + distances[:, None] * directions[is_hit])
        contrast = ndimage.morphological_gradient(picture.colour, size=(3, 3, 1)).sum(2)
        contrasts.append(contrast.ravel()[is_hit])
    return np.concatenate(points), np.concatenate(contrasts)


def outline_of(model: Renderer, subject: UprightBox) -> np.ndarray | None:
    """(N, 3): the subject's outermost points in many directions, less strays."""
    if isinstance(model, SplatRenderer):
        splats = model.scene.splats
        splats = splats.select(of_subject(splats, subject) & (splats.opacity_logits > _SOLID_LOGIT))
        points = splats.means.double().cpu().numpy()
        radii = 3 * splats.log_scales.median(1).values.exp().cpu().numpy()
    elif isinstance(model, Croppable) and model.scene_info.cameras:
        points, _ = surface_points(model)
        points = points[subject.above_ground().contains(points)]
        radii = np.zeros(len(points))
    else:
        return None
    if len(points) < _OUTLINE_POINTS:
        return None
    some = slice(None, None, len(points) // _MOST_POINTS + 1)
    directions = sphere_directions(_OUTLINE_POINTS).double().numpy()
    reaches = directions @ points[some].T + radii[some]
    rank = int((1 - _STRAYS) * (reaches.shape[1] - 1))
    outermost = np.argpartition(reaches, rank, axis=1)[:, rank]
    return points[some][outermost] + radii[some][outermost, None] * directions


def box_of(settings: BoxSettings, placement: Placement) -> UprightBox | None:
    """What --box and --box-axes describe, in model space."""
    if settings.box is None:
        return None
    # Typed numbers are rounded. The nearest true rotation takes their place.
    left, _, right = np.linalg.svd(np.reshape(settings.box_axes or np.eye(3), (3, 3)))
    axes = left @ right
    low, high = (np.reshape(settings.box, (2, 3)) - axes @ placement.origin) / placement.unit
    return UprightBox.between(low, high, axes)


def cropped(model: Renderer, settings: CropSettings) -> tuple[Renderer, SceneInfo]:
    """What the flags keep of the model, and its scene, whose subject is then within that part."""
    scene_info = with_subject(model)
    if settings.box is None and not settings.subject:
        return model, scene_info
    if not isinstance(model, Croppable):
        raise RaykilnError("This model cannot be cropped. Leave out --box and --subject.")
    if settings.subject:
        model = _subject_alone(model, scene_info)
    if box := box_of(settings, scene_info.placement):
        model = model.cropped(box)
        scene_info = _narrowed(scene_info, model, box)
    return model, scene_info


def _subject_alone(model: Croppable, scene_info: SceneInfo) -> Croppable:
    subject = scene_info.subject
    if subject is None:
        cause = "its photos have no one subject" if scene_info.cameras else "it has no cameras"
        raise RaykilnError(f"--subject cannot crop this model, since {cause}. Give --box instead.")
    if isinstance(model, SplatRenderer):
        return model.select(of_subject(model.scene.splats, subject))
    return model.cropped(subject.above_ground())


def _narrowed(scene_info: SceneInfo, part: Renderer, box: UprightBox) -> SceneInfo:
    """`part` is what `box` left of the model. The subject becomes an upright box round it."""
    if isinstance(part, SplatRenderer):
        points = part.scene.splats.means.double().cpu().numpy()
    else:
        points = surface_points(part)[0] if scene_info.cameras else box.corners()
    if not len(points):
        bounds = scene_info.placement.bounds_to_world(scene_info.bounds)
        numbers = " ".join(f"{value:.{bounds.digits}g}" for value in (*bounds.low, *bounds.high))
        raise RaykilnError(f"Nothing is inside that box. The scene lies about --box {numbers}")
    subject = scene_info.subject
    if subject and box.contains(subject.corners()).all():
        return scene_info
    axes = np.array(subject.axes) if subject else upright_axes(scene_info.up)
    subject = UprightBox.around(points, axes, _STRAYS)
    if min(subject.size) <= 0:
        subject = UprightBox.around(box.corners(), axes)
    bounds = scene_info.bounds if scene_info.cameras else subject.bounds()
    return dataclasses.replace(scene_info, bounds=bounds, subject=subject)
