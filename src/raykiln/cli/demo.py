"""raykiln demo"""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from raykiln.cli.common import Command, keywords, parse, show
from raykiln.settings.demo import DemoSettings


@dataclass(frozen=True, kw_only=True)
class Demo(Command, DemoSettings):
    """Make a small scene, train on it, bake an octree and open it in the browser."""

    out: Path = Path("raykiln-demo")
    """The folder for all that it makes."""
    view: bool = True
    """Open the viewer at the end, where there is a display."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Demo, "demo", arguments)
    from raykiln.api.demo import demo
    from raykiln.api.view import view
    from raykiln.viewer.browser import can_open_browser

    report = demo(command.out, **keywords(command, DemoSettings))
    show(
        command,
        asdict(report),
        f"On the test views, the field scores {report.psnr:.1f} dB, "
        f"and its octree {report.octree_psnr:.1f} dB.\n"
        f"Pictures: {report.pictures}\n"
        f"To fly round it: raykiln view {shlex.quote(str(report.octree))}",
    )
    if command.view and can_open_browser():
        view(report.octree)
