"""SOAP's step (Vyas et al. 2024) in one launch. A program has one layer, or its covariances."""

import triton
import triton.language as tl
from torch import Tensor

from raykiln.ops import soap
from raykiln.ops.adam import AdamStep
from raykiln.ops.cuda.launch import launch
from raykiln.ops.soap import SoapState, Stacking

_COVARIANCE_DECAY = tl.constexpr(soap.COVARIANCE_DECAY)
_EPSILON = tl.constexpr(soap.EPSILON)
_SIDE = tl.constexpr(soap.KERNEL_SIDE)


@triton.jit
def _matrix(layer: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tuple:
    """The offsets of one layer's matrix in a stack of them, and their mask."""
    row = tl.arange(0, _SIDE)[:, None]
    column = tl.arange(0, _SIDE)[None, :]
    return (layer * rows + row) * columns + column, (row < rows) & (column < columns)


@triton.jit
def _product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """In three passes, since in faint directions Adam would turn TF32's rounding into steps."""
    return tl.dot(a, b, input_precision="tf32x3")


@triton.jit
def _add_to_covariance(
    covariances: tl.tensor, layer: tl.tensor, side: tl.tensor, gradient: tl.tensor
) -> None:
    offsets, real = _matrix(layer, side, side)
    kept = _COVARIANCE_DECAY * tl.load(covariances + offsets, real)
    tl.store(covariances + offsets, kept + _product(gradient, tl.trans(gradient)), real)


@triton.jit
def _load_basis(bases: tl.tensor, layer: tl.tensor, side: tl.tensor) -> tl.tensor:
    offsets, real = _matrix(layer, side, side)
    return tl.load(bases + offsets, real, other=0.0)


@triton.jit
def _soap_kernel(
    weights: tl.tensor,
    gradients: tl.tensor,
    sources: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    state: SoapState,
    adam: AdamStep,
) -> None:
    layer = tl.program_id(0) // 2
    offsets, real = _matrix(layer, rows, columns)
    source = tl.load(sources + offsets, real, other=-1)
    gradient = tl.load(gradients + source, source >= 0, other=0.0)
    if tl.program_id(0) % 2:
        _add_to_covariance(state.row_covariance, layer, rows, gradient)
        _add_to_covariance(state.column_covariance, layer, columns, tl.trans(gradient))
    else:
        row_basis = _load_basis(state.row_basis, layer, rows)
        column_basis = _load_basis(state.column_basis, layer, columns)
        rotated = _product(_product(tl.trans(row_basis), gradient), column_basis)
        mean = tl.load(state.rotated_mean + offsets, real, other=0.0)
        square = tl.load(state.rotated_square + offsets, real, other=0.0)
        mean += (rotated - mean) * (1 - adam.beta1)
        square += (rotated * rotated - square) * (1 - adam.beta2)
        tl.store(state.rotated_mean + offsets, mean, real)
        tl.store(state.rotated_square + offsets, square, real)
        rotated_update = mean / (tl.sqrt(square) + _EPSILON)
        update = _product(_product(row_basis, rotated_update), tl.trans(column_basis))
        weight = tl.load(weights + source, source >= 0)
        tl.store(weights + source, weight - adam.rate * update, source >= 0)


def step(
    weights: Tensor, gradient: Tensor, stacking: Stacking, state: SoapState, adam: AdamStep
) -> None:
    layers, rows, columns = stacking.sources.shape
    launch(
        _soap_kernel,
        2 * layers,
        warps=8,
        registers=255,  # before Hopper, the compiler would take fewer and spill far more
        weights=weights,
        gradients=gradient,
        sources=stacking.sources,
        rows=rows,
        columns=columns,
        state=state,
        adam=AdamStep(*map(float, adam)),
    )
