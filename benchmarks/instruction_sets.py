"""How much of their speed the CPU kernels keep with only AVX2, on a machine that has AVX-512.

python benchmarks/instruction_sets.py DATA_ROOT/lego

Both train the same steps on one thread. The clock is the process's own, so other work on the
machine hardly matters.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from unittest import mock

from measure import row

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+avx,+fma,+f16c,+bmi,+bmi2,+lzcnt,+popcnt",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
MODELS = "ngp", "splat"


def seconds_of_training(data, steps):
    import raykiln

    for model in MODELS:
        with (
            tempfile.TemporaryDirectory() as run,
            mock.patch("time.perf_counter", time.process_time),
        ):
            yield raykiln.train(data, run, model=model, steps=steps, device="cpu").train_seconds


def in_child(environment):
    command = [sys.executable, *sys.argv, "--child"]
    environment = {**os.environ, **environment, "OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output(command, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(list(seconds_of_training(options.data, options.steps))))
        return
    for model, native, narrow in zip(MODELS, in_child({}), in_child(AVX2), strict=True):
        row(f"{model}, {options.steps} steps", native, "s")
        row("  with AVX2", narrow, "s")
        row("  speed that is kept", 100 * native / narrow, "%", 60)


if __name__ == "__main__":
    main()
