"""Show a run or an octree in the browser, or export an octree as a static site."""

import dataclasses
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from raykiln.api.load import load
from raykiln.errors import RaykilnError
from raykiln.octree.npz import read_octree, write_octree
from raykiln.settings.view import ViewSettings
from raykiln.viewer.browser import announce
from raykiln.viewer.frames import Croppable
from raykiln.viewer.live import LiveView
from raykiln.viewer.server import serving
from raykiln.viewer.site import export_site, tree_site


@dataclass(frozen=True)
class ViewReport:
    url: str | None = None
    """Where the page is served."""
    export: Path | None = None
    """The folder of the static site."""


def view(
    model: str | Path, *, on_ready: Callable[[ViewReport], None] | None = None, **options: Any
) -> ViewReport:
    """Serve a run folder or an octree `.npz` until Ctrl-C; with `export`, write a site instead.

    `on_ready` is called as soon as the page can be opened. The options are ViewSettings' fields.
    """
    path, settings = Path(model), ViewSettings(**options)

    def ready(report: ViewReport) -> ViewReport:
        if on_ready:
            on_ready(report)
        return report

    if settings.export is not None:
        _export(path, Path(settings.export))
        return ready(ViewReport(export=Path(settings.export)))
    if path.is_dir():
        renderer = cast(Croppable, load(path, device=settings.device))
        with LiveView(path, settings) as live:
            report = ready(ViewReport(live.url))
            live.serve(renderer)
        return report
    read_octree(path)  # so that a damaged file is refused here, and not only on the page
    with serving(tree_site(path), settings.host, settings.port) as url:
        announce(url, settings.browser)
        report = ready(ViewReport(url))
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(3600)
    return report


def _export(path: Path, folder: Path) -> None:
    if path.is_dir():
        raise RaykilnError(
            f"--export takes an octree, and {path} is a folder. "
            "Make one from a run with `raykiln bake`."
        )
    tree = read_octree(path)
    with tempfile.TemporaryDirectory() as scratch:
        if tree.staging.data:  # a published file should not tell where its photos are kept
            staging = dataclasses.replace(tree.staging, data=None)
            path = Path(scratch) / path.name
            write_octree(path, dataclasses.replace(tree, staging=staging))
        export_site(tree_site(path), folder)
