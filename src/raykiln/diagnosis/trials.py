"""A small job for each kernel. A back end passes if its results are those of the reference."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera, Rays
from raykiln.methods.ngp.field import GridField, GridShField
from raykiln.methods.ngp.model import GridModel
from raykiln.ops import splat, trace
from raykiln.ops import splat_records as at
from raykiln.ops.adam import AdamStep, SampleGradients, scatter_adam
from raykiln.ops.composite import composite
from raykiln.ops.crossings import DistanceGrid, find_crossings
from raykiln.ops.fused import Batch
from raykiln.ops.hashgrid import GridLayout, hash_encode
from raykiln.ops.march import MarchGrid, march
from raykiln.ops.mlp import mlp, weight_count
from raykiln.optim.soap import Soap
from raykiln.protocols import SceneInfo
from raykiln.runtime.devices import Compute
from raykiln.runtime.preflight import GRAPH_TRIAL
from raykiln.volume.marched import MarchedModel
from raykiln.volume.recipe import FieldShape, Learning, Marching, Recipe

_REFERENCE = Compute(torch.device("cpu"), "reference")
_RAYS = 128
_SPLATS = 300
_TOLERANCE = 0.05
"""Of a result's norm. In half precision a few ReLUs fall on the other side of zero."""


def _random(on: Compute, *shape: int, low: float = -1, high: float = 1) -> Tensor:
    return torch.empty(shape).uniform_(low, high).to(on.device)


def _rays(on: Compute) -> Rays:
    origins = 2 * _random(on, _RAYS, 3)
    return Rays(origins, torch.nn.functional.normalize(_random(on, _RAYS, 3) / 2 - origins))


def _with_gradients(on: Compute, result: Tensor, *inputs: Tensor) -> list[Tensor]:
    return [result, *torch.autograd.grad(result, inputs, _random(on, *result.shape))]


def _pytorch(on: Compute) -> Sequence[Tensor]:
    matrix = _random(on, 32, 32).requires_grad_()
    return _with_gradients(on, (matrix @ matrix).sigmoid().cumsum(0), matrix)


def _march(on: Compute) -> Sequence[Tensor]:
    edges = torch.linspace(0, 4, 80)
    box = torch.tensor([[-1.0] * 3, [1.0] * 3])
    words = torch.randint(2**31, (16**3 // 32,), dtype=torch.int32)
    march_grid = MarchGrid(edges.to(on.device), box.to(on.device), 0.0, 16, words.to(on.device))
    spans = torch.tensor([0.0, 9]).repeat(_RAYS, 1).to(on.device)
    samples = march(_rays(on), _random(on, _RAYS, low=0), spans, march_grid, on.backend)
    return [samples.offsets.diff(), samples.steps.sum()]


def _hash_grid(on: Compute) -> Sequence[Tensor]:
    layout = GridLayout(8, 10, 4, 64)
    table = _random(on, layout.entries, 4).requires_grad_()
    features = hash_encode(_random(on, 100, 3, low=0), table, layout, on.backend)
    return _with_gradients(on, features, table)


def _network(on: Compute) -> Sequence[Tensor]:
    widths = 32, 64, 16
    inputs = _random(on, 200, 32).requires_grad_()
    weights = _random(on, weight_count(widths)).requires_grad_()
    return _with_gradients(on, mlp(inputs, weights, widths, on.backend), inputs, weights)


def _compositing(on: Compute) -> Sequence[Tensor]:
    alphas = _random(on, 100, low=0, high=0.2).requires_grad_()
    offsets = torch.tensor([0, 3, 3, 40, 100], device=on.device)
    return _with_gradients(on, composite(alphas, offsets, 0.01, on.backend), alphas)


def _crossings(on: Compute) -> Sequence[Tensor]:
    layout = GridLayout(4, 10, 2, 4)
    grid = DistanceGrid(layout, _random(on, layout.entries, 4), _random(on, 4) / 20, 0.0)
    spans = torch.tensor([0.5, 2]).repeat(_RAYS, 1).to(on.device)
    jitter = _random(on, _RAYS, low=0)
    found = find_crossings(_rays(on), jitter, spans, grid, 0.01, 0.01, on.backend)
    return [found.lengths.sum(), found.t.sum(), found.points.sum(0)]


def _adam(on: Compute) -> Sequence[Tensor]:
    layout = GridLayout(8, 10, 4, 64)
    state = torch.zeros(3, layout.entries, 4, device=on.device)
    counts = torch.tensor([50], dtype=torch.int32, device=on.device)
    samples = SampleGradients(_random(on, 1, 3, 64, low=0), _random(on, 1, 8, 64, 4), counts)
    step = AdamStep.at(1, 0.01, (0.9, 0.99))
    scatter_adam(state[0], layout, samples, state[1:], step, on.backend)
    return state.unbind()


def _soap(on: Compute) -> Sequence[Tensor]:
    widths = 32, 64, 64, 16
    soap = Soap(widths, on)
    state = _random(on, len(soap.new_state()), low=0.1)
    weights = torch.zeros(weight_count(widths), device=on.device)
    soap.step(weights, _random(on, len(weights)), state, AdamStep.at(1, 0.01, (0.9, 0.99)))
    return weights, state


def _table_gradient(on: Compute, layout: GridLayout, samples: SampleGradients) -> Tensor:
    """No op gives it, but Adam's first mean is a known fraction of it."""
    state = torch.zeros(3, layout.entries, 4, device=on.device)
    scatter_adam(state[0], layout, samples, state[1:], AdamStep.at(1, 0, (0.5, 0.5)), on.backend)
    return 2 * state[1]


def _fast_path(
    on: Compute, head_layers: int, sh_degree: int | None = None, widest_footprint: float = 0.0
) -> Sequence[Tensor]:
    shape = FieldShape(8, 10, 4, 32, 64, 1, head_layers, sh_degree, False, 4.0, widest_footprint)
    marching = Marching(16, 0.1, 0.1, 0.8, 0.1, 0.1, 0.5, 2.0, 0.03, 0.7, 0.1, 0.1)
    learning = Learning(0.01, 0.01, 4096, 1.0, 0.02, 0.1, 0.5, 1.5)
    camera = Camera.looking_at((3, 0, 0), (0, 0, 0))
    scene_info = SceneInfo(Bounds.around((0, 0, 0), 1), (0, 0, 1), (camera,))
    cells = torch.randperm(16**3)[:2000].sort().values.int()
    with torch.random.fork_rng(devices=[]):  # a GPU draws a field's first values elsewhere
        field = (GridField if sh_degree is None else GridShField)(shape, scene_info.bounds, 1, on)
    for value in field.parameters():
        value.data.copy_(_random(on, *value.shape) * (3 if value is field.table else 0.3))
    kind = MarchedModel if on.backend == "reference" else GridModel
    model = kind(field, Recipe(shape, marching, learning), cells, scene_info, on)
    rays = _rays(on)
    frames = torch.zeros(_RAYS, dtype=torch.int32, device=on.device)
    jitter = _random(on, _RAYS, low=0)
    weights = _random(on, _RAYS, low=0) / _RAYS
    colours = _random(on, _RAYS, 3, low=0), _random(on, _RAYS, 3, low=0)
    batch = Batch(rays, frames, jitter, *colours, weights)
    if widest_footprint:
        batch = batch._replace(footprints=_random(on, _RAYS, low=0, high=widest_footprint))
    gradients = model.gradients(batch)
    by_name = dict(zip(model.learned(), gradients.dense, strict=True))
    if gradients.sparse:
        by_name["field.table"] = _table_gradient(on, field.layout, gradients.sparse)
    by_parameter = [by_name[f"field.{name}"] for name in ("table", "trunk", "head")]
    return [gradients.errors, *by_parameter, *model.trace(rays)]


def _octree(on: Compute) -> Sequence[Tensor]:
    cells = torch.tensor([[1, 0, -1, -2, 0, -3, -4, -5], [-6, 0, -7, -8, -9, 0, -10, -11]])
    cube_transform = torch.full((2, 3), 0.5, device=on.device)
    lobes = _random(on, 9, 0)
    density = _random(on, 11, low=0.5, high=5).requires_grad_()
    colour = trace.pack_colour(_random(on, 11, 3, 9)).requires_grad_()
    tree = trace.prepare(
        cells.int().to(on.device), density, colour, cube_transform, lobes, on.backend
    )
    rays = _rays(on)
    peaks = torch.zeros_like(density)
    trace.weigh(tree._replace(density=density.detach()), rays, peaks, on.backend)
    stored = tree._replace(density=density.detach(), colour=colour.detach().half())
    as_stored = trace.trace(stored, rays, on.backend)
    as_tuned = trace.trace(tree, rays, on.backend)
    return [peaks, as_stored, *_with_gradients(on, as_tuned, density, colour)]


def _splats(on: Compute, cameras: int = 1) -> Sequence[Tensor]:
    """Binning for several cameras makes a card replay it as a graph."""
    rows = _random(on, _SPLATS, at.WIDTH)
    rows[:, at.LOG_SCALE : at.LOG_SCALE + 3] -= 2.5
    rotations = rows[:, at.ROTATION : at.ROTATION + 4]
    rotations /= rotations.norm(dim=1, keepdim=True)
    rows[:, at.LEAST_LOG_SCALE] -= 9
    moments = rows.new_zeros(2, _SPLATS, at.WIDTH)
    splats = at.Trainable(rows, _random(on, _SPLATS, 48) / 4, moments, rows.new_zeros(_SPLATS, 4))
    photo = torch.randint(-(2**31), 2**31, (38, 45), dtype=torch.int32).to(on.device)
    target = at.Target(photo, 0, (0.2, 0.9, 0.5), (1.0, 1.0, 1.0), 0.05)
    space = at.Workspace(on.device)
    for side in range(cameras):
        view = at.view_of(Camera.looking_at((3, side / 2, 0), (0, 0, 0), size=(45, 38)), 0.1, True)
        projected = splat.project(rows, splats.harmonics, 3, view, space, on.backend)
        bins = splat.bin_splats(projected, view, space, on.backend)
    picture = splat.rasterise(projected, bins, view, 0.01, space, on.backend)
    fit = splat.fit(projected, bins, view, 0.01, target, space, on.backend)
    rates = at.Rates(0.3, 0.02, 0.03, 0.04, 0.08, 0.03, 0.003, 0.0, 2.0, 0.9, 0.99)
    if on.backend == "cpu":  # the kernel that a CPU trains with
        step = at.Step(view, target, at.Lattice(1, 0, 0), rates)
        [by_camera] = splat.take_cpu_steps(splats, 3, [step], 0.01, space)[1]
    else:
        by_camera = splat.update(splats, 3, view, fit.gradients, rates, on.backend)
    return [picture[..., :4], picture[..., 4], fit.totals, by_camera, *splats]


TRIALS: dict[str, Callable[[Compute], Sequence[Tensor]]] = {
    "PyTorch": _pytorch,
    "march": _march,
    "hash grid": _hash_grid,
    "network": _network,
    "compositing": _compositing,
    "sphere tracing": _crossings,
    "Adam": _adam,
    "SOAP": _soap,
    "short ngp step": lambda on: _fast_path(on, head_layers=1),
    "ngp step": lambda on: _fast_path(on, head_layers=2),
    "ngp-sh step": lambda on: _fast_path(on, head_layers=0, sh_degree=2),
    "anti-aliased step": lambda on: _fast_path(on, head_layers=2, widest_footprint=0.2),
    "splats": _splats,
    "octree": _octree,
    GRAPH_TRIAL: lambda on: _splats(on, cameras=5),
}


def results_of(name: str, on: Compute) -> list[Tensor]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return [result.detach().cpu().float() for result in TRIALS[name](on)]


def try_out(name: str, on: Compute) -> None:
    """Raises ArithmeticError if the results are wrong."""
    for found, expected in zip(results_of(name, on), results_of(name, _REFERENCE), strict=True):
        error = float((found - expected).norm())
        size = float(expected.norm())
        if not error <= _TOLERANCE * size:
            raise ArithmeticError(f"a result of size {size:.3g} is wrong by {error:.3g}")
