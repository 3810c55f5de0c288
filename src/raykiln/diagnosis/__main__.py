"""The child process of `runtime.preflight`: DEVICE BACKEND [TRIAL...], by default every trial.

It prints each trial's name before it starts, so that a crash can be laid at its door, and ends
at the first that fails, since a GPU's errors outlast their cause.
"""

import sys

import torch

from raykiln.diagnosis.trials import TRIALS, try_out
from raykiln.runtime.devices import Compute
from raykiln.runtime.preflight import FAILED, STARTED

if __name__ == "__main__":
    device, backend, *names = sys.argv[1:]
    for name in names or TRIALS:
        print(STARTED + name, flush=True)
        try:
            try_out(name, Compute(torch.device(device), backend))  # type: ignore[arg-type]
        except Exception as error:
            print(f"{FAILED}{type(error).__name__}: {error}", flush=True)
            raise SystemExit(1) from None
