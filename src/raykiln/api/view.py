"""Show a run or an octree in the browser, or export an octree as a static site.

PyTorch is imported late here: it takes seconds, and the page of an octree does not need it.
"""

import dataclasses
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from raykiln.errors import RaykilnError
from raykiln.octree.archive import open_archive
from raykiln.settings.view import ViewSettings
from raykiln.viewer.browser import announce
from raykiln.viewer.server import serving
from raykiln.viewer.site import export_site, tree_site


@dataclass(frozen=True)
class ViewReport:
    url: str | None = None
    """Where the page is served."""
    export: Path | None = None
    """The folder of the static site."""


OnReady = Callable[[ViewReport], None]


def view(model: str | Path, *, on_ready: OnReady | None = None, **options: Any) -> ViewReport:
    """Serve a run folder or an octree `.npz` until Ctrl-C; with `export`, write a site instead.

    `on_ready` is called as soon as the page can be opened. `options` are those of `raykiln view`.
    """
    path, settings = Path(model), ViewSettings(**options)
    on_ready = on_ready or (lambda _: None)
    if settings.export is None:
        return (_serve_run if path.is_dir() else _serve_tree)(path, settings, on_ready)
    _export(path, Path(settings.export))
    on_ready(report := ViewReport(export=Path(settings.export)))
    return report


def _serve_run(path: Path, settings: ViewSettings, on_ready: OnReady) -> ViewReport:
    from raykiln.api.load import load
    from raykiln.viewer.frames import Croppable
    from raykiln.viewer.live import LiveView

    model = cast(Croppable, load(path, device=settings.device))
    with LiveView(path, settings) as live, suppress(KeyboardInterrupt):
        on_ready(ViewReport(live.url))
        live.serve(model)
    return ViewReport(live.url)


def _serve_tree(path: Path, settings: ViewSettings, on_ready: OnReady) -> ViewReport:
    with open_archive(path) as archive:
        archive.read("data_dim", "iu", ())  # enough to refuse a wrong or cut file at once
    with serving(tree_site(path), settings.host, settings.port) as url, suppress(KeyboardInterrupt):
        announce(url, settings.browser)
        on_ready(ViewReport(url))
        from raykiln.octree.npz import read_octree

        read_octree(path)  # the full check, while the page loads
        while True:
            time.sleep(3600)
    return ViewReport(url)


def _export(path: Path, folder: Path) -> None:
    if path.is_dir():
        raise RaykilnError(
            f"--export takes an octree, and {path} is a folder. "
            "Make one from a run with `raykiln bake`."
        )
    from raykiln.octree.npz import read_octree, write_octree

    tree = read_octree(path)
    with tempfile.TemporaryDirectory() as scratch:
        if tree.scene_info.data:  # a published file should not tell where its photos are kept
            scene_info = dataclasses.replace(tree.scene_info, data=None)
            path = Path(scratch) / path.name
            write_octree(path, dataclasses.replace(tree, scene_info=scene_info))
        export_site(tree_site(path), folder)
