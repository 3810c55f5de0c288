"""Where compiled kernels are kept between runs.

Numba notices a change only in a kernel's own file. So each file's kernels go in a folder that is
named by a hash of that file and of all that it imports, directly or not.
"""

import dis
import functools
import hashlib
import importlib.util
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from modulefinder import ModuleFinder
from pathlib import Path
from types import CodeType
from typing import Any

import numba
from numba.core import caching

from raykiln.runtime.cache import cache_folder
from raykiln.runtime.progress import warn

HOST_ONLY = ("raykiln.runtime", "raykiln.settings", "raykiln.errors")
"""No kernel takes a function or a number from these, so an edit there recompiles nothing."""

_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_DAMAGE = (OSError, EOFError, pickle.UnpicklingError)


def sources_of(module: str, root: Path) -> dict[str, Path]:
    """The files of `module` and of all that it imports from its own package, which is in `root`."""
    package = module.partition(".")[0]
    found: dict[str, Path] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name in found or name.partition(".")[0] != package or name.startswith(HOST_ONLY):
            continue
        if path := _file_of(name, root):
            found[name] = path
            waiting += _imported_by(name, path)
    return found


@functools.cache
def _file_of(module: str, root: Path) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)


@functools.cache
def _imported_by(module: str, path: Path) -> list[str]:
    """Read from the bytecode, where every form of import looks alike, and no parsing is needed."""
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    code = SourceFileLoader(module, str(path)).get_code(module)
    assert code
    names = []
    for kind, arguments in _statements(code):
        if kind == "store":
            continue
        level = arguments[0] if kind == "relative_import" else 0
        members, name = arguments[-2:]
        name = importlib.util.resolve_name("." * level + name, package)
        names += [name, *(f"{name}.{member}" for member in members or ())]
    return names


def _statements(code: CodeType) -> Iterator[Any]:
    if _IMPORT_NAME in code.co_code[::2]:
        yield from ModuleFinder().scan_opcodes(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _statements(constant)


@functools.cache
def _folder_for(module: str, file: str) -> Path:
    root = Path(file).parents[module.count(".")]
    sources = {module: Path(file), **sources_of(module, root)}
    digest = hashlib.sha256(str(bool(numba.config.BOUNDSCHECK)).encode())
    for name in sorted(sources):
        digest.update(sources[name].read_bytes())
    return cache_folder("kernels") / digest.hexdigest()[:16]


class _OnlyInOurFolder(caching.CompileResultCacheImpl):
    """Numba would otherwise fall back on the package's own folder, where no hash guards it."""

    _locator_classes = (caching.UserProvidedCacheLocator,)


class _ForgivingCache(caching.FunctionCache):
    """A cache that is damaged or full costs a compile, and never fails a command."""

    _impl_class = _OnlyInOurFolder

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except _DAMAGE:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except _DAMAGE:
            _warn_unwritable()


def cache_for(function: Callable[..., Any]) -> Any:
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_folder_for(function.__module__, function.__code__.co_filename))
    try:
        return _ForgivingCache(function)
    except RuntimeError:  # how Numba says that it has nowhere to write
        _warn_unwritable()
        return caching.NullCache()
    finally:
        numba.config.CACHE_DIR = users_folder


@functools.cache
def _warn_unwritable() -> None:
    warn(
        f"Cannot write to {cache_folder('kernels')}, so every command compiles its kernels again. "
        "Set RAYKILN_CACHE to a folder that you can write to."
    )
