"""Sparse Adam in plain PyTorch."""

import torch
from torch import Tensor

from raykiln.ops.adam import AdamStep, SampleGradients
from raykiln.ops.hashgrid import GridLayout
from raykiln.ops.reference import hashgrid


def sparse_adam(values: Tensor, gradient: Tensor, moments: Tensor, step: AdamStep) -> None:
    touched = gradient.sign().abs_()
    mean = moments[0].lerp_(gradient, touched * (1 - step.beta1)) if step.beta1 else gradient
    square = moments[-1].lerp_(gradient.square(), touched * (1 - step.beta2))
    values.addcdiv_(touched.mul_(mean), square.sqrt().add_(step.epsilon), value=-step.rate)


def scatter_adam(
    table: Tensor, layout: GridLayout, samples: SampleGradients, moments: Tensor, step: AdamStep
) -> None:
    filled = torch.arange(samples.points.shape[2], device=table.device) < samples.counts[:, None]
    points = samples.points.transpose(1, 2)[filled]
    features = samples.features.transpose(1, 2)[filled].flatten(1)
    sparse_adam(table, hashgrid.backward(points, features, layout), moments, step)
