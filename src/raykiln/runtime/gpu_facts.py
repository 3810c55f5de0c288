"""What can be learnt of a machine's NVIDIA set-up without running anything on the card."""

import importlib.metadata
import os
import platform
import shutil
import subprocess
import sysconfig
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

_NVIDIA = "0x10de"
_DISPLAY_CLASS = "0x03"
_WSL_TOOLS = "/usr/lib/wsl/lib"


@dataclass(frozen=True)
class GpuFacts:
    card: str | None
    """Its name. None if there is no sign of one."""
    driver: str | None
    torch_version: str
    torch_cuda: str | None
    """The CUDA version that PyTorch was built with."""
    architectures: tuple[str, ...]
    """That PyTorch has code for, such as sm_80 and compute_90."""
    visible: int
    """How many cards PyTorch sees."""
    hidden: bool
    """Whether CUDA_VISIBLE_DEVICES is set."""
    capability: tuple[int, int] | None
    triton: str | None
    compiler: bool
    headers: bool
    system: str
    wsl: bool


def gather_facts(index: int = 0) -> GpuFacts:
    card, driver = _ask_driver()
    visible = torch.cuda.device_count() if torch.cuda.is_available() else 0
    capability = None
    if index < visible:
        with suppress(RuntimeError):  # the trials will meet it again, and report it
            card = torch.cuda.get_device_name(index)
            capability = torch.cuda.get_device_capability(index)
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return GpuFacts(
        card=card or ("an NVIDIA card" if _card_on_bus() else None),
        driver=driver,
        torch_version=torch.__version__,
        torch_cuda=torch.version.cuda,
        architectures=tuple(torch.cuda.get_arch_list()),
        visible=visible,
        hidden="CUDA_VISIBLE_DEVICES" in os.environ,
        capability=capability,
        triton=_triton_version() if visible else None,
        compiler=any(map(shutil.which, compilers)),
        headers=(Path(sysconfig.get_path("include")) / "Python.h").exists(),
        system=platform.system(),
        wsl="microsoft" in platform.release().lower(),
    )


def free_bytes(index: int) -> int | None:
    """None if the card cannot be asked."""
    try:
        return torch.cuda.mem_get_info(index)[0]
    except RuntimeError as error:
        return 0 if "out of memory" in str(error) else None


def installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _triton_version() -> str | None:
    """From the module, since PyTorch's nightly builds ship it under other package names."""
    try:
        return importlib.import_module("triton").__version__
    except ImportError:
        return None


def _ask_driver() -> tuple[str | None, str | None]:
    """The first card's name, and the driver's version."""
    tool = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=_WSL_TOOLS)
    if tool:
        query = [tool, "--query-gpu=name,driver_version", "--format=csv,noheader"]
        with suppress(OSError, subprocess.SubprocessError, ValueError):
            lines = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True)
            card, driver = lines.stdout.partition("\n")[0].rsplit(",", 1)
            return card.strip(), driver.strip()
    return None, None


def _card_on_bus() -> bool:
    """Linux lists a card whether or not it has a driver."""
    for device in Path("/sys/bus/pci/devices").glob("*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
            if vendor == _NVIDIA and kind.startswith(_DISPLAY_CLASS):
                return True
    return False
