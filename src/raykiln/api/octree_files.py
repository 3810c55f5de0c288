"""What `bake`, `tune` and `compress` do alike."""

import time
from dataclasses import dataclass
from pathlib import Path

from raykiln.errors import RaykilnError
from raykiln.octree.npz import read_octree, write_octree
from raykiln.octree.tree import Octree
from raykiln.runs.files import replacing


@dataclass(frozen=True)
class OctreeReport:
    out: Path
    leaves: int
    """That hold something."""
    bytes: int
    seconds: float

    @property
    def summary(self) -> str:
        size = f"{self.bytes / 1e6:,.1f} MB"
        return f"{self.leaves:,} leaves to {self.out} ({size}) in {self.seconds:.0f} s"


def output_path(out: str | Path) -> Path:
    """Refuse a path that cannot be written before the work, not after it."""
    out = Path(out)
    if out.suffix.lower() != ".npz" or out.is_dir():
        raise RaykilnError(f"--out takes an .npz file, not {out}.")
    trial = out.with_name(f".{out.name}.trial")
    try:
        with replacing(trial) as partial:
            partial.touch()
    except RaykilnError as error:
        raise RaykilnError(str(error).replace(trial.name, out.name)) from error
    trial.unlink()
    return out


def open_tree(path: str | Path) -> Octree:
    if Path(path).is_dir():
        raise RaykilnError(f"{path} is a folder, not an octree. `raykiln bake` makes one of a run.")
    tree = read_octree(Path(path))
    if not (tree.density > 0).any():
        raise RaykilnError(f"{path} is empty: none of its leaves has any density.")
    return tree


def save(out: Path, tree: Octree, started: float) -> OctreeReport:
    write_octree(out, tree)
    return OctreeReport(out, tree.leaf_count, out.stat().st_size, time.perf_counter() - started)
