"""Checks and conversions that all settings share."""

import dataclasses
import difflib
import math
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin, get_type_hints

from PIL import ImageColor

from raykiln.errors import RaykilnError, UnknownOption

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i)?)?b?", re.IGNORECASE)
_LARGEST_INTEGER = 10**15
"""Every count up to this is exact as a float."""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def values_of(settings: object, kind: type) -> dict[str, Any]:
    """The fields that `settings` inherits from the dataclass `kind`."""
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(kind)}


def defaults_of(kind: type) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(kind)}


def flag_words(settings: object) -> list[str]:
    """The words of a command line that gives these settings."""
    return flags_for(values_of(settings, type(settings)), defaults_of(type(settings)))


def flags_for(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        if value == defaults[name]:
            continue
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), *map(str, value if isinstance(value, tuple | list) else [value])]
    return words


def require_known(options: Iterable[str], known: Collection[str]) -> None:
    for name in options:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(known)}."
            raise UnknownOption(f"There is no option {name!r}. {hint}")


def parse_size(text: str | int, name: str) -> int:
    """Bytes in a size such as 30MB (powers of 1000) or 2GiB (powers of 1024)."""
    match = _SIZE.fullmatch(str(text).strip())
    if not match or float(match[1]) > _LARGEST_INTEGER:
        raise RaykilnError(f"{flag(name)} takes a size such as 500MB or 2GB, not {text!r}.")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def parse_colour(text: str, name: str) -> tuple[float, float, float]:
    """sRGB from 0 to 1, of a CSS colour."""
    try:
        red, green, blue, *_ = ImageColor.getrgb(text.strip())
    except (AttributeError, ValueError):
        raise RaykilnError(
            f"{flag(name)} takes a colour such as black or '#204060', not {text!r:.40}."
        ) from None
    return min(red / 255, 1), min(green / 255, 1), min(blue / 255, 1)


def require_range(settings: object, name: str, low: float, high: float = math.inf) -> None:
    """Refuse a value outside [low, high], or one that is not finite. None means unset."""
    value = getattr(settings, name)
    if value is None:
        return
    if isinstance(value, str):
        raise RaykilnError(f"{flag(name)} takes a number, not {value!r}.")
    most = min(high, _LARGEST_INTEGER if isinstance(value, int) else sys.float_info.max)
    if max(low, -sys.float_info.max) <= value <= most:
        return
    if isinstance(value, int) and abs(value) > _LARGEST_INTEGER:
        raise RaykilnError(f"{flag(name)} must be from {low:g} to {most:g}.")
    allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
    raise RaykilnError(f"{flag(name)} must be {allowed}, not {value}.")


def require_box(box: Sequence[float] | None) -> None:
    if box is None or (len(box) == 6 and all(0 < box[k + 3] - box[k] < math.inf for k in range(3))):
        return
    raise RaykilnError(
        "--box takes XMIN YMIN ZMIN XMAX YMAX ZMAX, each minimum below its maximum, "
        f"not {' '.join(map(str, box))}."
    )


def require_choices(settings: object) -> None:
    """Hold each Literal field to its choices, which only the command line does by itself."""
    for name, hint in get_type_hints(type(settings)).items():
        if get_origin(hint) is Literal:
            require_one_of(name, getattr(settings, name), get_args(hint))


def require_one_of(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in choices:
        listed = ", ".join(map(str, choices))
        raise RaykilnError(f"{flag(name)} must be one of {listed}, not {value!r}.")
