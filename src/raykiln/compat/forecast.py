"""Warns, before it starts, that a schedule which was written for a GPU is long on a CPU."""

import timeit

import torch

from raykiln.compat.plan import Call
from raykiln.methods.nerf.settings import NerfSettings
from raykiln.methods.options import plan_training
from raykiln.runtime.devices import choose_compute

_LONG_SECONDS = 600
_LONG_SAMPLES = 10**9
_TRIAL_SAMPLES = 2048
_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60}


def forecast(call: Call) -> str | None:
    """None unless the call trains for long on a CPU."""
    if call.verb != "train" or "steps" not in call.keywords:
        return None
    plan = plan_training({k: v for k, v in call.keywords.items() if k != "out"})
    if choose_compute(plan.run.device, plan.run.backend).is_gpu:
        return None
    steps = plan.run.steps or 0
    if not isinstance(plan.method, NerfSettings):
        samples = steps * call.keywords.get("batch_samples", 0)
        size = f"{steps:,} steps are {samples / 1e9:.1f} billion samples, which is long on a CPU."
        return size if samples >= _LONG_SAMPLES else None
    seconds = steps * _network_step_seconds(plan.method)
    if seconds < _LONG_SECONDS:
        return None
    unit = next(name for name, length in _UNITS.items() if seconds >= 2 * length)
    length = f"{seconds / _UNITS[unit]:,.0f} {unit}"
    return f"On this CPU, {steps:,} steps of the MLP will take {length} or more."


def _network_step_seconds(settings: NerfSettings) -> float:
    """From the speed of one layer's product. A step takes three: one forward and two back."""
    inputs = torch.ones(_TRIAL_SAMPLES, settings.nerf_width)
    weights = torch.ones(settings.nerf_width, settings.nerf_width)
    product = min(timeit.repeat(lambda: inputs @ weights, number=1, repeat=8))
    samples = settings.nerf_rays * (2 * settings.nerf_coarse_samples + settings.nerf_fine_samples)
    return 3 * settings.nerf_depth * product * samples / _TRIAL_SAMPLES
