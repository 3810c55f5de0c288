"""The errors that users see."""

import importlib
from types import ModuleType


class RaykilnError(Exception):
    """A mistake that the user can mend. The message names the file or setting, and the cause."""


class UnknownOption(RaykilnError, TypeError):
    """A keyword that a verb does not take. It is a TypeError too, as Python's own would be."""


class FileInUse(RaykilnError):
    """A file could not be replaced. Windows refuses that while another program has it open."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the work, after it was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RaykilnError(
            f"This needs {module}, which could not be imported ({error}). "
            f'In the raykiln folder, run: pip install ".[{extra}]"'
        ) from error
