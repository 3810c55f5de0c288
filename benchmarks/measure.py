"""What the benchmarks share: running a command as a user would, and printing a row."""

import json
import os
import subprocess
import sys
import time


def raykiln(*arguments, **environment):
    """The command's JSON report, with its `wall_seconds` and its `peak_gb` of resident memory."""
    command = [sys.executable, "-m", "raykiln", *map(str, arguments), "--json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return json.loads(output) | {"wall_seconds": time.perf_counter() - start, "peak_gb": peak}


def speed_between(earlier, later):
    """Samples a second between two reports of one run."""
    before, after = (r["samples_per_second"] * r["train_seconds"] for r in (earlier, later))
    return (after - before) / (later["train_seconds"] - earlier["train_seconds"])


def row(name, measured, unit, at_least=None, at_most=None):
    verdict = ""
    if at_least is not None:
        verdict = f"at least {at_least}: {'met' if measured >= at_least else 'MISSED'}"
    if at_most is not None:
        verdict = f"at most {at_most}: {'met' if measured <= at_most else 'MISSED'}"
    print(f"{name:<52}{measured:>9.2f} {unit:<6}{verdict}", flush=True)
