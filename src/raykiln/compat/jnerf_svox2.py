"""JNeRF's Plenoxels configs, which it calls svox2."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raykiln.compat import jnerf_keys
from raykiln.compat.keys import Key, Keys, fixed, ineffective, only
from raykiln.compat.kinds import path, whole
from raykiln.compat.plan import Call
from raykiln.settings.compat import CompatSettings

_RAYS_PER_STEP = 8192
"""About what one of our steps takes. A run is given as many rays in all as the config asks for."""

_RATES = "the grid holds log-density and colour before a sigmoid, which need rates of their own"
_SCHEDULE = "raykiln prunes and upsamples at set shares of the budget"
_SAMPLING = "raykiln keeps its own marching"
_ONE_SIZE = "rays are drawn where the error is, not in epochs"
_SHARED = "exp_name log_dir ckpt_path load_ckpt background_color alpha_image"


def _sides(value: Any) -> list[int]:
    """The longest side of each stage's grid."""
    try:
        if value and all(isinstance(stage, list) and len(stage) == 3 for stage in value):
            return [max(map(whole, stage)) for stage in value]
    except (TypeError, ValueError):
        pass
    raise ValueError("a list of sizes such as [[256, 256, 256], [512, 512, 512]]")


def _dataset(split: str) -> dict[str, Key]:
    keys = {
        "type": only("SvoxNeRFDataset"),
        "root": Key(path),
        "split": only("test", "val", "train") if split == "test" else only(split),
        **ineffective(_ONE_SIZE, "epoch_size"),
    }
    return {f"dataset.{split}.{name}": key for name, key in keys.items()}


_RATE_NAMES = " ".join(
    f"lr_{part}{ending}"
    for part in ("sigma", "sh", "basis", "sigma_bg", "color_bg")
    for ending in ("", "_final", "_decay_steps", "_delay_mult", "_delay_steps")
)

KEYS = {
    **{name: jnerf_keys.KEYS[name] for name in [*_SHARED.split(), "dataset_dir", "dataset_type"]},
    **_dataset("train"),
    **_dataset("test"),
    "model.type": only("SparseGrid"),
    "model.basis_dim": fixed(9, "colour always has 9 terms"),
    "reso_list": Key(_sides),
    "n_iters": Key(whole),
    "batch_size": Key(whole, 5000),
    "background_brightness": fixed(1, "transparent pixels are scored and shown on white"),
    **ineffective(_ONE_SIZE, "epoch_size"),
    **ineffective(_RATES, f"{_RATE_NAMES} lr_decay lr_fg_begin_step lr_basis_begin_step"),
    **ineffective(_RATES, "rms_beta init_sigma init_sigma_bg weight_decay_sh weight_decay_sigma"),
    **ineffective(
        "raykiln keeps its own loss and total variation",
        "loss.type lambda_tv lambda_tv_sh tv_sparsity tv_sh_sparsity tv_logalpha tv_contiguous "
        "tv_early_only tv_decay",
    ),
    **ineffective(
        _SCHEDULE,
        "upsamp_every upsample_density_add thresh_type weight_thresh density_thresh "
        "max_grid_elements init_iters",
    ),
    **ineffective(
        _SAMPLING,
        "step_size sigma_thresh stop_thresh near_clip last_sample_opaque use_spheric_clip "
        "enable_random random_sigma_std random_sigma_std_background",
    ),
    **ineffective("the grid starts inside the silhouettes", "model.nosphereinit"),
    **ineffective("raykiln saves, logs and previews by the clock", "eval_every print_every"),
    **ineffective("JNeRF's Plenoxels ignores it too", "model.basis_reso tot_train_steps fp16"),
}


def is_svox2(config: Mapping[str, Any]) -> bool:
    return config.get("model.type") == "SparseGrid"


def train_call(keys: Keys, run: Path, own: CompatSettings) -> Call:
    data = keys.require("dataset.train.root")
    keys.take_if_equal("dataset_dir", data)
    keys.take_if_equal("dataset_type", keys.peek("dataset.train.type"))
    options: dict[str, Any] = {"model": "plenoxels", **own.budget}
    if own.budget:
        keys.pass_over("--seconds or --steps replaces it", "n_iters batch_size")
        keys.pass_over("with --seconds or --steps, the grid is chosen for the budget", "reso_list")
    else:
        rays = keys.require("n_iters") * keys.take("batch_size")
        options["steps"] = math.ceil(rays / _RAYS_PER_STEP)
        if sides := keys.take("reso_list"):
            options["grid_resolution"] = sides[-1]
    return Call("train", data, run, {**options, "device": own.device})


def scored_views(keys: Keys) -> dict[str, Any]:
    """`eval`'s options."""
    return keys.options(data="dataset.test.root", split="dataset.test.split")
