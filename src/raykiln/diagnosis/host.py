"""Checks that concern any machine."""

import os
import platform
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from raykiln.diagnosis.trials import TRIALS
from raykiln.runtime.cache import cache_folder
from raykiln.runtime.findings import Check
from raykiln.runtime.gpu_facts import installed_version
from raykiln.runtime.preflight import GRAPH_TRIAL, run_trials
from raykiln.runtime.progress import note
from raykiln.runtime.threads import thread_count

_PACKAGES = ("raykiln", "torch", "numba", "numpy")
_EXTRAS = {
    "capture": ("pycolmap", "av", "pillow-heif"),
    "mesh": ("scikit-image", "trimesh"),
    "video": ("av",),
    "tensorboard": ("tensorboard",),
}
_LEAST_DISK_BYTES = 200 * 10**6
_COMFORTABLE_MEMORY_BYTES = 4 * 10**9


def versions() -> Check:
    packages = (f"{name} {installed_version(name) or '(not installed)'}" for name in _PACKAGES)
    system = f"{platform.system()} {platform.machine()}"
    detail = f"{', '.join(packages)}, Python {platform.python_version()}, {system}"
    return Check("versions", "ok", detail)


def threads() -> Check:
    count = thread_count()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    detail = f"Using {count} of {cores} logical cores."
    limits = [name for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS") if name in os.environ]
    if limits and count < (cores or 1):
        return Check("threads", "note", detail, f"For more, run `unset {' '.join(limits)}`.")
    return Check("threads", "ok", detail)


def memory() -> Check:
    sizes = []
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ValueError, OSError):  # a container's limit
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if not sizes:
        return Check("memory", "note", "This system does not say how much it has.")
    detail = f"{min(sizes) / 1e9:.1f} GB."
    if min(sizes) < _COMFORTABLE_MEMORY_BYTES:
        return Check("memory", "note", detail, "Train large data sets with `--memory 500MB`.")
    return Check("memory", "ok", detail)


def kernel_cache() -> Check:
    folder = cache_folder("kernels")
    remedy = "Set RAYKILN_CACHE to a folder that you can write to."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        free = shutil.disk_usage(folder).free
    except OSError as error:
        detail = f"Cannot write to {folder}: {error.strerror}."
        return Check("kernel cache", "problem", detail, remedy)
    detail = f"{folder}, with {free / 1e9:.1f} GB free."
    if free < _LEAST_DISK_BYTES:
        return Check("kernel cache", "problem", detail, f"Free some space. Or: {remedy}")
    if locked := [path for path in folder.glob("**/") if not os.access(path, os.W_OK)]:
        return Check("kernel cache", "problem", f"Cannot write to {locked[0]}.", remedy)
    if damaged := sum(map(_is_cut_short, folder.rglob("*.nb[ci]"))):
        detail += f" Damaged files: {damaged}. Their kernels will be compiled again when needed."
        return Check("kernel cache", "note", detail, f"It is safe to delete {folder}.")
    return Check("kernel cache", "ok", detail)


def _is_cut_short(path: Path) -> bool:
    """Numba's files are pickles, and a whole pickle ends with a full stop."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"."
    return True


def extras() -> Check:
    missing = [name for name, needs in _EXTRAS.items() if not all(map(installed_version, needs))]
    if not missing:
        return Check("extras", "ok", f"{', '.join(_EXTRAS)}.")
    remedy = f'In the raykiln folder, run: pip install ".[{",".join(missing)}]"'
    return Check("extras", "note", f"Not installed: {', '.join(missing)}.", remedy)


def cpu_kernels() -> Check:
    note("Trying the CPU kernels. If they must be compiled first, that takes a minute or two.")
    failure = run_trials("cpu", "cpu", [name for name in TRIALS if name != GRAPH_TRIAL])
    if not failure:
        return Check("CPU kernels", "ok", "Every family of kernels matches the reference.")
    return Check(
        "CPU kernels",
        "problem",
        f"They fail in {failure.trial or 'starting'}: {failure.reason}.",
        f"Delete {cache_folder('kernels')} and run `pip install --upgrade numba`. "
        "Until then, `--backend reference` works without them.",
    )
