"""What the page can fetch, by name: served as it is, or copied into a static site."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from raykiln.errors import RaykilnError
from raykiln.runs.files import replacing, write_json

FORMAT_VERSION = 1
WEB = Path(__file__).with_name("web")
SCENE = "scene.json"
TREE = "scene.npz"
CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
}

Site = dict[str, Path | Callable[[], Any]]
"""A name gives a file, or a function whose result is sent as JSON."""


def page_files() -> Site:
    files = sorted(file for file in WEB.rglob("*") if file.suffix in CONTENT_TYPES)
    return {file.relative_to(WEB).as_posix(): file for file in files}


def describe(path: Path, **details: Any) -> dict[str, Any]:
    """The content of scene.json. It holds the model's name, but not where it is kept."""
    return {"format_version": FORMAT_VERSION, "name": path.absolute().name, **details}


def tree_site(tree: Path) -> Site:
    scene = describe(tree, tree=TREE, bytes=tree.stat().st_size)
    return {SCENE: lambda: scene, TREE: tree, **page_files()}


def export_site(site: Site, folder: Path) -> None:
    """Copy the site into `folder`, over an earlier export but over nothing else."""
    if not _is_export(folder):
        for name in site:
            if (folder / name).exists():
                raise RaykilnError(
                    f"Cannot export to {folder}: that would replace {folder / name}. "
                    "Give an empty or a new folder."
                )
    for name, content in site.items():
        if isinstance(content, Path):
            with replacing(folder / name) as partial:
                shutil.copyfile(content, partial)
        else:
            write_json(folder / name, content())


def _is_export(folder: Path) -> bool:
    scene = folder / SCENE
    return scene.is_file() and f'"tree": "{TREE}"'.encode() in scene.read_bytes()
