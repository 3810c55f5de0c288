"""Runs the worker in a process of its own, and passes its progress on."""

import dataclasses
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

from raykiln.capture.job import Job
from raykiln.capture.progress import Listener
from raykiln.errors import RaykilnError, import_extra
from raykiln.runs.files import write_json


def require_pycolmap() -> None:
    """Without importing it here, where it is installed."""
    if importlib.util.find_spec("pycolmap") is None:
        import_extra("pycolmap", "capture")


def run_job(job: Job, log: Path, progress: Listener) -> None:
    job_file = Path(job.scratch) / "job.json"
    write_json(job_file, dataclasses.asdict(job))
    command = [sys.executable, "-P", "-m", "raykiln.capture.worker", str(job_file)]
    # The worker gives each of its threads a pair of photos, so BLAS must start none of its own.
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    with (
        log.open("ab") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=environment) as child,
    ):
        try:
            for line in child.stdout or ():
                if line.startswith(b'["'):
                    stage, done = json.loads(line)
                    progress(done, stage)
            child.wait()
        finally:
            child.kill()
    if child.returncode:
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise RaykilnError(
            f"COLMAP stopped with status {child.returncode}, saying {last_line!r:.300}. See {log}."
        )
