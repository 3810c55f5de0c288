"""Reads a YAML config. Scalars stay text, as flags are, until their key says what they hold.

YAML's own typing would make a string of 5e-4, and the number 7 of a scene named 007.
"""

from pathlib import Path
from typing import Any

import yaml

from raykiln.compat.limits import MAX_DEPTH, ConfigError, ReadingLimits
from raykiln.errors import RaykilnError

_TAG = "tag:yaml.org,2002:"
_PLAIN = {"null", "bool", "int", "float", "str", "timestamp", "seq", "map", "python/tuple"}


class _ShallowLoader(yaml.SafeLoader):
    """The scanner's time grows with the square of the brackets that are open, so stop it early."""

    def fetch_more_tokens(self) -> None:
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_more_tokens()


def read_yaml(path: Path, limits: ReadingLimits) -> dict[str, Any]:
    text = limits.read(path)
    try:
        root = yaml.compose(text, _ShallowLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(path, line, f"this is not YAML ({error.problem})") from error
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise RaykilnError(f"{path} is nested too deeply, or is not text.") from error
    config = _value(root, path, limits, 0) if root else {}
    if not isinstance(config, dict):
        raise RaykilnError(f"{path} is not a config: its lines must be of the form `key: value`.")
    return config


def _value(node: yaml.Node, path: Path, limits: ReadingLimits, depth: int) -> Any:
    """An alias is walked each time that it is used, so the limits bound its expansion."""
    line = node.start_mark.line + 1
    tag = node.tag.removeprefix(_TAG)
    limits.spend(path, line, depth)
    if tag not in _PLAIN:
        raise ConfigError(path, line, f"the tag {tag} is not supported")
    if isinstance(node, yaml.ScalarNode):
        return None if tag == "null" or (node.value, node.style) == ("None", None) else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, path, limits, depth + 1) for item in node.value]

    inherited: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, item in node.value:
        line = key.start_mark.line + 1
        value = _value(item, path, limits, depth + 1)
        if key.tag == f"{_TAG}merge":
            for base in reversed(value if isinstance(value, list) else [value]):
                if not isinstance(base, dict):
                    raise ConfigError(path, line, "<< takes a mapping, or a list of them")
                inherited.update(base)
        elif not isinstance(key, yaml.ScalarNode):
            raise ConfigError(path, line, "a key must be a name")
        elif own.setdefault(key.value, value) != value:
            raise ConfigError(path, line, f"{key.value} is set twice, to different values")
    return inherited | own
