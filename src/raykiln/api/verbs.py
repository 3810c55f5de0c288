"""What makes a function one of the public verbs."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from raykiln.settings.values import require_known

Arguments = ParamSpec("Arguments")
Report = TypeVar("Report")


def verb(*settings: type) -> Callable[[Callable[Arguments, Report]], Callable[Arguments, Report]]:
    """Say that a function's `**options` are the fields of these dataclasses.

    Its signature then names each one, for `help`, for notebooks and for `raykiln/__init__.pyi`,
    and any other keyword gets a plain message.
    """

    def decorate(function: Callable[Arguments, Report]) -> Callable[Arguments, Report]:
        signature = _spelt_out(inspect.signature(function), settings)

        @functools.wraps(function)
        def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Report:
            require_known(options, signature.parameters)
            return function(*arguments, **options)

        vars(checked)["__signature__"] = signature
        return checked

    return decorate


def _spelt_out(signature: inspect.Signature, settings: tuple[type, ...]) -> inspect.Signature:
    parameters: dict[str, Any] = {
        name: parameter
        for name, parameter in signature.parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD
    }
    for kind in settings:
        for field in dataclasses.fields(kind):
            option = inspect.Parameter(
                field.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=field.default,
                annotation=field.type,
            )
            parameters.setdefault(field.name, option)
    return signature.replace(parameters=list(parameters.values()))
