"""Compiles the kernels for some architectures, with no GPU, and prints the compiler's report.

python tests/ops/cuda/compile_kernels.py 80 86 90 [--trials splats]

The trials run as usual, but each launch stops after Triton's own binding and compiling.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path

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


def resources(cubin):
    """A thread's registers, and the bytes of its stack, which is where registers are spilled."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.cubin"
        path.write_bytes(cubin)
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    return {"registers": int(registers), "spilled": int(stack)}


def compile_only(kernel, grid):
    def launch(*arguments, **options):
        compiled = kernel.run(*arguments, grid=grid, warmup=True, **options)
        row = {
            "kernel": f"{kernel.fn.__module__}.{kernel.fn.__name__}",
            "architecture": compiled.metadata.target.arch,
            **resources(compiled.asm["cubin"]),
            "shared": compiled.metadata.shared,
            "tensor_cores": "mma" in compiled.asm["ptx"],
            "atomics": len(re.findall(r"\b(?:atom|red)\.global", compiled.asm["ptx"])),
            "hash": compiled.hash[:8],
        }
        print(json.dumps(row), flush=True)

    return launch


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capabilities", type=int, nargs="+")
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=TRIALS)
    options = parser.parse_args()
    card = AbsentCard()
    triton.runtime.driver.set_active(card)
    triton.JITFunction.__getitem__ = compile_only
    for card.capability in options.capabilities:
        for name in options.trials:
            results_of(name, Compute(torch.device("cpu"), "cuda"))
