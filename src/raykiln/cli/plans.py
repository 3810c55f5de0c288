"""What `run` and `plenoctree` do alike: say how a config was translated, and carry that out."""

from dataclasses import asdict, dataclass
from typing import Any

from raykiln.cli.common import Command, show
from raykiln.compat.plan import Plan
from raykiln.runtime.progress import note, warn

_SUMMARIES = {
    "train": "Trained {steps} steps in {train_seconds:.0f} s. The run is in {run}.",
    "eval": "PSNR {psnr:.2f} dB, SSIM {ssim:.4f}: the mean of {views} {split} views on "
    "{background}. Scores and pictures are in {out}.",
    "render": "Rendered {frames} frames to {out}.",
    "mesh": "Wrote {vertices:,} vertices and {faces:,} faces to {out}.",
}
_TREE_SUMMARY = "Wrote {leaves:,} leaves to {out} ({bytes:,} bytes)."


@dataclass(frozen=True, kw_only=True)
class Translated(Command):
    dry_run: bool = False
    """Print the raykiln commands that this amounts to, and run nothing."""


def carry_out(plan: Plan, command: Translated, shortcut: str) -> None:
    """`shortcut` tells how to avoid a long training run."""
    for reason in dict.fromkeys(plan.no_effect.values()):
        names = ", ".join(name for name, why in plan.no_effect.items() if why == reason)
        note(f"No effect here ({reason}): {names}")
    commands = [call.command for call in plan.calls]
    record: dict[str, Any] = {
        "commands": commands,
        "honoured": plan.honoured,
        "no_effect": plan.no_effect,
    }
    if command.dry_run:
        show(command, record, "\n".join(commands))
        return
    from raykiln.compat.forecast import forecast

    summaries = []
    for call in plan.calls:
        note(f"Running: {call.command}")
        if outlook := forecast(call):
            warn(f"{outlook} {shortcut}")
        report = asdict(call.run())
        summaries.append(_SUMMARIES.get(call.verb, _TREE_SUMMARY).format_map(report))
        record |= report
    show(command, record, "\n".join(summaries))
