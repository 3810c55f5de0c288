from collections.abc import Sequence
from dataclasses import asdict, dataclass

from raykiln.cli.common import Command, parse, show

_BACKENDS = {"cpu": "the CPU kernels", "cuda": "the Triton kernels", "reference": "PyTorch's ops"}


@dataclass(frozen=True, kw_only=True)
class Doctor(Command):
    """Check this machine, try the kernels against their reference, and say what to mend."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Doctor, "doctor", arguments)
    from raykiln.api.doctor import doctor

    report = doctor()
    lines = []
    for check in report.checks:
        lines.append(f"{check.status:<9}{check.name:<16}{check.detail}")
        if check.remedy:
            lines.append(f"{'':<25}{check.remedy}")
    lines.append(f"\n--device auto uses {report.device}, with {_BACKENDS[report.backend]}.")
    show(command, asdict(report), "\n".join(lines))
