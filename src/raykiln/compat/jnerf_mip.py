"""JNeRF's Mip-NeRF configs, which run as an anti-aliased hash grid."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raykiln.compat import jnerf_keys
from raykiln.compat.keys import Key, Keys, fixed, ineffective, only
from raykiln.compat.kinds import path, truth, whole
from raykiln.compat.plan import Call
from raykiln.compat.ray_budget import RAYS_PER_STEP, ray_budget
from raykiln.errors import RaykilnError
from raykiln.settings.compat import CompatSettings

_GRID = "Mip-NeRF runs as a hash grid with --antialias, in place of its network"
_SAMPLING = "raykiln fits its sampling to the scene"
_OPTIMISER = "raykiln keeps its own loss, optimiser and schedule"
_ONE_DATA_SET = "all splits are read as the training split is"
_SHARED = "exp_name log_dir tot_train_steps ckpt_path load_ckpt background_color alpha_image"


def _dataset(split: str) -> dict[str, Key]:
    """The type Blender has `root_dir` and `mode`. The others have `data_dir` and `split`."""
    scored = only("test", "val", "train") if split == "test" else only(split)
    keys = {
        "type": only("Blender", "Blenders", "Multicam"),
        **dict.fromkeys(["root_dir", "data_dir"], Key(path, why=_ONE_DATA_SET)),
        **dict.fromkeys(["mode", "split"], scored),
        "batch_size": Key(whole, RAYS_PER_STEP, _SAMPLING),
        **ineffective(_SAMPLING, "preload_shuffle batch_type"),
    }
    return {f"dataset.{split}.{name}": key for name, key in keys.items()}


KEYS = {
    **{name: jnerf_keys.KEYS[name] for name in [*_SHARED.split(), "dataset_dir", "dataset_type"]},
    **_dataset("train"),
    **_dataset("val"),
    **_dataset("test"),
    "disable_integration": Key(truth, False),
    "disable_multiscale_loss": fixed(False, "small pictures always count for more in the loss"),
    "use_viewdirs": fixed(True, "colour always depends on the direction"),
    "white_bkgd": fixed(True, "transparent pixels are scored and shown on white"),
    **ineffective(
        _GRID,
        "model.type net_depth net_width skip_layer net_depth_condition net_width_condition "
        "num_density_channels num_rgb_channels min_deg_point max_deg_point deg_view "
        "density_noise density_bias rgb_padding",
    ),
    **ineffective(
        _SAMPLING,
        "sampler.type num_levels num_samples resample_padding ray_shape lindisp randomized "
        "stop_level_grad near far",
    ),
    **ineffective(
        _OPTIMISER,
        "loss.type coarse_loss_mult optim.type optim.lr optim.eps optim.betas linearlog.type "
        "linearlog.end_lr linearlog.max_steps linearlog.lr_delay_steps linearlog.lr_delay_mult",
    ),
    **ineffective("the device's kernels decide", "fp16 using_fp16"),
    **ineffective(
        "JNeRF's Mip-NeRF ignores it too",
        "hash_func cone_angle_constant near_distance n_rays_per_batch n_training_steps "
        "target_batch_size const_dt",
    ),
}


def is_mip(config: Mapping[str, Any]) -> bool:
    return config.get("model.type") == "MipNerfMLP"


def train_call(keys: Keys, run: Path, own: CompatSettings) -> Call:
    data = _folder(keys, "train")
    if data is None:
        raise RaykilnError("dataset.train needs a root_dir or a data_dir, but has neither.")
    for name in "dataset_dir", "dataset.val.root_dir", "dataset.val.data_dir":
        keys.take_if_equal(name, data)
    kind = keys.take("dataset.train.type")
    keys.take_if_equal("dataset_type", kind)
    budget = ray_budget(keys, own, "tot_train_steps", "dataset.train.batch_size")
    options = {
        "format": "mipnerf" if kind == "Multicam" else None,
        "antialias": None if keys.take("disable_integration") else True,
    }
    return Call("train", data, run, {**options, **budget, "device": own.device})


def scored_views(keys: Keys) -> dict[str, Any]:
    """`eval`'s options."""
    data = _folder(keys, "test")
    splits = {keys.take("dataset.test.mode"), keys.take("dataset.test.split")}
    return {"data": data, "split": min(splits - {"test"}, default="test")}


def _folder(keys: Keys, split: str) -> Path | None:
    return keys.take(f"dataset.{split}.root_dir") or keys.take(f"dataset.{split}.data_dir")
