"""From facts about a GPU's set-up to what is wrong with it, and what mends that."""

import re
import sys
from dataclasses import dataclass
from typing import Literal

from raykiln.runtime.gpu_facts import GpuFacts

LEAST_FREE_BYTES = 10**9
_LEAST_TRITON = (3, 6)
_LEAST_CAPABILITY = (8, 0)
_LEAST_DRIVER = {11: 450, 12: 525, 13: 580}
"""For each major version of CUDA."""
_PYTORCH_PAGE = "https://pytorch.org/get-started/locally"


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "note", "problem"]
    detail: str
    remedy: str | None = None

    def __str__(self) -> str:
        return f"{self.detail} {self.remedy or ''}".rstrip()


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _install_driver(facts: GpuFacts) -> str:
    if facts.wsl:
        return (
            "Install NVIDIA's newest driver in Windows, none in Linux; then run `wsl --shutdown`."
        )
    if facts.system == "Linux":
        return "Install NVIDIA's newest driver (Ubuntu: `sudo ubuntu-drivers install`) and reboot."
    return "Install NVIDIA's newest driver, from https://www.nvidia.com/drivers."


def _has_code_for(capability: tuple[int, int], architectures: tuple[str, ...]) -> bool:
    """Machine code runs on later cards of its own generation, and PTX on all later cards."""
    for name in architectures:
        built = divmod(_numbers(name)[0], 10)
        if built <= capability and (name.startswith("compute") or built[0] == capability[0]):
            return True
    return False


def device_problem(facts: GpuFacts, index: int) -> Check | None:
    """The first reason why PyTorch could not use the card at all."""
    card = facts.card
    pytorch = f"PyTorch {facts.torch_version}"
    if not facts.visible:
        return _invisible(facts)
    if index >= facts.visible:
        detail = f"There is no card {index}: PyTorch sees {facts.visible}."
        return Check("card", "problem", detail, "`nvidia-smi -L` lists them, from 0.")
    known = facts.torch_cuda and facts.architectures
    if known and facts.capability and not _has_code_for(facts.capability, facts.architectures):
        wanted = "sm_{}{}".format(*facts.capability)
        return Check(
            "architecture",
            "problem",
            f"{pytorch} has no code for {card} ({wanted}), only {', '.join(facts.architectures)}.",
            f"Run `pip uninstall torch`, then install a build with {wanted} from {_PYTORCH_PAGE}.",
        )
    return None


def _invisible(facts: GpuFacts) -> Check:
    card = facts.card
    pytorch = f"PyTorch {facts.torch_version}"
    if not card:
        remedy = f"If there is one: {_install_driver(facts)}" if facts.wsl else None
        return Check("card", "note", "No NVIDIA card was found.", remedy)
    if not facts.driver:
        return Check("driver", "problem", f"No driver answers for {card}.", _install_driver(facts))
    if not facts.torch_cuda:
        return Check(
            "PyTorch build",
            "problem",
            f"{pytorch} is built for CPUs only, though this machine has {card}.",
            f"Run `pip uninstall torch`, then install a CUDA build as {_PYTORCH_PAGE} says.",
        )
    least = _LEAST_DRIVER.get(_numbers(facts.torch_cuda)[0], max(_LEAST_DRIVER.values()))
    if _numbers(facts.driver) < (least,):
        return Check(
            "driver version",
            "problem",
            f"Driver {facts.driver} is too old for {pytorch}, whose CUDA {facts.torch_cuda} "
            f"needs {least}.",
            f"{_install_driver(facts)} Or take a build for an older CUDA from {_PYTORCH_PAGE}.",
        )
    if facts.hidden:
        detail = f"CUDA_VISIBLE_DEVICES hides {card}."
        return Check("card", "note", detail, "To use it, run `unset CUDA_VISIBLE_DEVICES`.")
    return Check(
        "driver",
        "problem",
        f"Driver {facts.driver} sees {card}, but CUDA does not start.",
        "Reboot if the driver was just updated. Start a container with `docker run --gpus all`.",
    )


def memory_problem(free: int | None) -> Check | None:
    if free is None or free >= LEAST_FREE_BYTES:
        return None
    return Check(
        "GPU memory",
        "problem",
        f"The card has {free / 1e9:.2f} GB free, and {LEAST_FREE_BYTES / 1e9:.0f} GB is needed.",
        "`nvidia-smi` lists the programs that hold the rest: close some.",
    )


def triton_problems(facts: GpuFacts) -> list[Check]:
    """Why Triton could not run kernels on a card that PyTorch can use."""
    if not facts.torch_cuda or (facts.capability or _LEAST_CAPABILITY) < _LEAST_CAPABILITY:
        detail = f"The kernels need an NVIDIA card from Ampere (sm_80) on, not {facts.card}."
        return [Check("architecture", "note", detail, "`--backend reference` skips this check.")]
    if not facts.triton and facts.system != "Linux":
        detail = f"Triton is not made for {facts.system}."
        return [Check("Triton", "note", detail, "Run `wsl --install`, and use raykiln in there.")]
    problems = []
    if not facts.triton or _numbers(facts.triton) < _LEAST_TRITON:
        detail = f"The kernels need Triton 3.6 or newer, and found {facts.triton or 'none'}."
        remedy = "Run `pip install --upgrade torch`, which brings its own."
        problems.append(Check("Triton", "problem", detail, remedy))
    if not facts.compiler:
        detail = "Triton builds its launcher with a C compiler, and none was found."
        remedy = "Run `sudo apt install gcc`, or set CC to a compiler."
        problems.append(Check("C compiler", "problem", detail, remedy))
    if not facts.headers:
        detail = "Triton builds its launcher against Python.h, which is missing."
        remedy = f"Run `sudo apt install python3.{sys.version_info.minor}-dev`."
        problems.append(Check("Python headers", "problem", detail, remedy))
    return problems


def wsl_note() -> Check:
    return Check(
        "WSL",
        "note",
        "WSL has little pinned memory. If it runs out, ordinary memory is used.",
        "`wsl --update` in Windows brings the newest GPU support.",
    )
