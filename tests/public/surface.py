"""Describes the public API, in the form that test_public.py holds later versions to.

python -m tests.public.surface > tests/public/release-N.json
"""

import contextlib
import dataclasses
import importlib
import inspect
import json
import typing
from unittest.mock import patch

import raykiln
from raykiln.cli.main import COMMANDS

_SUBCOMMANDS = {"fewshot": ["train", "eval", "predict"], "plenoctree": ["train"]}


class _Parsed(Exception):
    pass


def _text(default):
    return "required" if default in (dataclasses.MISSING, inspect.Parameter.empty) else str(default)


def _parameters(function):
    return {
        name: {"default": _text(parameter.default)}
        | ({} if parameter.kind is parameter.KEYWORD_ONLY else {"position": position})
        for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items())
        if parameter.kind is not parameter.VAR_KEYWORD
    }


def _keys(report):
    """A report's attributes are its command's JSON keys. Those of nested records are dotted."""
    keys = [key for part in typing.get_args(report) for key in _keys(part)]
    if dataclasses.is_dataclass(report):
        for name, hint in typing.get_type_hints(report).items():
            if not name.startswith("_"):
                keys += [name, *(f"{name}.{key}" for key in _keys(hint))]
    return keys


def _flag(field, hint):
    is_positional = "Positional" in repr(hint)
    while typing.get_origin(hint) is typing.Annotated:
        hint = hint.__origin__
    choices = typing.get_args(hint) if typing.get_origin(hint) is typing.Literal else ()
    flag = {"default": _text(field.default), "positional": is_positional}
    return flag | ({"choices": list(choices)} if choices else {})


def _flags(name, words):
    """Those of the dataclass that the command hands to its parser."""

    def stop(command, **_):
        raise _Parsed(command)

    try:
        with patch("tyro.cli", stop), contextlib.suppress(SystemExit):
            importlib.import_module(f"raykiln.cli.{name}").main(words)
    except _Parsed as parsed:
        (command,) = parsed.args
    hints = typing.get_type_hints(command, include_extras=True)
    return {field.name: _flag(field, hints[field.name]) for field in dataclasses.fields(command)}


def surface():
    exported = {name: getattr(raykiln, name) for name in raykiln.__all__}
    verbs = {name: value for name, value in exported.items() if inspect.isfunction(value)}
    methods = {
        "Camera": raykiln.Camera,
        "Camera.looking_at": raykiln.Camera.looking_at,
        "Field.density": raykiln.Field.density,
        "Field.colour": raykiln.Field.colour,
    }
    commands = [
        [name, *words]
        for name in COMMANDS
        for words in ([[word] for word in _SUBCOMMANDS[name]] if name in _SUBCOMMANDS else [[]])
    ]
    return {
        "names": sorted(exported),
        "signatures": {name: _parameters(value) for name, value in (verbs | methods).items()},
        "reports": {
            name: _keys(typing.get_type_hints(verb)["return"]) for name, verb in verbs.items()
        },
        "commands": {" ".join(words): _flags(words[0], words[1:]) for words in commands},
    }


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
