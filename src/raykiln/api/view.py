"""Show a model in the browser, or export splats or an octree as a static site.

PyTorch is imported late here: it takes seconds, and the page of an octree does not need it.
"""

import dataclasses
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.api.verbs import verb
from raykiln.errors import RaykilnError
from raykiln.octree.archive import open_archive
from raykiln.settings.view import ViewSettings
from raykiln.viewer.browser import announce
from raykiln.viewer.server import serving
from raykiln.viewer.site import Site, export_site, path_for_commands, tree_site


@dataclass(frozen=True)
class ViewReport:
    url: str | None = None
    """Where the page is served."""
    export: Path | None = None
    """The folder of the static site."""


OnReady = Callable[[ViewReport], None]


@verb(ViewSettings)
def view(model: str | Path, *, on_ready: OnReady | None = None, **options: Any) -> ViewReport:
    """Serve a run, an octree or a splat file until Ctrl-C; with `export`, write a site instead.

    `on_ready` is called as soon as the page can be opened. `options` are those of `raykiln view`.
    """
    path = Path(model)
    settings = ViewSettings(**options)
    on_ready = on_ready or (lambda _: None)
    if not path.exists():
        raise RaykilnError(f"{path} does not exist.")
    if settings.export is not None:
        export = _export_tree if _is_tree(path) else _export_splats
        export(path, Path(settings.export))
        report = ViewReport(export=Path(settings.export))
        on_ready(report)
        return report
    if _is_tree(path):
        return _serve_tree(path, settings, on_ready)
    from raykiln.splats.formats import is_splat_file

    serve = _serve_splat_file if is_splat_file(path) else _serve_run
    return serve(path, settings, on_ready)


def _is_tree(path: Path) -> bool:
    """Any file that is not named as splats are is tried as an octree."""
    if path.is_dir() or path.suffix.lower() == ".npz":
        return not path.is_dir()
    from raykiln.splats.formats import is_splat_file

    return not is_splat_file(path)


def _serve(
    site: Site, settings: ViewSettings, on_ready: OnReady, check: Callable[[], object] | None = None
) -> ViewReport:
    """`check` runs while the page loads."""
    with serving(site, settings.host, settings.port) as url, suppress(KeyboardInterrupt):
        announce(url, settings.browser)
        on_ready(ViewReport(url))
        if check:
            check()
        while True:
            time.sleep(3600)
    return ViewReport(url)


def _serve_tree(path: Path, settings: ViewSettings, on_ready: OnReady) -> ViewReport:
    def check_whole_tree() -> None:
        from raykiln.octree.npz import read_octree

        read_octree(path)

    with open_archive(path) as archive:
        archive.read("data_dim", "iu", ())  # enough to refuse a wrong or cut file at once
        needs_side_file = archive.needs_side_file
    if not needs_side_file:
        site = tree_site(path, path=path_for_commands(path))
        return _serve(site, settings, on_ready, check_whole_tree)
    with _standing_alone(path) as copy:
        return _serve(tree_site(copy, path=path_for_commands(path)), settings, on_ready)


def _serve_splat_file(path: Path, settings: ViewSettings, on_ready: OnReady) -> ViewReport:
    from raykiln.splats.formats import read_splats
    from raykiln.viewer.splat_site import splat_site

    site = splat_site(path, read_splats(path), path=path_for_commands(path))
    return _serve(site, settings, on_ready)


def _serve_run(path: Path, settings: ViewSettings, on_ready: OnReady) -> ViewReport:
    from raykiln.api.crop import with_subject
    from raykiln.api.load import load_model
    from raykiln.runs.folder import RunFolder
    from raykiln.splats.renderer import SplatRenderer
    from raykiln.training.saved import SavedRun
    from raykiln.viewer.live import LiveView
    from raykiln.viewer.splat_site import splat_site
    from raykiln.viewer.status import saved_status

    progress = SavedRun.read(RunFolder(path)).progress
    model = load_model(path, device=settings.device)
    scene_info = with_subject(model)
    if isinstance(model, SplatRenderer):
        scene = dataclasses.replace(model.scene, scene_info=scene_info)
        status = saved_status(path, progress).to_json()
        site = splat_site(path, scene, path=path_for_commands(path), status=status)
        return _serve(site, settings, on_ready)
    with LiveView(path, settings, saved=progress) as live, suppress(KeyboardInterrupt):
        on_ready(ViewReport(live.url))
        live.serve(model, scene_info)
    return ViewReport(live.url)


def _export_splats(path: Path, folder: Path) -> None:
    from raykiln.api.crop import with_subject
    from raykiln.api.load import load_model
    from raykiln.runs.folder import RunFolder
    from raykiln.splats.formats import is_splat_file
    from raykiln.splats.renderer import SplatRenderer
    from raykiln.viewer.splat_site import splat_site

    is_a_model = is_splat_file(path) or RunFolder(path).checkpoint.exists()
    model = load_model(path, device="cpu") if is_a_model else None
    if not isinstance(model, SplatRenderer):
        raise RaykilnError(
            f"--export takes splats or an octree, and {path} holds neither. "
            "Make an octree from a run of a radiance field with `raykiln bake`."
        )
    scene = dataclasses.replace(model.scene, scene_info=with_subject(model))
    export_site(splat_site(path, scene, ".sog"), folder)


def _export_tree(path: Path, folder: Path) -> None:
    with _standing_alone(path) as copy:
        export_site(tree_site(copy), folder)


@contextmanager
def _standing_alone(path: Path) -> Iterator[Path]:
    """The tree as one file that needs no side file, and does not tell where its photos are kept."""
    from raykiln.octree.npz import read_octree, write_octree

    tree = read_octree(path)
    with tempfile.TemporaryDirectory() as scratch:
        if tree.scene_info.data or tree.ndc:
            scene_info = dataclasses.replace(tree.scene_info, data=None)
            path = Path(scratch) / path.name
            write_octree(path, dataclasses.replace(tree, scene_info=scene_info))
        yield path
