"""Start-up time, and training speed against the reference ops, one thread and a busy machine.

python benchmarks/speed.py DATA_ROOT/lego

Speeds are of the same model: each variant extends its own copy of one short run.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import raykiln, row, speed_between

FIRST_SECONDS, MORE_SECONDS = 15, 10


def start_up(data, scratch):
    for name, target in (("first", 45), ("later", 12)):
        report = raykiln(
            "train", data, "--out", scratch / name, "--steps", 1, RAYKILN_CACHE=scratch / "cache"
        )
        row(f"start to first step, {name} time", report["startup_seconds"], "s", at_most=target)
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "raykiln", "--help"], capture_output=True, check=True)
    row("raykiln --help", time.perf_counter() - start, "s", at_most=0.5)


def speeds(data, scratch):
    base = raykiln("train", data, "--out", scratch / "base", "--seconds", FIRST_SECONDS)

    def speed(name, *flags, **environment):
        run, total = shutil.copytree(scratch / "base", scratch / name), FIRST_SECONDS + MORE_SECONDS
        report = raykiln("train", data, "--out", run, "--seconds", total, *flags, **environment)
        result = speed_between(base, report)
        row(f"samples a second, {name}", result / 1e6, "M")
        return result

    tuned = speed("tuned")
    row("  tuned against it", tuned / speed("reference", "--backend", "reference"), "times", 10)
    single = speed("one thread", OMP_NUM_THREADS="1")
    row("  all threads against it", tuned / single, "times", 1.8)
    # Runs that share nothing show how much the machine's cores can give.
    with ThreadPoolExecutor(2) as pool:
        pair = pool.map(lambda n: speed(f"one thread, {n} of 2 at once", OMP_NUM_THREADS="1"), "12")
        row("  both against it", sum(pair) / single, "times")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            row("  share of full speed", 100 * speed("beside a busy process") / tuned, "%", 40)
        finally:
            hog.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        start_up(data, Path(scratch))
        speeds(data, Path(scratch))
