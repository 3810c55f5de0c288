"""JNeRF's NeuS configs, which have keys and tasks of their own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raykiln.compat.keys import Key, Keys, fixed, ineffective, only
from raykiln.compat.kinds import path, text, whole
from raykiln.compat.plan import Call
from raykiln.compat.ray_budget import ray_budget
from raykiln.errors import RaykilnError
from raykiln.settings.compat import CompatSettings

_MESH_RESOLUTION = 512

_GRID = "a hash grid takes the place of the networks"
_SAMPLING = "rays are sampled where they cross the surface"
_OPTIMISER = "raykiln keeps its own losses, optimiser and schedule"
_REPORTS = "raykiln saves, logs and previews by the clock"


def _within(prefixes: str, names: str) -> str:
    return " ".join(f"{prefix}.{name}" for prefix in prefixes.split() for name in names.split())


_ENCODERS = _within("encoder", "nerf_pos_encoder nerf_dir_encoder sdf_encoder rendering_encoder")
_NETWORKS = {
    "model.sdf_network": "d_in d_out d_hidden n_layers skip_in multires bias scale "
    "geometric_init weight_norm",
    "model.rendering_network": "d_feature mode d_in d_out d_hidden n_layers weight_norm "
    "multires_view squeeze_out",
    "model.nerf_network": "D W d_in d_in_view multires multires_view output_ch skips use_viewdirs",
}

KEYS = {
    "model.type": only("NeuS"),
    "dataset.type": only("NeuSDataset"),
    "dataset.dataset_dir": Key(path),
    "dataset.render_cameras_name": Key(text, "cameras_sphere.npz"),
    "dataset.object_cameras_name": Key(text, why="the box is fitted to the data"),
    "render.type": only("NeuSRenderer"),
    "optim.type": only("Adam"),
    "base_exp_dir": Key(path),
    "end_iter": Key(whole),
    "batch_size": Key(whole, 512),
    "use_white_bkgd": fixed(True, "what is outside the masks is clear, and is shown on white"),
    **ineffective("the masks are used if the data set has them", "mask_weight"),
    **ineffective(_GRID, _within(_ENCODERS, "type multires input_dims")),
    **ineffective(_GRID, " ".join(map(_within, _NETWORKS, _NETWORKS.values()))),
    **ineffective(
        _SAMPLING, _within("render", "n_samples n_importance n_outside up_sample_steps perturb")
    ),
    **ineffective(_OPTIMISER, "optim.lr optim.eps optim.betas model.variance_network.init_val"),
    **ineffective(_OPTIMISER, "warm_up_end learning_rate_alpha anneal_end igr_weight"),
    **ineffective(
        _REPORTS, "save_freq val_freq val_mesh_freq report_freq validate_resolution_level"
    ),
    **ineffective("JNeRF ignores it too", "recording"),
}


def is_neus(config: Mapping[str, Any]) -> bool:
    return config.get("model.type") == "NeuS"


def neus_call(keys: Keys, task: str, own: CompatSettings) -> Call:
    run: Path = keys.require("base_exp_dir")
    if task == "train":
        return _train(keys, run, own)
    if task != "validate_mesh":
        raise RaykilnError(
            f"NeuS has no --task {task}, only train and validate_mesh. "
            f"`raykiln render {run} --out video.mp4` makes a video."
        )
    out = run / f"meshes_{_MESH_RESOLUTION}" / f"{keys.require('end_iter'):08}.ply"
    return Call("mesh", run, out, {"resolution": _MESH_RESOLUTION, "device": own.device})


def _train(keys: Keys, run: Path, own: CompatSettings) -> Call:
    cameras = keys.take("dataset.render_cameras_name")
    keys.take_if_equal("dataset.object_cameras_name", cameras)
    budget = ray_budget(keys, own, "end_iter", "batch_size")
    options = {"model": "neus", "holdout": 0, **budget, "device": own.device}
    return Call("train", keys.require("dataset.dataset_dir") / cameras, run, options)
