"""Writes raykiln/__init__.pyi, from which editors and type checkers learn each verb's options.

python -m tests.public.write_stub
"""

import inspect
import subprocess
import sys
import types
import typing
from collections.abc import Callable
from pathlib import Path

import raykiln

STUB = Path(raykiln.__file__).with_suffix(".pyi")
_HEADER = "# Written by `python -m tests.public.write_stub`, from the verbs and their settings.\n"


def _spelt(hint, imports):
    """The annotation as source, with what it needs added to `imports`."""
    origin = typing.get_origin(hint)
    parts = typing.get_args(hint)
    if hint in (None, types.NoneType, ...):
        return "..." if hint is ... else "None"
    if origin is typing.Annotated:
        return _spelt(parts[0], imports)
    if origin is typing.Literal:
        imports.add("from typing import Literal")
        return f"Literal[{', '.join(map(repr, parts))}]"
    if origin in (typing.Union, types.UnionType):
        return " | ".join(_spelt(part, imports) for part in parts)
    if origin is Callable:
        arguments = ", ".join(_spelt(part, imports) for part in parts[0])
        return f"{_spelt(origin, imports)}[[{arguments}], {_spelt(parts[1], imports)}]"
    if origin:
        return f"{_spelt(origin, imports)}[{', '.join(_spelt(part, imports) for part in parts)}]"
    if hint.__module__ != "builtins" and hint.__name__ not in raykiln.__all__:
        imports.add(f"from {hint.__module__.partition('._')[0]} import {hint.__name__}")
    return hint.__name__


def _definition(name, verb, imports):
    signature = inspect.signature(verb)
    words = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        hint = parameter.annotation
        if hint == Path | None:  # the command line's type; a program may give a string
            hint = str | hint
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        words.append(f"{parameter.name}: {_spelt(hint, imports)}{default}")
    result = _spelt(signature.return_annotation, imports)
    return f'def {name}({", ".join(words)}) -> {result}:\n    """{verb.__doc__}"""\n'


def stub_text():
    imports = set()
    definitions = []
    for name in raykiln.__all__:
        value = getattr(raykiln, name)
        if inspect.isfunction(value):
            definitions.append(_definition(name, value, imports))
        else:
            imports.add(f"from {value.__module__} import {name} as {name}")
    return "\n".join([_HEADER, *sorted(imports), "", *definitions])


if __name__ == "__main__":
    STUB.write_text(stub_text(), encoding="utf-8")
    for action in (["check", "--select", "I", "--fix"], ["format"]):
        subprocess.run([sys.executable, "-m", "ruff", *action, "--quiet", STUB], check=True)
