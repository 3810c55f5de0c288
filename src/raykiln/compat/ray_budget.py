"""The budget of a config whose steps are of another size than ours."""

import math
from collections.abc import Mapping
from typing import Any

from raykiln.compat.keys import Keys
from raykiln.settings.compat import CompatSettings

RAYS_PER_STEP = 4096
"""About what one of our steps takes."""


def ray_budget(keys: Keys, own: CompatSettings, steps: str, batch: str) -> Mapping[str, Any]:
    """The user's own, or else as many rays in all as the keys `steps` and `batch` ask for."""
    if own.budget:
        keys.pass_over("--seconds or --steps replaces it", f"{steps} {batch}")
        return own.budget
    return {"steps": math.ceil(keys.require(steps) * keys.take(batch) / RAYS_PER_STEP)}
