"""Makes a model: a new one for a scene, or the one that a checkpoint holds."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from raykiln.data.pixels import PixelStore
from raykiln.models.defaults import Effort, choose_recipe
from raykiln.models.field import Field
from raykiln.models.grid_field import GridField, GridShField
from raykiln.models.grid_model import GridModel
from raykiln.models.hull import Silhouettes, cells_in_view, fit_bounds
from raykiln.models.marched import MarchedModel
from raykiln.models.model import Model
from raykiln.models.nerf import NerfModel, nerf_design
from raykiln.models.occupancy import numbered
from raykiln.models.recipe import Recipe
from raykiln.models.renderer import Staging
from raykiln.runtime.devices import Compute
from raykiln.settings.train import ModelSettings


def new_model(
    settings: ModelSettings,
    staging: Staging,
    store: PixelStore,
    near: float,
    effort: Effort,
    compute: Compute,
    field: Field | None,
) -> tuple[Model, dict[str, Any]]:
    """An untrained model, and the JSON from which `open_model` makes its like."""
    silhouettes = Silhouettes(store) if store.has_alpha else None
    fitted = silhouettes and fit_bounds(silhouettes, staging.bounds)
    if fitted:
        staging = dataclasses.replace(staging, bounds=fitted)
    if settings.model == "nerf-sh" and field is None:
        design = nerf_design(settings)
        return NerfModel(design, staging, compute), design
    recipe = choose_recipe(settings, staging, near, effort)
    resolution = recipe.marching.resolution
    if silhouettes and fitted:
        possible = silhouettes.carve(fitted, resolution) > 0
    else:
        possible = cells_in_view(staging.cameras, staging.bounds, resolution)
    model = _marched(recipe, numbered(possible), staging, compute, field)
    return model, {"kind": "marched", "recipe": recipe.to_json()}


def open_model(
    design: Mapping[str, Any],
    state: Mapping[str, Tensor],
    staging: Staging,
    compute: Compute,
    field: Field | None,
) -> Model:
    model: Model
    with torch.random.fork_rng(devices=[]):
        if design["kind"] == "nerf":
            model = NerfModel(design, staging, compute)
        else:
            recipe = Recipe.from_json(design["recipe"])
            model = _marched(recipe, state["occupancy.cells"], staging, compute, field)
    model.load_state_dict(state)
    return model


def _marched(
    recipe: Recipe, cells: Tensor, staging: Staging, compute: Compute, field: Field | None
) -> MarchedModel:
    if field is not None:
        return MarchedModel(field, recipe, cells, staging, compute)
    kind = GridField if recipe.field.sh_degree is None else GridShField
    field = kind(recipe.field, staging.bounds, len(staging.cameras), compute)
    model = MarchedModel if compute.backend == "reference" else GridModel
    return model(field, recipe, cells, staging, compute)
