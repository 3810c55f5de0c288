"""The convolutional networks of both learners, and AttFEX.

Conv4 is the encoder of Vinyals et al. 2016, "Matching Networks for One Shot Learning". AttFEX is
the attention module of TRIDENT (Singh and Jamali-Rad 2023).
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Literal

import torch
from torch import nn

STAGES = 4

Block = Literal["pool-last", "pool-first", "strided"]
"""How a stage halves the image. Pooling first leaves the memory-bound layers a quarter of it."""


class TaskNorm(nn.Module):
    """Batch norm that always uses the images at hand, which makes TRIDENT transductive.

    It scales and shifts by itself because, under `vmap`, PyTorch's own gets the second
    derivative of its weight wrong: it takes the batch's statistics for constants.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        normal = nn.functional.batch_norm(maps, None, None, training=True)
        return torch.addcmul(self.bias[:, None, None], normal, self.weight[:, None, None])


def stage_sides(size: int, block: Block) -> list[int]:
    """The side of the image and of each stage's output: 84 42 21 10 5, or 28 14 7 4 2."""
    rounded = math.floor if block == "pool-last" else math.ceil
    return [rounded(size / 2**stage) for stage in range(STAGES + 1)]


def encoder(
    widths: list[int],
    block: Block,
    negative_slope: float,
    norm: Callable[[int], nn.Module] = TaskNorm,
) -> nn.Sequential:
    """Conv4. `widths` holds the channels of the image and of each stage."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        if block == "strided":
            layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), norm(outputs)]
        elif block == "pool-first":
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), norm(outputs)]
        else:  # the paper pools after the activation, but the two commute
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), norm(outputs), nn.MaxPool2d(2)]
        layers.append(nn.LeakyReLU(negative_slope))
    return nn.Sequential(*layers)


def decoder(
    latent: int, widths: list[int], sides: list[int], negative_slope: float, normalised: bool
) -> nn.Sequential:
    """Latents to images in [0, 1]. `widths` and `sides` run from the smallest stage up."""
    layers: list[nn.Module] = [
        nn.Linear(latent, widths[0] * sides[0] ** 2),
        nn.Unflatten(1, (widths[0], sides[0], sides[0])),
    ]
    for inputs, outputs, side in zip(widths, widths[1:], sides[1:], strict=False):
        layers += [
            nn.LeakyReLU(negative_slope),
            nn.Upsample(side),
            nn.Conv2d(inputs, outputs, 3, padding=1),
        ]
        layers += [TaskNorm(outputs)] if normalised else []
    return nn.Sequential(*layers, nn.Sigmoid())


class AttFEX(nn.Module):
    """Makes one mask for a whole task, by attention between the channels of its features."""

    def __init__(
        self, slots: int, widths: tuple[int, int], negative_slope: float, last_negative_slope: float
    ):
        super().__init__()
        self.mix = nn.Sequential(
            nn.Linear(slots, widths[0], bias=False),
            nn.LeakyReLU(negative_slope),
            nn.Linear(*widths, bias=False),
            nn.LeakyReLU(negative_slope),
            nn.Linear(widths[1], 3, bias=False),
            nn.LeakyReLU(last_negative_slope),
        )

    @torch.no_grad()
    def initialise_near_one(self) -> None:
        """By default the first masks are tiny and of either sign, which hides the features."""
        first, second, last = self.mix.parameters()
        nn.init.kaiming_normal_(first)
        nn.init.kaiming_normal_(second)
        last[2] = 2 / last.shape[1]

    def forward(self, slots: torch.Tensor) -> torch.Tensor:
        """(slots, C, pixels) to a mask (C, pixels). Each slot has weights of its own."""
        query, key, value = self.mix(slots.permute(1, 2, 0)).unbind(-1)
        return (query @ key.T / math.sqrt(slots.shape[-1])).softmax(-1) @ value
