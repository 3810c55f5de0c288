"""raykiln run"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from raykiln.cli.common import parse
from raykiln.cli.plans import Translated, carry_out
from raykiln.compat.jnerf import translate
from raykiln.settings.compat import CompatSettings


@dataclass(frozen=True, kw_only=True)
class Run(Translated, CompatSettings):
    """Run a JNeRF config for NGP, NeRF, Mip-NeRF, Plenoxels or NeuS, as tools/run_net.py does."""

    config_file: Path
    """A .py or .yaml config. It is read, never executed."""
    task: Literal["train", "test", "render", "validate_mesh"] = "train"
    """train also tests afterwards, except for NeuS. validate_mesh meshes a NeuS run."""
    save_dir: Path | None = None
    """The .mp4 file of --task render. By default LOG_DIR/EXP_NAME/demo.mp4."""
    type: Literal["novel_view", "mesh"] = "novel_view"
    """mesh is for a NeuS config."""
    mcube_threshold: float | None = None
    """It has no effect: the mesh is where the signed distance is 0."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Run, "run", arguments)
    wants_neus = command.type == "mesh"
    plan = translate(command.config_file, command.task, command.save_dir, command, wants_neus)
    if command.mcube_threshold is not None:
        why = "NeuS is meshed where its signed distance is 0"
        plan = replace(plan, no_effect={**plan.no_effect, "--mcube_threshold": why})
    carry_out(plan, command, "--seconds 120 trains for two minutes instead.")
