"""A field and a way of sampling rays through it: a `Volume`, which renders by tracing rays."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from raykiln.geometry.camera import Camera, Rays
from raykiln.geometry.upright_box import UprightBox
from raykiln.ops.fused import Batch
from raykiln.protocols import LoadedModel, Picture, SceneInfo, Traced, Volume
from raykiln.runtime.devices import Compute
from raykiln.runtime.faults import Chunks
from raykiln.volume.cropped import CroppedVolume
from raykiln.volume.field import Field


class Model(nn.Module, LoadedModel):
    """Its `state_dict` is all that rendering needs."""

    rays_per_chunk = 4096
    """Rays rendered at once."""

    def __init__(self, field: Field, scene_info: SceneInfo, compute: Compute) -> None:
        super().__init__()
        field._scene_bounds = scene_info.bounds
        self.field = field
        self.scene_info = scene_info
        self.compute = compute
        self._chunks = Chunks(self.rays_per_chunk, "rays")

    @property
    @abstractmethod
    def step_size(self) -> float:
        """The distance between a ray's samples, in world units."""

    @abstractmethod
    def occupied(self, points: Tensor) -> Tensor:
        """bool (N,): False for world points (N, 3) where rendering takes no samples."""

    @abstractmethod
    def trace_chunk(self, rays: Rays, spans: Tensor) -> Traced:
        """Render rays between the world distances `spans` (R, 2)."""

    def _tracer_for(self, camera: Camera) -> Callable[[Rays, Tensor], Traced]:
        """`trace_chunk`, for the camera's pixels. A model that anti-aliases minds their size."""
        return self.trace_chunk

    @torch.no_grad()
    def trace(
        self,
        rays: Rays,
        near: Tensor | None = None,
        far: Tensor | None = None,
        camera: Camera | None = None,
    ) -> Traced:
        """Render rays, or only their parts between the world distances `near` and `far` (R,).

        They are thin lines, unless they are the pixels of a `camera`.
        """
        trace_chunk = self._tracer_for(camera) if camera else self.trace_chunk
        rays = rays.to(self.compute.device)
        spans = whole_spans(len(rays.origins), self.compute.device)
        for column, limit in enumerate((near, far)):
            if limit is not None:
                spans[:, column] = limit
        parts = self._chunks.map(
            lambda part: trace_chunk(rays.select(part), spans[part]), len(spans)
        )
        return Traced(*(torch.cat(column) for column in zip(*parts, strict=True)))

    def render(self, camera: Camera) -> Picture:
        rays = camera.rays(self.compute.device)
        return Picture.from_traced(self.trace(rays, camera=camera), camera, rays.directions)

    def cropped(self, box: UprightBox) -> CroppedVolume:
        return CroppedVolume(self, box)


# `isinstance` cannot see for itself that a module has `field`, which PyTorch keeps in a dictionary.
Volume.register(Model)  # type: ignore[type-abstract]


def spans_of(batch: Batch) -> Tensor:
    if batch.spans is None:
        return whole_spans(len(batch.jitter), batch.jitter.device)
    return batch.spans


def whole_spans(count: int, device: torch.device) -> Tensor:
    """Filled where they are: a copy from the host would wait for a GPU's queue to empty."""
    spans = torch.zeros(count, 2, device=device)
    spans[:, 1].fill_(torch.inf)
    return spans
