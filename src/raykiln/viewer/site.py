"""What the page can fetch, by name: served as it is, or copied into a static site."""

import dataclasses
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raykiln.errors import RaykilnError
from raykiln.runs.files import replacing, write_bytes, write_json

if TYPE_CHECKING:  # it imports PyTorch, which the page of an octree need not wait for
    from raykiln.protocols import SceneInfo

FORMAT_VERSION = 1
WEB = Path(__file__).with_name("web")
SCENE = "scene.json"
TREE = "scene.npz"
COARSE = "coarse"
MAX_CAMERAS = 500
CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
}

Site = dict[str, Path | bytes | Callable[[], Any]]
"""A name gives a file, its bytes, or a function whose result is sent as JSON."""


def page_files() -> Site:
    files = sorted(file for file in WEB.rglob("*") if file.suffix in CONTENT_TYPES)
    return {file.relative_to(WEB).as_posix(): file for file in files}


def describe(model: Path, **details: Any) -> dict[str, Any]:
    """The content of scene.json. It holds the model's name, but not where it is kept."""
    return {"format_version": FORMAT_VERSION, "name": model.absolute().name, **details}


def path_for_commands(model: Path) -> str:
    """From the working folder. A model that is elsewhere gives only its name away."""
    whole = model.absolute()
    if whole.is_relative_to(Path.cwd()) and ".." not in whole.parts:
        return whole.relative_to(Path.cwd()).as_posix()
    return whole.name


def scene_json(scene_info: "SceneInfo") -> dict[str, Any]:
    """What the page needs of it, and nothing that tells where the photos are kept."""
    stride = len(scene_info.cameras) // MAX_CAMERAS + 1
    value = dataclasses.replace(scene_info, cameras=scene_info.cameras[::stride]).to_json()
    return {key: value.get(key) for key in ("bounds", "up", "cameras", "subject", "placement")}


def tree_site(tree: Path, **details: Any) -> Site:
    scene = describe(tree, tree=TREE, bytes=tree.stat().st_size, **details)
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
    # The mark makes the page tell of problems in a visitor's words.
    index = (WEB / "index.html").read_bytes().replace(b"<body ", b'<body class="published" ')
    published: Site = {**site, "index.html": index}
    for name, content in published.items():
        if isinstance(content, bytes):
            write_bytes(folder / name, content)
        elif isinstance(content, Path):
            with replacing(folder / name) as partial:
                shutil.copyfile(content, partial)
        else:
            write_json(folder / name, content())


def _is_export(folder: Path) -> bool:
    scene = folder / SCENE
    return scene.is_file() and bool(re.search(rb'"(tree|splats)": "scene\.', scene.read_bytes()))
