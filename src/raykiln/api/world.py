"""The edge between a model's own space and the data set's world. See geometry/placement.py."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from raykiln.geometry.bounds import as_vector
from raykiln.geometry.camera import Camera
from raykiln.geometry.placement import IDENTITY, Placement
from raykiln.protocols import LoadedModel, Picture, Renderer, SceneInfo

Box = tuple[float, float, float, float, float, float]
Model = TypeVar("Model", bound=Renderer)


class WorldRenderer(LoadedModel):
    """Shows a model in the data set's world, where that is not the model's own space."""

    def __init__(self, model: Renderer) -> None:
        self.model = model
        self.scene_info = scene_info_in_world(model.scene_info)
        self.trained_steps = getattr(model, "trained_steps", None)

    def render(self, camera: Camera) -> Picture:
        placement = self.model.scene_info.placement
        picture = self.model.render(placement.camera_to_model(camera))
        return dataclasses.replace(picture, depth=picture.depth * np.float32(placement.unit))


def in_world(model: Model) -> Model | WorldRenderer:
    """For work that only draws the model, from cameras in the world."""
    return model if model.scene_info.placement.is_identity else WorldRenderer(model)


def in_model_space(model: Renderer) -> Renderer:
    """The inverse of `in_world`, for work that looks inside the model."""
    return model.model if isinstance(model, WorldRenderer) else model


def box_to_model(box: Sequence[float] | None, placement: Placement) -> Box | None:
    """The six numbers of a --box."""
    if box is None:
        return None
    low, high = map(as_vector, placement.to_model(np.reshape(box, (2, 3))))
    return (*low, *high)


def scene_info_in_world(scene_info: SceneInfo) -> SceneInfo:
    placement = scene_info.placement
    subject = scene_info.subject
    if subject:
        centre = as_vector(placement.to_world(subject.centre))
        size = as_vector(np.multiply(subject.size, placement.unit))
        subject = dataclasses.replace(subject, centre=centre, size=size)
    return dataclasses.replace(
        scene_info,
        bounds=placement.bounds_to_world(scene_info.bounds),
        cameras=tuple(map(placement.camera_to_world, scene_info.cameras)),
        subject=subject,
        placement=IDENTITY,
    )
