"""raykiln mesh"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import tyro

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.settings.mesh import MeshSettings

_METHODS = {"fusion": "depth fusion", "distance": "signed distance"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mesh(Command, MeshSettings):
    """Export a coloured, textured or printable mesh, or a point cloud."""

    run: tyro.conf.Positional[Path]
    """A run folder, a splat file or an octree."""
    out: Path
    """A .ply, .obj, .glb or .stl file."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Mesh, "mesh", arguments)
    from raykiln.api.mesh import mesh

    report = mesh(command.run, command.out, **keywords(command, MeshSettings))
    method = f"density {report.level:.4g}" if report.level else _METHODS[report.method]
    summary = (
        f"Wrote {report.vertices:,} vertices and {report.faces:,} faces to {report.out} in "
        f"{report.seconds:.1f} s ({method}, voxels of {report.voxel:.3g}, "
        f"{report.pieces_dropped:,} loose pieces dropped)."
    )
    show(command, dataclasses.asdict(report), summary)
