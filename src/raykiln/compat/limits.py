"""Bounds on the work of reading a config, in which a few lines can describe a vast value."""

from pathlib import Path

from raykiln.errors import RaykilnError
from raykiln.runs.files import read_text

MAX_FILES = 32
MAX_FILE_BYTES = 100_000
MAX_VALUES = 20_000
MAX_DEPTH = 32


class ConfigError(RaykilnError):
    def __init__(self, path: Path, line: int, cause: str) -> None:
        super().__init__(f"{path}, line {line}: {cause}.")


class ReadingLimits:
    """One is shared by a config and all its bases."""

    def __init__(self) -> None:
        self._files = self._values = 0

    def read(self, path: Path) -> str:
        self._files += 1
        if self._files > MAX_FILES:
            raise RaykilnError(f"{path}: _base_ leads to more than {MAX_FILES} files.")
        if not path.is_file():
            raise RaykilnError(f"There is no config file at {path}.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RaykilnError(f"{path} is over the limit of {MAX_FILE_BYTES // 1000} kB.")
        return read_text(path)

    def spend(self, path: Path, line: int, depth: int, values: int = 1) -> None:
        """Call this before making `values` values that lie `depth` levels deep."""
        self._values += values
        if self._values > MAX_VALUES:
            raise ConfigError(path, line, f"the config expands to over {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise ConfigError(path, line, f"this is nested more than {MAX_DEPTH} deep")
