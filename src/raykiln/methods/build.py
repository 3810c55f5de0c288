"""Makes a model: a new one for a scene, or the one that a checkpoint holds."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from raykiln.data.pixels import PixelStore
from raykiln.methods.nerf.method import NerfModel, nerf_design
from raykiln.methods.ngp.defaults import Effort, choose_recipe
from raykiln.methods.ngp.field import GridField, GridShField
from raykiln.methods.ngp.method import GridModel
from raykiln.protocols import SceneInfo
from raykiln.runtime.devices import Compute
from raykiln.settings.train import ModelSettings
from raykiln.volume.field import Field
from raykiln.volume.hull import Silhouettes, cells_in_view, fit_bounds
from raykiln.volume.marched import MarchedModel
from raykiln.volume.model import Model
from raykiln.volume.occupancy import numbered
from raykiln.volume.recipe import Recipe


def new_model(
    settings: ModelSettings,
    scene_info: SceneInfo,
    store: PixelStore,
    near: float,
    effort: Effort,
    compute: Compute,
    field: Field | None,
) -> tuple[Model, dict[str, Any]]:
    """An untrained model, and the JSON from which `open_model` makes its like."""
    silhouettes = Silhouettes(store) if store.has_alpha else None
    fitted = silhouettes and fit_bounds(silhouettes, scene_info.bounds)
    if fitted:
        scene_info = dataclasses.replace(scene_info, bounds=fitted)
    if settings.model == "nerf-sh" and field is None:
        design = nerf_design(settings)
        return NerfModel(design, scene_info, compute), design
    recipe = choose_recipe(settings, scene_info, near, effort)
    resolution = recipe.marching.resolution
    if silhouettes and fitted:
        possible = silhouettes.carve(fitted, resolution) > 0
    else:
        possible = cells_in_view(scene_info.cameras, scene_info.bounds, resolution)
    model = _marched(recipe, numbered(possible), scene_info, compute, field)
    return model, {"kind": "marched", "recipe": recipe.to_json()}


def open_model(
    design: Mapping[str, Any],
    state: Mapping[str, Tensor],
    scene_info: SceneInfo,
    compute: Compute,
    field: Field | None,
) -> Model:
    model: Model
    with torch.random.fork_rng(devices=[]):
        if design["kind"] == "nerf":
            model = NerfModel(design, scene_info, compute)
        else:
            recipe = Recipe.from_json(design["recipe"])
            model = _marched(recipe, state["occupancy.cells"], scene_info, compute, field)
    model.load_state_dict(state)
    return model


def _marched(
    recipe: Recipe, cells: Tensor, scene_info: SceneInfo, compute: Compute, field: Field | None
) -> MarchedModel:
    if field is not None:
        return MarchedModel(field, recipe, cells, scene_info, compute)
    kind = GridField if recipe.field.sh_degree is None else GridShField
    field = kind(recipe.field, scene_info.bounds, len(scene_info.cameras), compute)
    model = MarchedModel if compute.backend == "reference" else GridModel
    return model(field, recipe, cells, scene_info, compute)
