"""Compiles every kernel for the given architectures, with no GPU, and prints what it made.

The trials run as usual, but each launch stops after Triton's own binding and compiling.
"""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from raykiln.diagnosis.trials import TRIALS, results_of
from raykiln.runtime.devices import Compute


class AbsentCard:
    capability = None

    def get_current_device(self):
        return self.capability

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def compile_only(kernel, grid):
    def launch(*arguments, **options):
        compiled = kernel.run(*arguments, grid=grid, warmup=True, **options)
        row = {
            "kernel": f"{kernel.fn.__module__}.{kernel.fn.__name__}",
            "cubin": len(compiled.asm["cubin"]),
            "shared": compiled.metadata.shared,
            "tensor_cores": "mma" in compiled.asm["ptx"],
            "hash": compiled.hash,
        }
        print(json.dumps(row), flush=True)

    return launch


if __name__ == "__main__":
    card = AbsentCard()
    triton.runtime.driver.set_active(card)
    triton.JITFunction.__getitem__ = compile_only
    for card.capability in map(int, sys.argv[1:]):
        for name in TRIALS:
            results_of(name, Compute(torch.device("cpu"), "cuda"))
