"""raykiln run"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from raykiln.cli.common import parse
from raykiln.cli.plans import Translated, carry_out
from raykiln.compat.jnerf import translate
from raykiln.errors import RaykilnError
from raykiln.settings.compat import CompatSettings


@dataclass(frozen=True, kw_only=True)
class Run(Translated, CompatSettings):
    """Run a JNeRF config for NGP or NeRF, in place of tools/run_net.py."""

    config_file: Path
    """A .py or .yaml config. It is read, never executed."""
    task: Literal["train", "test", "render", "validate_mesh"] = "train"
    """train also tests afterwards. validate_mesh, which is for NeuS, is refused."""
    save_dir: Path | None = None
    """The .mp4 file of --task render. By default LOG_DIR/EXP_NAME/demo.mp4."""
    type: Literal["novel_view", "mesh"] = "novel_view"
    """mesh, which is for NeuS, is refused."""
    mcube_threshold: float | None = None
    """It is for NeuS, so has no effect."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Run, "run", arguments)
    if command.task == "validate_mesh" or command.type == "mesh":
        raise RaykilnError("NeuS is not supported. `raykiln mesh RUN` makes a mesh of any run.")
    plan = translate(command.config_file, command.task, command.save_dir, command)
    if command.mcube_threshold is not None:
        plan = replace(plan, no_effect={**plan.no_effect, "--mcube_threshold": "it is for NeuS"})
    carry_out(plan, command, "--seconds 120 trains for two minutes instead.")
