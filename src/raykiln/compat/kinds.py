"""Converts a key's value, which may be text. A ValueError says what the key takes."""

import math
from pathlib import Path
from typing import Any

_TRUTHS = {
    **dict.fromkeys(["true", "t", "yes", "y", "on", "1"], True),
    **dict.fromkeys(["false", "f", "no", "n", "off", "0"], False),
}


def anything(value: Any) -> Any:
    return value


def truth(value: Any) -> bool:
    if (word := str(value).lower()) not in _TRUTHS:
        raise ValueError("true or false")
    return _TRUTHS[word]


def text(value: Any) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("some text")
    return value


def path(value: Any) -> Path:
    try:
        return Path(text(value)).expanduser()
    except (ValueError, RuntimeError):
        raise ValueError("a path") from None


def number(value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError("a number")


def positive(value: Any) -> float:
    if number(value) <= 0:
        raise ValueError("a number above 0")
    return number(value)


def whole(value: Any) -> int:
    if not number(value).is_integer():
        raise ValueError("a whole number")
    return int(number(value))


def triple(value: Any) -> tuple[float, ...]:
    """From a list, from "x y z", or from one number that stands for all three."""
    items = value if isinstance(value, list) else str(value).split()
    try:
        x, y, z = map(number, items * 3 if len(items) == 1 else items)
    except ValueError:
        raise ValueError("one number or three") from None
    return x, y, z
