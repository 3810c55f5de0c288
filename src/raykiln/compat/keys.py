"""Accounts for another tool's keys: each is honoured, reported as having no effect, or refused.

A key is honoured only by being taken, so one that a translation forgets is reported, not lost.
"""

import difflib
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from raykiln.compat import kinds
from raykiln.errors import RaykilnError

_KIND_OF = {bool: kinds.truth, int: kinds.number, str: kinds.text, tuple: kinds.triple}


@dataclass(frozen=True)
class Key:
    kind: Callable[[Any], Any] = kinds.anything
    default: Any = None
    why: str = "this command does not use it"
    """Why it has no effect if it is not taken, or why it is refused."""
    true_here: tuple[Any, ...] = ()
    """Values that say what raykiln does anyway."""
    strict: bool = False
    """Whether all other values are refused."""


def ineffective(
    why: str, names: str, kind: Callable[[Any], Any] = kinds.anything
) -> dict[str, Key]:
    """Table rows for keys that never have an effect. `names` are parted by spaces."""
    return dict.fromkeys(names.split(), Key(kind, why=why))


def fixed(value: Any, why: str) -> Key:
    """A key that is honoured at `value`, and has no effect at any other."""
    return Key(_KIND_OF[type(value)], value, why, (value,))


def only(*values: Any, why: str = "") -> Key:
    """A key that is refused but for these values, of which the first is the default."""
    return Key(_KIND_OF[type(values[0])], values[0], why, values, strict=True)


def suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name[:100], list(known), 1, 0.8)
    return f" (is it {close[0]}?)" if close else ""


class Keys:
    def __init__(self, table: Mapping[str, Key], source: str) -> None:
        self._table = table
        self._source = source
        self._values: dict[str, Any] = {}
        self._sources: dict[str, str] = {}
        self.no_effect: dict[str, str] = {}
        """The reason, for each key that was given and has not been honoured."""

    def give(self, name: str, value: Any, source: str | None = None) -> None:
        source = source or self._source
        if name not in self._table:
            raise RaykilnError(f"{source}: {name} is unknown{suggestion(name, self._table)}.")
        key = self._table[name]
        shown = reprlib.repr(value)
        try:
            value = key.kind(value)
        except ValueError as error:
            raise RaykilnError(f"{source}: {name} takes {error}, not {shown}.") from error
        if key.strict and value not in key.true_here:
            allowed = " or ".join(map(str, sorted(key.true_here)))
            limit = f", only {allowed}" if allowed else ""
            message = f"{source}: {name} = {shown} is not supported{limit}. {key.why}"
            raise RaykilnError(message.rstrip())
        self._values[name] = value
        self._sources[name] = source
        self.no_effect[name] = key.why
        if value in key.true_here:
            self.take(name)

    def take(self, name: str) -> Any:
        """Honour the key, and give its value or its default."""
        self.no_effect.pop(name, None)
        return self.peek(name)

    def peek(self, name: str) -> Any:
        return self._values.get(name, self._table[name].default)

    def require(self, name: str) -> Any:
        if self.peek(name) is None:
            raise RaykilnError(f"{self._source}: {name} is needed, but is not set.")
        return self.take(name)

    def options(self, **names: str) -> dict[str, Any]:
        """Our options, from the keys that they are paired with."""
        return {option: self.take(name) for option, name in names.items()}

    def take_if_equal(self, name: str, value: Any) -> None:
        """Honour a key that only repeats what is done already."""
        if self.peek(name) == value:
            self.take(name)

    def pass_over(self, why: str, names: str) -> None:
        """Give the reason why these keys have no effect this time."""
        self.no_effect.update({name: why for name in names.split() if name in self._values})

    def refuse(self, name: str, why: str) -> RaykilnError:
        return RaykilnError(f"{self._sources[name]}: {name} is not supported as it is set. {why}")

    @property
    def honoured(self) -> list[str]:
        return [name for name in self._values if name not in self.no_effect]
