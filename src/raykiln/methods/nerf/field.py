"""One deep network on sines and cosines of the position: Mildenhall et al., "NeRF" (2020)."""

import torch
from torch import Tensor, nn

from raykiln.geometry.bounds import Bounds
from raykiln.geometry.harmonics import sh_colour, term_count
from raykiln.volume.field import Field
from raykiln.volume.lobes import Lobes

BOX_RADIUS = 1.5
"""The network sees every scene at the size of those for which its frequencies were chosen."""

POSITION_OCTAVES = 10
DIRECTION_OCTAVES = 4
SKIP_LAYER = 5
_FIRST_DENSITY = 0.1
"""A density that starts below zero everywhere would get no gradient through its ReLU."""


def encode(values: Tensor, octaves: int) -> Tensor:
    """(N, 3 + 6 octaves): x, and the sine and cosine of x, 2x, 4x and so on."""
    scales = 2.0 ** torch.arange(octaves, device=values.device)
    angles = (values[:, None] * scales[:, None]).flatten(1)
    return torch.cat([values, angles.sin(), angles.cos()], dim=1)


def _layer(inputs: int, outputs: int, bias: float = 0.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.constant_(layer.bias, bias)
    return layer


class NerfTrunk(Field):
    def __init__(self, bounds: Bounds, width: int, depth: int, features: int) -> None:
        super().__init__()
        self.bounds = bounds
        encoded = 3 + 6 * POSITION_OCTAVES
        inputs = [encoded, *(width + encoded * (n == SKIP_LAYER) for n in range(1, depth))]
        self.layers = nn.ModuleList(_layer(count, width) for count in inputs)
        self.to_density = _layer(width, 1, _FIRST_DENSITY)
        self.to_features = _layer(width, features)

    def density(self, points: Tensor) -> tuple[Tensor, Tensor]:
        hidden = encoded = encode(self.bounds.to_local(points) * BOX_RADIUS, POSITION_OCTAVES)
        for number, layer in enumerate(self.layers):
            if number == SKIP_LAYER:
                hidden = torch.cat([hidden, encoded], dim=1)
            hidden = layer(hidden).relu_()
        density = self.to_density(hidden)[:, 0].relu() * (BOX_RADIUS / self.bounds.radius)
        return density, self.to_features(hidden)


class NerfShField(NerfTrunk):
    """Its features are spherical harmonics of the colour."""

    def __init__(self, bounds: Bounds, width: int, depth: int, degree: int) -> None:
        super().__init__(bounds, width, depth, 3 * term_count(degree))

    def sh(self, features: Tensor) -> Tensor:
        return features.unflatten(1, (3, -1))

    def colour(self, features: Tensor, directions: Tensor, frame: Tensor | None) -> Tensor:
        return sh_colour(self.sh(features), directions)


class NerfSgField(NerfTrunk):
    """Its features are the weights of spherical Gaussians, whose lobes are learnt with it."""

    def __init__(self, bounds: Bounds, width: int, depth: int, lobes: int) -> None:
        super().__init__(bounds, width, depth, 3 * lobes)
        self.lobes = Lobes(lobes, learnt=True)

    def sg(self, features: Tensor) -> Tensor:
        return features.unflatten(1, (3, -1))

    def colour(self, features: Tensor, directions: Tensor, frame: Tensor | None) -> Tensor:
        return self.lobes.colour(self.sg(features), directions)


class NerfViewField(NerfTrunk):
    """One more layer, which sees the direction, gives the colour."""

    def __init__(self, bounds: Bounds, width: int, depth: int) -> None:
        super().__init__(bounds, width, depth, width)
        hidden = _layer(width + 3 + 6 * DIRECTION_OCTAVES, width // 2)
        self.head = nn.Sequential(hidden, nn.ReLU(), _layer(width // 2, 3), nn.Sigmoid())

    def colour(self, features: Tensor, directions: Tensor, frame: Tensor | None) -> Tensor:
        return self.head(torch.cat([features, encode(directions, DIRECTION_OCTAVES)], dim=1))
