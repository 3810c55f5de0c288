"""Splats as a file for other programs, or as a page for other people."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.api.crop import cropped
from raykiln.api.load import load_model
from raykiln.api.splat_units import splats_for_spz, splats_in_world
from raykiln.api.verbs import verb
from raykiln.errors import RaykilnError
from raykiln.protocols import Renderer
from raykiln.runs.files import write_bytes
from raykiln.settings.export import ExportSettings
from raykiln.settings.values import parse_size
from raykiln.splats.cleaning import floaters
from raykiln.splats.formats import FORMATS, suffix_of
from raykiln.splats.gaussians import SplatScene
from raykiln.splats.renderer import SplatRenderer
from raykiln.splats.rounding import Rounding
from raykiln.splats.sight import Sight
from raykiln.splats.size_limit import Encoding, encode_within
from raykiln.viewer.page import page_bytes

_PAGE = ".html"
_PAGE_FORMAT = ".sog"
"""The smallest for its quality."""


@dataclass(frozen=True)
class ExportReport:
    out: Path
    splats: int
    bytes: int
    floaters: int
    """How many were removed."""
    seconds: float


@verb(ExportSettings)
@verb(ExportSettings)
def export(model: str | Path | Renderer, out: str | Path, **options: Any) -> ExportReport:
    """Write a splat run, or a splat file, in the format that `out` ends in.

    `options` are the fields of ExportSettings.
    """
    started = time.perf_counter()
    settings = ExportSettings(**options)
    out = Path(out)
    encoding = _encoding(out, settings)
    splats, rounding, floater_count = _cleaned(_open_splats(model, settings), settings)
    splats = _in_file_units(splats, encoding)
    limit = None if settings.max_size is None else parse_size(settings.max_size, "max_size")
    encoded = encode_within(splats, rounding, encoding, limit)
    write_bytes(out, encoded.content)
    return ExportReport(
        out=out,
        splats=len(encoded.splats),
        bytes=len(encoded.content),
        floaters=floater_count,
        seconds=time.perf_counter() - started,
    )


def _encoding(out: Path, settings: ExportSettings) -> Encoding:
    upright = settings.frame == "upright"
    suffix = suffix_of(out)
    if out.is_dir() or not (suffix or out.suffix.lower() == _PAGE):
        raise RaykilnError(
            f"--out takes a file that ends in {', '.join(FORMATS)} or {_PAGE}, not {out}."
        )
    if suffix and settings.title is not None:
        raise RaykilnError(f"Only a page has a --title. Give an {_PAGE} file as --out.")
    if suffix:
        return Encoding(suffix, upright)
    title = settings.title or out.stem
    return Encoding(_PAGE_FORMAT, upright, lambda file: page_bytes(file, _PAGE_FORMAT, title))


def _open_splats(source: str | Path | Renderer, settings: ExportSettings) -> SplatRenderer:
    model = load_model(source, device=settings.device, backend=settings.backend)
    if not isinstance(model, SplatRenderer):
        name = source if isinstance(source, str | Path) else "this model"
        raise RaykilnError(
            f"export needs splats, which {name} does not hold. Train with --model splat. "
            "`raykiln mesh`, `bake` and `view --export` take the other models."
        )
    part, scene_info = cropped(model, settings)
    assert isinstance(part, SplatRenderer)
    return SplatRenderer(SplatScene(part.scene.splats, scene_info), model.compute)


def _cleaned(model: SplatRenderer, settings: ExportSettings) -> tuple[SplatRenderer, Rounding, int]:
    """The splats to write, how much each matters, and the number of floaters that were removed."""
    if not model.scene_info.cameras:
        return model, Rounding.by_footprint(model.scene.splats), 0
    sight = Sight.measure(model)
    if settings.keep_floaters:
        return model, sight.rounding(model), 0
    is_kept = ~floaters(model, sight)
    clean = model.select(is_kept)
    return clean, sight.select(is_kept).rounding(clean), int((~is_kept).sum())


def _in_file_units(model: SplatRenderer, encoding: Encoding) -> SplatRenderer:
    scene = model.scene if encoding.upright else splats_in_world(model.scene)
    if encoding.suffix == ".spz":
        scene = splats_for_spz(scene, may_scale=encoding.upright)
    return model if scene is model.scene else SplatRenderer(scene, model.compute)
