"""A program or a script that was written against a release keeps working."""

import ast
import inspect
import json
from pathlib import Path

import pytest

import raykiln
from tests.public.surface import surface
from tests.public.write_stub import STUB, stub_text

RELEASES = sorted(Path(__file__).parent.glob("release-*.json"))
VERBS = [name for name in raykiln.__all__ if name.islower()]
SAME_IN_EFFECT = {  # None is still 30, unless a camera path has a rate of its own
    "/commands/render/fps/default": "None",
    "/signatures/render/fps/default": "None",
}


def broken_promises(then, now, where=""):
    """Names, keys and choices may be added, and what was required may gain a default."""
    if isinstance(then, list):
        return [f"{where} has lost {item}" for item in then if item not in now]
    if not isinstance(then, dict):
        is_kept = then in (now, "required") or SAME_IN_EFFECT.get(where) == now
        return [] if is_kept else [f"{where} was {then}, and is {now}"]
    broken = broken_promises(list(then), now, where)
    for key in then.keys() & now.keys():
        broken += broken_promises(then[key], now[key], f"{where}/{key}")
    for key in now.keys() - then.keys():
        if isinstance(now[key], dict) and now[key].get("default") == "required":
            broken.append(f"{where}/{key} is new, and required")
    return broken


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_released_name_argument_flag_default_and_key_remains(release):
    assert broken_promises(json.loads(release.read_text()), surface()) == []


def test_the_stub_names_every_option_of_every_verb():
    def definitions(text):
        functions = (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
        return {
            node.name: (ast.unparse(node.args), ast.unparse(node.returns)) for node in functions
        }

    stored = definitions(STUB.read_text(encoding="utf-8"))
    assert stored == definitions(stub_text()), "Run: python -m tests.public.write_stub"


@pytest.mark.parametrize("name", VERBS)
def test_no_verb_hides_its_options(name):
    parameters = inspect.signature(getattr(raykiln, name)).parameters.values()
    assert all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters)


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [("train", "second", "seconds"), ("bake", "resoluton", "resolution"), ("render", "ot", "out")],
)
def test_a_misspelt_option_is_named_with_the_one_that_was_meant(name, typed, meant):
    with pytest.raises(raykiln.RaykilnError, match=f"'{typed}'. Did you mean {meant}?") as caught:
        getattr(raykiln, name)("in", "out", **{typed: 1})
    assert isinstance(caught.value, TypeError)
