"""Checking a machine."""

from dataclasses import dataclass

from raykiln.diagnosis import host
from raykiln.runtime.findings import Check
from raykiln.runtime.gpu_facts import gather_facts
from raykiln.runtime.preflight import examine_card


@dataclass(frozen=True)
class DoctorReport:
    device: str
    backend: str
    """What `--device auto` would use."""
    checks: tuple[Check, ...]
    """Each has a name, a status (ok, note or problem), a detail and perhaps a remedy."""


def doctor() -> DoctorReport:
    """Check this machine and each of its cards afresh. Kernels are tried in a child process."""
    tests = host.versions, host.threads, host.memory, host.kernel_cache, host.extras
    checks = [test() for test in (*tests, host.cpu_kernels)]
    cards = [examine_card(index, fresh=True) for index in range(max(gather_facts().visible, 1))]
    checks += [check for verdict in cards for check in (*verdict.passed, *verdict.obstacles)]
    backend = cards[0].backend
    return DoctorReport("cuda:0" if backend else "cpu", backend or "cpu", tuple(checks))
