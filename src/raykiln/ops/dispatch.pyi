# What each op's twins must define. `twin` imports a back end only when it is asked for, so the
# types that its result has are declared here, and the last lines hold every twin to them.

from collections.abc import Callable
from typing import Literal, Protocol, overload

import torch
from torch import Tensor

from raykiln.geometry.camera import CameraStack, Rays
from raykiln.ops import splat_records as splat
from raykiln.ops import trace_descend, voxels
from raykiln.ops.adam import AdamStep, SampleGradients
from raykiln.ops.cpu import adam as cpu_adam
from raykiln.ops.cpu import composite as cpu_composite
from raykiln.ops.cpu import crossings as cpu_crossings
from raykiln.ops.cpu import draw as cpu_draw
from raykiln.ops.cpu import fused as cpu_fused
from raykiln.ops.cpu import hashgrid as cpu_hashgrid
from raykiln.ops.cpu import march as cpu_march
from raykiln.ops.cpu import mlp as cpu_mlp
from raykiln.ops.cpu import splat as cpu_splat
from raykiln.ops.cpu import trace as cpu_trace
from raykiln.ops.cpu import trace_descend as cpu_descend
from raykiln.ops.cpu import voxels as cpu_voxels
from raykiln.ops.crossings import Crossings, DistanceGrid
from raykiln.ops.cuda import adam as cuda_adam
from raykiln.ops.cuda import composite as cuda_composite
from raykiln.ops.cuda import fused as cuda_fused
from raykiln.ops.cuda import hashgrid as cuda_hashgrid
from raykiln.ops.cuda import march as cuda_march
from raykiln.ops.cuda import mlp as cuda_mlp
from raykiln.ops.cuda import soap as cuda_soap
from raykiln.ops.cuda import splat as cuda_splat
from raykiln.ops.cuda import trace as cuda_trace
from raykiln.ops.draw import Picks
from raykiln.ops.fused import Batch, Cutoffs, FusedField, Gradients, Loss
from raykiln.ops.hashgrid import GridLayout
from raykiln.ops.march import MarchGrid, Samples
from raykiln.ops.reference import adam as plain_adam
from raykiln.ops.reference import composite as plain_composite
from raykiln.ops.reference import crossings as plain_crossings
from raykiln.ops.reference import draw as plain_draw
from raykiln.ops.reference import hashgrid as plain_hashgrid
from raykiln.ops.reference import march as plain_march
from raykiln.ops.reference import mlp as plain_mlp
from raykiln.ops.reference import soap as plain_soap
from raykiln.ops.reference import splat as plain_splat
from raykiln.ops.reference import trace as plain_trace
from raykiln.ops.reference import trace_descend as plain_descend
from raykiln.ops.reference import voxels as plain_voxels
from raykiln.ops.soap import SoapState, Stacking
from raykiln.ops.trace import TraceTree
from raykiln.ops.voxel_grid import VoxelGrid
from raykiln.runtime.devices import Backend

def check(
    name: str, tensor: Tensor, shape: tuple[int | None, ...], dtype: torch.dtype = ...
) -> None: ...

class _Adam(Protocol):
    def sparse_adam(
        self, values: Tensor, gradient: Tensor, moments: Tensor, step: AdamStep, /
    ) -> None: ...

class _SerialAdam(_Adam, Protocol):
    def scatter_adam(
        self,
        table: Tensor,
        layout: GridLayout,
        samples: SampleGradients,
        moments: Tensor,
        step: AdamStep,
        /,
    ) -> None: ...

class _CpuAdam(_Adam, Protocol):
    def scatter_adam(
        self,
        table: Tensor,
        layout: GridLayout,
        samples: SampleGradients,
        moments: Tensor,
        step: AdamStep,
        beside: Callable[[], None],
        /,
    ) -> None: ...

class _Composite(Protocol):
    def composite(self, alphas: Tensor, offsets: Tensor, stop: float, /) -> Tensor: ...

class _Draw(Protocol):
    def choose(
        self, errors: Tensor, count: int, offset: float, stride: int, /
    ) -> tuple[Tensor, Tensor]: ...
    def pick(
        self,
        tiles: Tensor,
        origins: Tensor,
        places: Tensor,
        chances: Tensor,
        backgrounds: Tensor,
        /,
    ) -> Picks: ...
    def cast(self, cameras: CameraStack, frames: Tensor, x: Tensor, y: Tensor, /) -> Rays: ...

class _FastPath(Protocol):
    def render(
        self,
        rays: Rays,
        jitter: Tensor,
        spans: Tensor,
        grid: MarchGrid,
        cutoffs: Cutoffs,
        footprints: Tensor | None,
        /,
    ) -> Tensor: ...
    def gradients(
        self,
        batch: Batch,
        spans: Tensor,
        grid: MarchGrid,
        cutoffs: Cutoffs,
        loss: Loss,
        backward_fraction: float,
        ray_levels: int | None,
        /,
    ) -> Gradients: ...

class _Fused(Protocol):
    def FastPath(self, field: FusedField, capacity: int, /) -> _FastPath: ...

class _HashGrid(Protocol):
    def forward(self, points: Tensor, table: Tensor, layout: GridLayout, /) -> Tensor: ...
    def backward(self, points: Tensor, gradient: Tensor, layout: GridLayout, /) -> Tensor: ...

class _PlainHashGrid(_HashGrid, Protocol):
    def point_gradients(
        self, points: Tensor, table: Tensor, gradient: Tensor, layout: GridLayout, /
    ) -> Tensor: ...

class _March(Protocol):
    def march(self, rays: Rays, jitter: Tensor, spans: Tensor, grid: MarchGrid, /) -> Samples: ...

class _CpuCrossings(Protocol):
    def find_crossings(
        self,
        rays: Rays,
        jitter: Tensor,
        spans: Tensor,
        grid: DistanceGrid,
        width: float,
        stop: float,
        /,
    ) -> Crossings: ...

class _PlainCrossings(Protocol):
    def find_crossings(
        self,
        rays: Rays,
        jitter: Tensor,
        spans: Tensor,
        grid: DistanceGrid,
        width: float,
        stop: float,
        backend: Backend,
        /,
    ) -> Crossings: ...

class _Mlp(Protocol):
    def mlp(self, inputs: Tensor, weights: Tensor, widths: tuple[int, ...], /) -> Tensor: ...

class _Soap(Protocol):
    def step(
        self,
        weights: Tensor,
        gradient: Tensor,
        stacking: Stacking,
        state: SoapState,
        adam: AdamStep,
        /,
    ) -> None: ...

class _Splat(Protocol):
    def project(
        self,
        rows: Tensor,
        harmonics: Tensor,
        degree: int,
        view: splat.View,
        space: splat.Workspace,
        /,
    ) -> splat.Projected: ...
    def bin_splats(
        self, projected: splat.Projected, view: splat.View, space: splat.Workspace, /
    ) -> splat.Bins: ...
    def rasterise(
        self,
        projected: splat.Projected,
        bins: splat.Bins,
        view: splat.View,
        stop: float,
        space: splat.Workspace,
        /,
    ) -> Tensor: ...
    def fit(
        self,
        projected: splat.Projected,
        bins: splat.Bins,
        view: splat.View,
        stop: float,
        target: splat.Target,
        space: splat.Workspace,
        /,
    ) -> splat.Fit: ...
    def update(
        self,
        splats: splat.Trainable,
        degree: int,
        view: splat.View,
        gradients: splat.ScreenGradients,
        rates: splat.Rates,
        /,
    ) -> Tensor: ...

class _Trace(Protocol):
    def index(self, cells: Tensor, step: float, /) -> Tensor: ...
    def forward(
        self, tree: TraceTree, origins: Tensor, directions: Tensor, views: Tensor, /
    ) -> Tensor: ...
    def backward(
        self,
        tree: TraceTree,
        origins: Tensor,
        directions: Tensor,
        views: Tensor,
        gradient: Tensor,
        density_gradient: Tensor,
        colour_gradient: Tensor,
        /,
    ) -> None: ...
    def weigh(
        self, tree: TraceTree, origins: Tensor, directions: Tensor, peaks: Tensor, /
    ) -> None: ...

class _CpuDescend(Protocol):
    def descend(
        self,
        tree: TraceTree,
        moments: Tensor,
        origins: Tensor,
        directions: Tensor,
        views: Tensor,
        targets: Tensor,
        rates: trace_descend.Rates,
        /,
    ) -> None: ...

class _PlainDescend(Protocol):
    def descend(
        self,
        tree: TraceTree,
        moments: Tensor,
        rays: Rays,
        targets: Tensor,
        rates: trace_descend.Rates,
        backend: Backend,
        /,
    ) -> None: ...

class _Voxels(Protocol):
    def render(
        self,
        grid: VoxelGrid,
        rays: Rays,
        jitter: Tensor,
        spans: Tensor,
        sampling: voxels.Sampling,
        /,
    ) -> Tensor: ...
    def differentiate(
        self,
        grid: VoxelGrid,
        batch: Batch,
        spans: Tensor,
        sampling: voxels.Sampling,
        huber: float,
        /,
    ) -> tuple[Tensor, Tensor]: ...
    def descend(
        self, grid: VoxelGrid, records: Tensor, rates: voxels.Rates, rms: voxels.RmsProp, /
    ) -> None: ...
    def smooth(self, grid: VoxelGrid, rates: voxels.Rates, knee: float, parity: int, /) -> None: ...

@overload
def twin(backend: Literal["cpu"], op: Literal["adam"]) -> _CpuAdam: ...
@overload
def twin(backend: Literal["reference", "cuda"], op: Literal["adam"]) -> _SerialAdam: ...
@overload
def twin(backend: Backend, op: Literal["composite"]) -> _Composite: ...
@overload
def twin(backend: Literal["cpu"], op: Literal["crossings"]) -> _CpuCrossings: ...
@overload
def twin(backend: Literal["reference"], op: Literal["crossings"]) -> _PlainCrossings: ...
@overload
def twin(backend: Literal["reference", "cpu"], op: Literal["draw"]) -> _Draw: ...
@overload
def twin(backend: Backend, op: Literal["fused"]) -> _Fused: ...
@overload
def twin(backend: Literal["reference"], op: Literal["hashgrid"]) -> _PlainHashGrid: ...
@overload
def twin(backend: Backend, op: Literal["hashgrid"]) -> _HashGrid: ...
@overload
def twin(backend: Backend, op: Literal["march"]) -> _March: ...
@overload
def twin(backend: Backend, op: Literal["mlp"]) -> _Mlp: ...
@overload
def twin(backend: Literal["reference", "cuda"], op: Literal["soap"]) -> _Soap: ...
@overload
def twin(backend: Backend, op: Literal["splat"]) -> _Splat: ...
@overload
def twin(backend: Backend, op: Literal["trace"]) -> _Trace: ...
@overload
def twin(backend: Literal["cpu"], op: Literal["trace_descend"]) -> _CpuDescend: ...
@overload
def twin(backend: Literal["reference"], op: Literal["trace_descend"]) -> _PlainDescend: ...
@overload
def twin(backend: Literal["reference", "cpu"], op: Literal["voxels"]) -> _Voxels: ...

_CPU_ADAM: _CpuAdam = cpu_adam
_SERIAL_ADAM: list[_SerialAdam] = [plain_adam, cuda_adam]
_COMPOSITE: list[_Composite] = [plain_composite, cpu_composite, cuda_composite]
_CPU_CROSSINGS: _CpuCrossings = cpu_crossings
_PLAIN_CROSSINGS: _PlainCrossings = plain_crossings
_DRAW: list[_Draw] = [plain_draw, cpu_draw]
_FUSED: list[_Fused] = [cpu_fused, cuda_fused]
_PLAIN_HASH_GRID: _PlainHashGrid = plain_hashgrid
_HASH_GRID: list[_HashGrid] = [cpu_hashgrid, cuda_hashgrid]
_MARCH: list[_March] = [plain_march, cpu_march, cuda_march]
_MLP: list[_Mlp] = [plain_mlp, cpu_mlp, cuda_mlp]
_SOAP: list[_Soap] = [plain_soap, cuda_soap]
_SPLAT: list[_Splat] = [plain_splat, cpu_splat, cuda_splat]
_TRACE: list[_Trace] = [plain_trace, cpu_trace, cuda_trace]
_CPU_DESCEND: _CpuDescend = cpu_descend
_PLAIN_DESCEND: _PlainDescend = plain_descend
_VOXELS: list[_Voxels] = [plain_voxels, cpu_voxels]
