"""Reads a JNeRF config, with its bases, into dotted keys such as `optim.lr`."""

from pathlib import Path
from typing import Any

from raykiln.compat.config_python import read_python
from raykiln.compat.config_yaml import read_yaml
from raykiln.compat.limits import ReadingLimits
from raykiln.errors import RaykilnError

_READERS = {".py": read_python, ".yaml": read_yaml, ".yml": read_yaml}
_MAX_NAME = 200


def read_config(path: Path) -> dict[str, Any]:
    """Keys that are None are left out, since JNeRF reads an absent key as None."""
    return _dotted(_with_bases(path, ReadingLimits(), ()), "", path)


def _with_bases(path: Path, limits: ReadingLimits, heirs: tuple[Path, ...]) -> dict[str, Any]:
    if path.suffix.lower() not in _READERS:
        raise RaykilnError(f"{path} is not a config: its name must end in .py or .yaml.")
    config = _READERS[path.suffix.lower()](path, limits)
    if any(map(path.samefile, heirs)):
        raise RaykilnError(f"_base_ goes in a circle: {' -> '.join(map(str, [*heirs, path]))}.")
    bases = config.pop("_base_", None) or []
    inherited: dict[str, Any] = {}
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, str):
            raise RaykilnError(f"{path}: _base_ takes a path, or a list of paths.")
        inherited = _merged(inherited, _with_bases(path.parent / base, limits, (*heirs, path)))
    return _merged(inherited, config)


def _merged(base: Any, child: Any) -> Any:
    if not isinstance(child, dict):
        return child
    covers = str(child.get("_cover_")).lower() in ("true", "yes", "on", "1")
    merged = dict(base) if isinstance(base, dict) and not covers else {}
    for key, value in child.items():
        if key != "_cover_":
            merged[key] = _merged(merged.get(key), value)
    return merged


def _dotted(config: dict[str, Any], prefix: str, path: Path) -> dict[str, Any]:
    keys = {}
    for name, value in config.items():
        if len(prefix + name) > _MAX_NAME:
            raise RaykilnError(f"{path} has a key of more than {_MAX_NAME} characters.")
        if isinstance(value, dict):
            keys.update(_dotted(value, f"{prefix}{name}.", path))
        elif value is not None:
            keys[prefix + name] = value
    return keys
