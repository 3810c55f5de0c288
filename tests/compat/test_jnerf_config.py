import ast
import runpy
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from raykiln.compat.config_python import read_python
from raykiln.compat.jnerf_config import read_config
from raykiln.compat.limits import ReadingLimits
from raykiln.errors import RaykilnError


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def as_lists(value):
    if isinstance(value, dict):
        return {key: as_lists(item) for key, item in value.items()}
    return list(map(as_lists, value)) if isinstance(value, list | tuple) else value


MORE_PYTHON = """
a = b = -2 ** 2 + 7 // 2 % 3
c = dict({"x": 1}, **{"y": a}, z=[0.5] * 3 + [b])
d = {**c, "x": (1 << 20) >> 3, "s": "two" 'parts'}
a = a * 2
"""


@pytest.mark.parametrize("name", ["ngp_base.py", "ngp_fox.py", "more.py"])
def test_python_is_read_as_python_would_run_it(name):
    write("more.py", MORE_PYTHON)
    run = {key: value for key, value in runpy.run_path(name).items() if not key.startswith("__")}
    assert read_python(Path(name), ReadingLimits()) == as_lists(run)


SIGNS = st.sampled_from(["+", "-", "*", "/", "//", "%", "**", "<<", ">>"])
SUMS = st.recursive(
    st.sampled_from(["0", "3", "-2", "17", "0.5", "1e3"]),
    lambda inner: st.tuples(inner, SIGNS, inner).map(lambda parts: f"({' '.join(parts)})"),
    max_leaves=5,
)


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(SUMS)
def test_arithmetic_is_pythons_or_is_refused_by_line(expression):
    try:
        value = read_config(write("sum.py", f"x = {expression}"))["x"]
    except RaykilnError as error:
        assert "sum.py, line 1" in str(error)
    else:
        assert repr(value) == repr(eval(compile(ast.parse(expression, mode="eval"), "", "eval")))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("import os", "`import os` cannot be read"),
        ("x = open('proof', 'w')", "never executed"),
        ("x = dict(y=open('proof', 'w'))", "`open('proof', 'w')` cannot"),
        ("x = ().__class__", "never executed"),
        ("x = f'{a}'", "never executed"),
        ("x = [n for n in (1, 2)]", "never executed"),
        ("x = b'bytes'", "never executed"),
        ("a += 1", "never executed"),
        ("a['k'] = 1", "never executed"),
        ("x = y", "`y` is not set"),
        ("x = dict(a)", "is not a dict"),
        ("x = {1: 2}", "must be a string"),
        ("x = (1", "not Python"),
        ("x = 1 / 0", "division by zero"),
        ("x = 1 << -1", "negative shift"),
        ("x = (-1) ** 0.5", "not a real number"),
        ("x = 2.0 ** 1e9", "cannot be worked out"),
        ("x = 1 << 10 ** 12", "too large"),
        ("x = 9 ** 9 ** 9 ** 9", "too large"),
        ("x = (2 ** 60) ** 60", "too large"),
        ("x = 'a' * 10 ** 12", "not arithmetic"),
        ("x = '%999999999999d' % 1", "not arithmetic"),
        ("x = [0] * 10 ** 12", "expands"),
        ("x = [[0] * 5000] * 5000", "expands"),
        ("x = " + "[" * 50 + "]" * 50, "nested"),
        ("a = [a, a];" * 60, "expands"),
        ("a = [a];" * 60, "nested"),
        ("a = 'ab';" + "a = a + a;" * 60, "too large"),
        ("a = 3;" + "a = a * a;" * 60, "too large"),
    ],
    ids=lambda text: text[:24],
)
def test_other_python_is_refused_by_line(line, cause):
    with pytest.raises(RaykilnError, match=r"bad\.py, line 2") as raised:
        read_config(write("bad.py", f"a = 1\n{line}\n"))
    assert cause in str(raised.value)
    assert not Path("proof").exists()


def bomb(form):
    lines = (f"k{n + 1}: &k{n + 1} " + form % ", ".join([f"*k{n}"] * 9) for n in range(12))
    return "\n".join(["k0: &k0 {x: 1}", *lines])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", bomb("[%s]"), "expands"),
        ("a.yaml", bomb("{<<: [%s]}"), "expands"),
        ("a.yaml", "a: &a [*a]", "nested"),
        ("a.yaml", "a: " + "[" * 2000, "nested"),
        ("a.yaml", "a: !!python/object/apply:open [proof, w]", "line 1: the tag python/object"),
        ("a.yaml", "a: 1\na: 2", "line 2: a is set twice"),
        ("a.yaml", "a:\n\tb: 1", "line 2: this is not YAML"),
        ("a.yaml", "a = 1", "key: value"),
        ("a.yaml", "a: \0", "not text"),
        ("a.yaml", "k" * 300 + ": 1", "200 characters"),
        ("a.py", "x = " + "-" * 50_000 + "1", "nested"),
        ("a.py", "x = " + "1+" * 40_000 + "1", "nested"),
        ("a.py", "#" * 200_000, "over the limit"),
        ("a.py", "_base_ = 'a.py'", "circle: a.py -> a.py"),
        ("a.py", "_base_ = 'gone.py'", "no config file at gone.py"),
        ("a.py", "_base_ = 3", "takes a path"),
        ("a.json", "{}", r"\.py or \.yaml"),
    ],
    ids=lambda text: text[:24].replace("\0", ""),
)
def test_a_bad_file_is_explained(name, text, cause):
    with pytest.raises(RaykilnError, match=cause):
        read_config(write(name, text))
    assert not Path("proof").exists()


def test_bases_merge_in_order_with_the_child_last():
    write("bases/first.py", "a = dict(x=1, y=1, z=[1, 2]); b = dict(x=1); c = dict(x=1); d = 1")
    write("bases/second.yaml", "_base_: third.py\na: {y: 5e-4}")
    write("bases/third.py", "c = dict(y=3)")
    child = "_base_ = ['bases/first.py', 'bases/second.yaml']\n"
    child += "a = dict(z=[3]); b = dict(_cover_=True, y=2); d = None"
    merged = {"a.x": 1, "a.y": "5e-4", "a.z": [3], "b.y": 2, "c.x": 1, "c.y": 3}
    assert read_config(write("child.py", child)) == merged


def test_a_circle_of_bases_is_found_by_any_path():
    write("sub/b.yaml", "_base_: ../sub/../a.py")
    with pytest.raises(RaykilnError, match="circle"):
        read_config(write("a.py", "_base_ = 'sub/b.yaml'"))


def test_bases_that_fan_out_are_bounded():
    write("0.py", "")
    for level in range(1, 31):
        last = write(f"{level}.py", f"_base_ = ['{level - 1}.py'] * 9")
    with pytest.raises(RaykilnError, match="more than 32 files"):
        read_config(last)
