"""The site for splats, which the browser draws."""

from pathlib import Path
from typing import Any

from raykiln.splats.formats import encode_splats, suffix_of
from raykiln.splats.gaussians import SplatScene
from raykiln.viewer import coarse
from raykiln.viewer.site import COARSE, SCENE, Site, describe, page_files, scene_json


def splat_site(model: Path, scene: SplatScene, suffix: str = ".ply", **details: Any) -> Site:
    """`scene` is what `model` holds. A file goes out as it is; a run or a folder as `suffix`."""
    content: Path | bytes
    if model.is_file() and (own_suffix := suffix_of(model)):
        suffix = own_suffix
        content = model
        size = model.stat().st_size
    else:
        content = encode_splats(scene, suffix)
        size = len(content)
    name = f"scene{suffix}"
    site: Site = {name: content, **page_files()}
    if preview := coarse.coarse_file(scene, size):
        details["coarse"] = COARSE + coarse.SUFFIX
        site[details["coarse"]] = preview
    staging = scene_json(scene.scene_info)
    description = describe(model, splats=name, bytes=size, staging=staging, **details)
    return {SCENE: lambda: description, **site}
