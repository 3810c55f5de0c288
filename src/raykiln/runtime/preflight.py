"""Tries a GPU in a child process, where a crash does no harm, and remembers that it passed."""

import hashlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from raykiln.runtime import findings
from raykiln.runtime.cache import cache_folder
from raykiln.runtime.findings import Check
from raykiln.runtime.gpu_facts import GpuFacts, free_bytes, gather_facts
from raykiln.runtime.progress import note

STARTED = "trial: "
FAILED = "failed: "
_CHILD = ("-m", "raykiln.diagnosis")
_PYTORCH_TRIAL = "PyTorch"
GRAPH_TRIAL = "CUDA graph"
"""It is the last, so the kernels have all passed if it fails."""
_PATIENCE_SECONDS = 600
_PACKAGE = Path(__file__).parents[1]

cards_without_graphs: set[int] = set()


@dataclass(frozen=True)
class Failure:
    trial: str | None
    """None if the child ended before it began one."""
    reason: str


@dataclass(frozen=True)
class Verdict:
    backend: Literal["cuda", "reference"] | None
    """The best that works on the card. None if nothing does."""
    has_card: bool
    obstacles: Sequence[Check]
    """Why it is no better."""
    passed: Sequence[Check] = ()


def run_trials(device: str, backend: str, names: Sequence[str] = ()) -> Failure | None:
    """The first of `diagnosis.trials` to fail, crash or hang."""
    paths = filter(None, [str(_PACKAGE.parent), os.environ.get("PYTHONPATH")])
    try:
        child = subprocess.run(
            [sys.executable, "-P", *_CHILD, device, backend, *names],
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
        )
        if not child.returncode:
            return None
        output = child.stdout
        reason = _cause_of_death(child)
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout or b""
        reason = f"it did not end in {_PATIENCE_SECONDS} s"
    log, _, complaint = output.decode(errors="replace").partition(FAILED)
    started = [line.removeprefix(STARTED) for line in log.splitlines() if line.startswith(STARTED)]
    reason = complaint.partition("\n")[0].strip() or reason
    return Failure(started[-1] if started else None, reason.rstrip("."))


def _cause_of_death(child: subprocess.CompletedProcess[bytes]) -> str:
    if child.returncode < 0:
        return f"the process crashed ({signal.strsignal(-child.returncode)})"
    lines = child.stderr.decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else f"the process ended with status {child.returncode}"


def _receipt(facts: GpuFacts, index: int, backend: str) -> Path:
    """An empty file, whose name changes with the set-up and with the kernels."""
    digest = hashlib.sha256(repr((facts, index, backend, sys.executable)).encode())
    for source in sorted((_PACKAGE / "ops" / "cuda").rglob("*.py")):
        digest.update(source.read_bytes())
    return cache_folder("preflight") / digest.hexdigest()[:32]


def _try_card(facts: GpuFacts, index: int, backend: str, fresh: bool) -> Failure | None:
    """A failure is never remembered, so that a mended machine is used at once."""
    receipt = _receipt(facts, index, backend)
    if not fresh and receipt.exists():
        return None
    note(f"Trying {facts.card}. Later runs will skip this.")
    failure = run_trials(f"cuda:{index}", backend, () if backend == "cuda" else [_PYTORCH_TRIAL])
    with suppress(OSError):
        receipt.unlink(missing_ok=True)
        if not failure:
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()
    return failure


def examine_card(index: int, kernels: bool = True, fresh: bool = False) -> Verdict:
    """What works on a card. Without `kernels`, only PyTorch's own ops are tried."""
    facts = gather_facts(index)
    passed = [findings.wsl_note()] if facts.wsl else []
    if problem := findings.device_problem(facts, index):
        return Verdict(None, facts.card is not None, [problem], passed)
    setup = f"{facts.card}, driver {facts.driver}, CUDA {facts.torch_cuda}, Triton {facts.triton}"
    passed.append(Check("card", "ok", setup))
    obstacles = findings.triton_problems(facts) if kernels else []
    backend: Literal["cuda", "reference"] = "cuda" if kernels and not obstacles else "reference"
    failure = _try_card(facts, index, backend, fresh)
    # Asking opens the card, which in exclusive-process mode would have locked the child out.
    if problem := findings.memory_problem(free_bytes(index)):
        return Verdict(None, True, [problem], passed)
    if failure and failure.trial == GRAPH_TRIAL:
        cards_without_graphs.add(index)
        detail = f"Splats will do without one, a little more slowly: {failure.reason}."
        passed.append(Check(GRAPH_TRIAL, "note", detail))
        failure = None
    if not failure:
        tried = "Every kernel matches" if backend == "cuda" else "PyTorch on the card matches"
        passed.append(Check("GPU trials", "ok", f"{tried} the reference."))
        return Verdict(backend, True, obstacles, passed)
    if failure.trial in (None, _PYTORCH_TRIAL):
        detail = f"PyTorch fails on {facts.card}: {failure.reason}."
        remedy = "Run `pip install --upgrade torch`, update the driver, and reboot."
        return Verdict(None, True, [Check("GPU trials", "problem", detail, remedy)], passed)
    detail = f"The Triton kernels fail on {facts.card}, in {failure.trial}: {failure.reason}."
    remedy = "Run `pip install --upgrade torch`, which brings a newer Triton."
    return Verdict("reference", True, [Check("GPU trials", "problem", detail, remedy)], passed)
