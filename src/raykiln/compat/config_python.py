"""Reads a config that is written in Python from its syntax tree. Nothing in it is executed."""

import ast
import operator
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from raykiln.compat.limits import ConfigError, ReadingLimits
from raykiln.errors import RaykilnError

_MAX_BITS = 64
_MAX_TEXT = 4096
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}


def read_python(path: Path, limits: ReadingLimits) -> dict[str, Any]:
    """The file's top-level names and their values. Tuples become lists."""
    text = limits.read(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except SyntaxError as error:
        raise ConfigError(path, error.lineno or 1, f"this is not Python ({error.msg})") from error
    except (RecursionError, MemoryError, ValueError) as error:
        raise RaykilnError(f"{path} is nested too deeply, or is not text.") from error
    reader = _Reader(path, text, limits)
    for statement in module.body:
        reader.assign(statement)
    return reader.names


class _Reader:
    def __init__(self, path: Path, text: str, limits: ReadingLimits) -> None:
        self.names: dict[str, Any] = {}
        self._path = path
        self._text = text
        self._limits = limits

    def assign(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(ast.Constant(str())):
                pass
            case ast.Assign(targets, node) if all(isinstance(t, ast.Name) for t in targets):
                value = self._value(node, 0)
                for target in targets:
                    self.names[ast.unparse(target)] = self._copy(value, node, 0)
            case _:
                raise self._unreadable(statement)

    def _value(self, node: ast.expr, depth: int) -> Any:
        self._limits.spend(self._path, node.lineno, depth)
        depth += 1
        match node:
            case ast.Constant(None | str() | int() | float() as value):
                return self._bounded(value, node)
            case ast.Name(name):
                if name not in self.names:
                    raise self._error(node, "is not set above this line")
                return self._copy(self.names[name], node, depth)
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item, depth) for item in items]
            case ast.Dict(keys, values):
                names = [key and self._key(key, depth) for key in keys]
                return self._mapping(zip(names, values, strict=True), depth)
            case ast.Call(ast.Name("dict"), bases, keywords):
                entries = [(keyword.arg, keyword.value) for keyword in keywords]
                return self._mapping([*((None, base) for base in bases), *entries], depth)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return self._calculate(node, type(sign), [self._value(operand, depth)])
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                operands = [self._value(left, depth), self._value(right, depth)]
                return self._calculate(node, type(sign), operands)
        raise self._unreadable(node)

    def _key(self, node: ast.expr, depth: int) -> str:
        if isinstance(key := self._value(node, depth), str):
            return key
        raise self._error(node, "is a key, so must be a string")

    def _mapping(self, entries: Iterable[tuple[Any, ast.expr]], depth: int) -> dict[str, Any]:
        """An entry with no key is a dict to take entries from, as with `**`."""
        mapping: dict[str, Any] = {}
        for key, node in entries:
            value = self._value(node, depth)
            if key is None and not isinstance(value, dict):
                raise self._error(node, "is not a dict")
            mapping.update(value if key is None else {key: value})
        return mapping

    def _calculate(self, node: ast.expr, sign: type, operands: list[Any]) -> Any:
        match sign, operands:
            case ast.Add, [str(), str()] | [list(), list()]:
                pass
            case ast.Mult, [list() as items, int() as count]:
                self._limits.spend(self._path, node.lineno, 0, len(items) * max(count, 0))
            case ast.Pow | ast.LShift, [int(), int() as exponent] if exponent > _MAX_BITS:
                raise self._error(node, "is too large")
            case _ if not all(isinstance(operand, int | float) for operand in operands):
                raise self._error(node, "is not arithmetic on numbers")
        try:
            return self._bounded(_OPERATORS[sign](*operands), node)
        except (ArithmeticError, TypeError, ValueError) as error:
            raise self._error(node, f"cannot be worked out: {error.args[-1]}") from error

    def _bounded(self, value: Any, node: ast.expr) -> Any:
        if isinstance(value, complex):
            raise self._error(node, "is not a real number")
        if (isinstance(value, int) and value.bit_length() > _MAX_BITS) or (
            isinstance(value, str) and len(value) > _MAX_TEXT
        ):
            raise self._error(node, "is too large")
        return value

    def _copy(self, value: Any, node: ast.expr, depth: int) -> Any:
        """Each use of a name pays for its whole value, so `a = [a, a]` cannot double for free."""
        self._limits.spend(self._path, node.lineno, depth)
        if isinstance(value, dict):
            return {key: self._copy(item, node, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._copy(item, node, depth + 1) for item in value]
        return value

    def _unreadable(self, node: ast.expr | ast.stmt) -> ConfigError:
        return self._error(
            node,
            "cannot be read, since a config is never executed. It may hold assignments, names, "
            "literals, dict(...), arithmetic and shifts",
        )

    def _error(self, node: ast.expr | ast.stmt, fault: str) -> ConfigError:
        line = self._text.split("\n")[node.lineno - 1].encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        source = line[node.col_offset : end].decode(errors="replace")
        return ConfigError(self._path, node.lineno, f"`{source[:60]}` {fault}")
