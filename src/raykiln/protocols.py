"""What the parts of raykiln promise each other, and the records that they exchange."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from raykiln.errors import RaykilnError
from raykiln.geometry.bounds import Bounds, Vector, as_vector
from raykiln.geometry.camera import Camera, Rays
from raykiln.geometry.placement import IDENTITY, Placement
from raykiln.geometry.upright_box import UprightBox
from raykiln.runtime.devices import Compute

WHITE = (1.0, 1.0, 1.0)


class Traced(NamedTuple):
    """What rays gathered. Colour and distance are weighted sums, not divided by opacity."""

    colour: Tensor
    """(N, 3)"""
    opacity: Tensor
    """(N,)"""
    distance: Tensor
    """(N,), along the ray, in world units."""


@dataclass(frozen=True)
class Picture:
    """float32 arrays on the host."""

    colour: np.ndarray
    """(H, W, 3) sRGB, premultiplied by opacity."""
    opacity: np.ndarray
    """(H, W)"""
    depth: np.ndarray
    """(H, W) mean z-depth of what was hit, in world units; 0 where nothing was."""

    @classmethod
    def from_traced(cls, traced: Traced, camera: Camera, directions: Tensor) -> Self:
        """Lay out what `camera.rays()` gathered."""
        depth = traced.distance * (directions @ directions.new_tensor(camera.forward))
        depth /= traced.opacity.clamp_min(1e-10)
        size = camera.height, camera.width
        planes = traced.colour.view(*size, 3), traced.opacity.view(size), depth.view(size)
        return cls(*(plane.cpu().numpy() for plane in planes))

    def to_uint8(self, background: Vector = WHITE) -> np.ndarray:
        """(H, W, 3), composited on a plain colour."""
        clear = 1 - torch.from_numpy(self.opacity)[..., None]
        colour = torch.addcmul(torch.from_numpy(self.colour), clear, torch.tensor(background))
        return colour.clamp_(0, 1).mul_(255).round_().to(torch.uint8).numpy()


@dataclass(frozen=True)
class SceneInfo:
    """What a model remembers of its scene, so that it can be shown with no data set at hand."""

    bounds: Bounds
    up: Vector
    cameras: tuple[Camera, ...]
    """The training cameras. Empty for another tool's octree."""
    data: str | None = None
    """The data set's absolute path at the time of training."""
    data_settings: dict[str, object] | None = None
    """The fields of DataSettings with which it was read."""
    placement: Placement = IDENTITY
    """Where model space, which the bounds and cameras are in, lies in the data set's world."""
    subject: UprightBox | None = None
    """None where the scene has no one subject, or none was looked for."""

    def to_json(self) -> dict[str, object]:
        cameras = [camera.to_json() for camera in self.cameras]
        nested = {"bounds": self.bounds.to_json(), "placement": self.placement.to_json()}
        value = {**vars(self), **nested, "cameras": cameras}
        if subject := value.pop("subject"):
            value["subject"] = subject.to_json()
        return value

    @classmethod
    def from_json(cls, value: dict) -> Self:
        cameras = tuple(map(Camera.from_json, value["cameras"]))
        parsed = {"bounds": Bounds.from_json(value["bounds"]), "up": tuple(value["up"])}
        parsed["placement"] = Placement.from_json(value.get("placement"))
        subject = UprightBox.from_json(value["subject"]) if value.get("subject") else None
        return cls(**{**value, **parsed, "cameras": cameras, "subject": subject})

    @classmethod
    def from_untrusted_json(cls, value: Any) -> Self | None:
        """None unless `value` describes a scene that can be drawn."""
        try:
            scene_info = cls.from_json(value)
            return scene_info if scene_info._is_sound() else None
        except (AttributeError, KeyError, OverflowError, RaykilnError, TypeError, ValueError):
            return None

    def _is_sound(self) -> bool:
        numbers = [*self.up, *self.bounds.low, *self.bounds.high]
        if self.subject:
            numbers += [*self.subject.corners().flat]
        for camera in self.cameras:
            sizes = camera.width, camera.height
            if not all(isinstance(size, int) and 0 < size <= 2**15 for size in sizes):
                return False
            if camera.world_from_camera.shape != (4, 4) or min(camera.fx, camera.fy) <= 0:
                return False
            numbers += [*camera.world_from_camera.flat, camera.fx, camera.fy, camera.cx, camera.cy]
            numbers += camera.lens.coefficients
        return (
            bool(np.isfinite(numbers).all() and (self.bounds.size > 0).all())
            and any(as_vector(self.up))
            and isinstance(self.data, str | None)
            and isinstance(self.data_settings, dict | None)
        )


class Renderer(Protocol):
    """A trained model, an octree or splats."""

    scene_info: SceneInfo

    def render(self, camera: Camera) -> Picture: ...


class LoadedModel(ABC):
    """What `raykiln.load` gives: a Renderer that can say where its scene is."""

    scene_info: SceneInfo
    trained_steps: int | None = None
    """Of the checkpoint that it came from. None for an octree or a splat file."""

    @abstractmethod
    def render(self, camera: Camera) -> Picture: ...

    @property
    def cameras(self) -> tuple[Camera, ...]:
        """Those that it was trained on. Empty for a file that does not say."""
        return self.scene_info.cameras

    @property
    def box(self) -> tuple[float, float, float, float, float, float]:
        """The low and then the high corner of the subject's box, as `box=` takes them."""
        return (*self.scene_info.bounds.low, *self.scene_info.bounds.high)

    @property
    def up(self) -> Vector:
        return self.scene_info.up


@runtime_checkable
class Croppable(Renderer, Protocol):
    """A model that can leave out all that is outside a box."""

    def cropped(self, box: UprightBox) -> "Croppable":
        """The model itself is left as it is."""


class RadianceField(Protocol):
    """Density and colour at points of the world. `raykiln.Field` documents both methods."""

    def density(self, points: Tensor) -> tuple[Tensor, Tensor]: ...

    def colour(self, features: Tensor, directions: Tensor, frame: Tensor | None) -> Tensor: ...


@runtime_checkable
class Volume(Renderer, Protocol):
    """A model that has a density and a colour at every point, so it can be baked."""

    compute: Compute

    @property
    def field(self) -> RadianceField: ...

    @property
    def step_size(self) -> float:
        """The distance between a ray's samples, in world units."""

    def occupied(self, points: Tensor) -> Tensor:
        """bool (N,): False for world points (N, 3) where rendering takes no samples."""

    def trace(self, rays: Rays, near: Tensor | None = None, far: Tensor | None = None) -> Traced:
        """Render rays, or only their parts between the world distances `near` and `far` (R,)."""


@runtime_checkable
class Surface(Volume, Protocol):
    """A model whose shape is a signed distance, so it has one true surface to mesh."""

    def signed_distance(self, points: Tensor) -> Tensor:
        """(N,) at world points (N, 3), in world units, and positive outside."""

    def showing_normals(self) -> "Surface":
        """The same shape, coloured (n + 1) / 2 by its normal n in the world."""


class MethodState(NamedTuple):
    """All that a method needs in order to go on, or to render."""

    scene_info: SceneInfo
    design: dict[str, Any]
    """JSON: sizes, rates and counters."""
    tensors: dict[str, Tensor]
    """Under any names, and of any shapes. No two may share memory."""


class Round(NamedTuple):
    """A few steps, between which nothing waits for the device."""

    number: int
    first_step: int
    """How many rounds, and how many steps, came before it."""
    steps: int
    fraction: float
    """Of the budget, from 0 at the first step to 1 at the end."""
    shared_random: np.random.Generator
    """The same on every rank."""
    own_random: np.random.Generator
    """This rank's. A method that takes random numbers from these two alone resumes exactly."""


class RoundResult(NamedTuple):
    """Over all the ranks, and the same on each."""

    samples: int
    """The work that was done, in the method's own unit."""
    squared_error: float
    """The mean over the training pixels, as estimated from the round's batches."""


class Method(Protocol):
    """A model in training, with its sampler, loss and optimiser.

    Batches and gradients are of the method's own types: the loop only hands them on. Every rank
    makes the same calls in the same order, except that only the leader renders and asks for
    `figures` and `preview_pixels`.
    """

    @property
    def model(self) -> Renderer:
        """As it stands now."""

    @property
    def steps_per_round(self) -> int:
        """The most. The first rounds and the last are shorter."""

    @property
    def preview_pixels(self) -> int:
        """The size of a picture that costs little beside the training."""

    def warm_up(self, round_number: int) -> None:
        """Run a step's kernels, so that they are compiled before that round. Change nothing."""

    def begin_round(self, this: Round) -> Iterable[Any]:
        """A batch for each of the round's steps."""

    def gradients(self, batch: Any) -> Any: ...

    def exchange(self, gradients: Any) -> Any:
        """Combine the gradients of all the ranks. It is called only if there are several."""

    def apply_gradients(self, gradients: Any, step: int, fraction: float) -> None:
        """`step` counts from 1, and `fraction` of the budget is spent."""

    def end_round(self) -> RoundResult: ...

    def figures(self) -> Mapping[str, float]:
        """Its own, for the metrics log and the report."""

    def state(self) -> MethodState:
        """Called between rounds. It need not copy the tensors."""
