"""Brings a checkpoint's record up to date, one format version at a time.

A step describes two formats that are in users' hands, so it never changes once it is released, and
it takes no value from the rest of the code.
"""

from collections.abc import Callable
from typing import Any

Record = dict[str, Any]

_MARCHED_CONSTANTS_1 = {
    "shell": 0.5,
    "far": 1000.0,
    "brick": 8,
    "hash_ratio": 1.324717957244746,
    "features_per_level": 4,
    "head_features": 16,
    "head_terms": 16,
    "code_width": 16,
    "max_log_density": 15.0,
}
_NERF_CONSTANTS_1 = {
    "box_radius": 1.5,
    "position_octaves": 10,
    "direction_octaves": 4,
    "skip_layer": 5,
}


def _from_1(kind: str, record: Record) -> Record:
    """Format 2 names a run's method, and holds the constants that format 1 took for granted."""
    if kind != "field":
        return record
    design = record["design"]
    if design["kind"] == "nerf":
        constants = _NERF_CONSTANTS_1
        chosen = {"sh_degree": design["sh_degree"], "learning_rate": design["rate"]}
        design = {"settings": {**design["settings"], **chosen}}
    else:
        constants = _MARCHED_CONSTANTS_1
        design = {"recipe": design["recipe"]}
    return {
        "method": "own-field" if record["own_field"] else record["settings"]["model"],
        "constants": constants,
        "settings": {**record["settings"], "box": None},
        "own_field": record["own_field"],
        "design": design,
        "scene_info": record["staging"],
        "budget": record["budget"],
        "progress": {**record["progress"], "seeding_seconds": 0.0},
    }


_STEPS: dict[int, Callable[[str, Record], Record]] = {1: _from_1}


def migrate(kind: str, record: Record, version: int) -> Record:
    """The record of format `version + 1`, from one of format `version`."""
    return _STEPS[version](kind, record)
