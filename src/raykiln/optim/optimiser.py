"""Steps a group of parameters: small networks by SOAP, and the rest by Adam (Kingma, Ba 2015)."""

from collections.abc import Mapping

from torch import Tensor

from raykiln.ops.adam import AdamStep, sparse_adam
from raykiln.optim.groups import ParameterGroup
from raykiln.optim.soap import Soap
from raykiln.runtime.devices import Compute


class Optimiser:
    def __init__(
        self, group: ParameterGroup, networks: Mapping[str, tuple[int, ...]], compute: Compute
    ) -> None:
        """`networks` gives the layers' widths of each value that is a flat `ops.mlp` network."""
        self.group = group
        self.soaps = {name: Soap(widths, compute) for name, widths in networks.items()}
        self._backend = compute.backend

    def step(self, name: str, gradient: Tensor, adam: AdamStep) -> None:
        """Update one value, and its moments, in place."""
        value = self.group.values[name]
        if name in self.soaps:
            self.soaps[name].step(value, gradient, self._soap_state(name), adam)
        else:
            moments = self.group.moments_of(name, adam.moment_count)
            sparse_adam(value, gradient, moments, adam, self._backend)

    def update_preconditioners(self) -> None:
        """It waits for the device, so call it between rounds."""
        for name in self.soaps.keys() & self.group.moments.keys():
            self.soaps[name].update_bases(self.group.moments[name])

    def _soap_state(self, name: str) -> Tensor:
        if name not in self.group.moments:
            self.group.moments[name] = self.soaps[name].new_state()
        return self.group.moments[name]
