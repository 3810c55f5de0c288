"""raykiln plenoctree"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tyro

from raykiln.cli.common import parse
from raykiln.cli.plans import Translated, carry_out
from raykiln.compat.plenoctree import translate
from raykiln.compat.plenoctree_flags import FLAGS, split_flags
from raykiln.errors import RaykilnError
from raykiln.settings.compat import PlenOctreeSettings

_HELP = {"-h", "--help"}


@dataclass(frozen=True, kw_only=True)
class PlenOctree(Translated, PlenOctreeSettings):
    """Run a command of PlenOctrees. These options are added to its own flags."""

    files: tyro.conf.Positional[tuple[Path, ...]] = ()
    """For compression: the trees."""


def main(arguments: Sequence[str]) -> None:
    typed, *rest = arguments or ["--help"]
    if typed in _HELP:
        print(
            f"usage: raykiln plenoctree {'|'.join(FLAGS)} [flags]\n\n"
            "In place of `python -m nerf_sh.NAME` and `python -m octree.NAME`, with their flags."
        )
        return
    action = typed.removeprefix("nerf_sh.").removeprefix("octree.")
    if action not in FLAGS:
        raise RaykilnError(f"plenoctree has no command {typed!r}. It has: {', '.join(FLAGS)}.")
    flags, rest = split_flags(rest, FLAGS[action])
    if _HELP & set(rest):
        print(textwrap.fill(f"PlenOctrees' flags: {', '.join(FLAGS[action])}.", 100), end="\n\n")
    command = parse(PlenOctree, f"plenoctree {action}", rest)
    plan = translate(action, flags, command, command.files)
    carry_out(plan, command, "--fast trains a hash grid in minutes, and --seconds sets a limit.")
