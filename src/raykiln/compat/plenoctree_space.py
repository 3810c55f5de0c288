"""The space that PlenOctrees' flags give a tree: the world or NDC, and a box in it."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path

from raykiln.compat.keys import Keys
from raykiln.compat.plan import rounded
from raykiln.octree.archive import open_archive, side_file_of
from raykiln.runs.files import replacing
from raykiln.runtime.progress import note


def is_in_ndc(keys: Keys) -> bool:
    return keys.peek("dataset") == "llff" and not keys.take("spherify")


def box_of(keys: Keys) -> tuple[float, ...] | None:
    """For `bake --box`. None leaves it to be fitted."""
    low_z, high_z = keys.take("z_min"), keys.take("z_max")
    cut = "z_min" if low_z is not None else "z_max" if high_z is not None else None
    # With spherify, the flags are in a turned and scaled world of PlenOctrees' own.
    is_moved = keys.peek("dataset") == "llff" and not is_in_ndc(keys)
    is_known = not (keys.take("bbox_from_data") or is_moved)
    if cut and not is_known:
        raise keys.refuse(cut, "It cuts the box of center and radius, which is not used here.")
    if not cut and (keys.take("autoscale") or not is_known):
        keys.pass_over("the box is fitted to the subject", "center radius bbox_scale bbox_cube")
        return None
    if cut and is_in_ndc(keys):  # a tree in NDC is always fitted within its box
        keys.take("autoscale")
    elif cut:
        keys.pass_over("with z_min or z_max, the box is that of center and radius", "autoscale")
    radii = [radius * keys.take("bbox_scale") for radius in keys.take("radius")]
    radii = [max(radii)] * 3 if keys.take("bbox_cube") else radii
    sides = list(zip(keys.take("center"), radii, strict=True))
    box = [centre + sign * radius for sign in (-1, 1) for centre, radius in sides]
    box[2] = max(box[2], -math.inf if low_z is None else low_z)
    box[5] = min(box[5], math.inf if high_z is None else high_z)
    return tuple(map(rounded, box))


def marker_of(keys: Keys, tree: Path) -> Callable[[], None] | None:
    """PlenOctrees' own tree does not say that it is in NDC. This gives it a side file that does."""
    if not is_in_ndc(keys) or keys.peek("data_dir") is None:
        return None
    poses = keys.peek("data_dir") / "poses_bounds.npy"

    def mark() -> None:
        with open_archive(tree) as archive:
            if not archive.is_foreign or archive.needs_side_file or not poses.is_file():
                return
        with replacing(side_file_of(tree)) as partial:
            shutil.copyfile(poses, partial)
        note(f"Copied {poses} to {side_file_of(tree)}, which says that the tree is in NDC.")

    return mark
