import ast
import importlib
import sys
from pathlib import Path

import numba
import pytest

import raykiln
from raykiln.diagnosis import host
from raykiln.ops.cpu import kernel_cache
from raykiln.ops.cpu.kernel_cache import HOST_ONLY, sources_of

KERNEL = """
from raykiln.ops.cpu.jit import kernel
from toy.helpers import (
    numbers,
)

@kernel
def answer():
    return numbers.VALUE
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A package whose kernel takes a number from a file that it reaches through two others."""
    files = {
        "__init__": "",
        "kernels": KERNEL,
        "helpers/__init__": "",
        "helpers/numbers": "from ..deep import VALUE",
        "deep": "VALUE = 1",
        "unrelated": "",
    }
    (tmp_path / "toy/helpers").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / f"toy/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("RAYKILN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("NUMBA_CACHE_LOCATOR_CLASSES", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "", raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path / "toy"
    kernel_cache._folder_for.cache_clear()


def run_afresh():
    """The toy kernel's answer in what is as good as a new process, and whether it was compiled."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]
    kernel_cache._folder_for.cache_clear()
    answer = importlib.import_module("toy.kernels").answer
    return answer(), not answer.stats.cache_hits


def test_only_an_edit_to_what_a_kernel_imports_compiles_it_again(toy):
    assert run_afresh() == (1, True)
    (toy / "unrelated.py").write_text("VALUE = 3")
    assert run_afresh() == (1, False)
    (toy / "deep.py").write_text("VALUE = 2")
    assert run_afresh() == (2, True)


@pytest.mark.parametrize(
    "statement",
    [
        "import toy.unrelated as other",
        "from toy import deep, unrelated",
        "from . import unrelated",
        "from .unrelated import *",
        "class Late:\n  def use(self):\n    import os, toy.unrelated",
    ],
)
def test_every_form_of_import_is_followed(toy, statement):
    (toy / "user.py").write_text(statement)
    assert "toy.unrelated" in sources_of("toy.user", toy.parent)


def test_no_kernel_can_take_a_number_from_a_file_that_is_not_hashed():
    package = Path(raykiln.__file__).parent
    hashed = {}
    for path in package.rglob("*.py"):
        if "\n@kernel\n" in path.read_text(encoding="utf-8"):
            module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
            hashed |= sources_of(module, package.parent)
    assert {"raykiln.ops.cpu.simd.lanes", "raykiln.geometry.lenses"} < hashed.keys()
    assert not [name for name in hashed if name.startswith(("raykiln.api", "raykiln.ops.cuda"))]
    for path in hashed.values():
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith(HOST_ONLY):
                module = importlib.import_module(node.module)
                # Numba cannot call a plain Python function, but it would compile a constant in.
                assert all(callable(getattr(module, alias.name)) for alias in node.names), path


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_is_reported_and_then_replaced(toy, suffix, kept):
    run_afresh()
    assert host.kernel_cache().status == "ok"
    (path,) = (toy.parent / "cache").rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert "Damaged files: 1" in host.kernel_cache().detail
    assert [run_afresh(), run_afresh()] == [(1, True), (1, False)]
    assert host.kernel_cache().status == "ok"


def test_with_an_unwritable_cache_nothing_is_kept_elsewhere(toy, capsys):
    (toy.parent / "cache").write_text("a file where the folder should be")
    kernel_cache._warn_unwritable.cache_clear()
    assert [run_afresh(), run_afresh()] == [(1, True), (1, True)]
    assert not list(toy.rglob("*.nb[ci]"))
    assert capsys.readouterr().err.count("RAYKILN_CACHE") == 1
    assert host.kernel_cache().status == "problem"
