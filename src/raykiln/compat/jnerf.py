"""JNeRF's `tools/run_net.py`, as our verbs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from raykiln.compat import jnerf_mip, jnerf_neus, jnerf_svox2
from raykiln.compat.jnerf_config import read_config
from raykiln.compat.jnerf_keys import KEYS
from raykiln.compat.keys import Key, Keys, suggestion
from raykiln.compat.plan import Call, Plan, rounded
from raykiln.errors import RaykilnError
from raykiln.settings.compat import CompatSettings
from raykiln.settings.values import flag

_VIDEO = {"frames": 80, "fps": 28}
_ENCODERS = {
    "NGPNetworks": {"pos": "HashEncoder", "dir": "SHEncoder"},
    "OriginNeRFNetworks": {"pos": "FrequencyEncoder", "dir": "FrequencyEncoder"},
}


class _Model(NamedTuple):
    """How the configs of one of JNeRF's models of novel views are translated."""

    keys: Mapping[str, Key]
    train_call: Callable[[Keys, Path, CompatSettings], Call]
    scored_views: Callable[[Keys], dict[str, Any]]


def _model_of(given: Mapping[str, Any]) -> _Model:
    if jnerf_mip.is_mip(given):
        return _Model(jnerf_mip.KEYS, jnerf_mip.train_call, jnerf_mip.scored_views)
    if jnerf_svox2.is_svox2(given):
        return _Model(jnerf_svox2.KEYS, jnerf_svox2.train_call, jnerf_svox2.scored_views)
    return _Model(KEYS, _train, _scored)


def translate(
    config: Path, task: str, video: Path | None, own: CompatSettings, wants_neus: bool = False
) -> Plan:
    if video and video.suffix != ".mp4":
        raise RaykilnError(f"--save_dir takes the name of an .mp4 file, not {video}.")
    given = read_config(config)
    if jnerf_neus.is_neus(given):
        keys = _sort_keys(given, jnerf_neus.KEYS, config)
        calls = [jnerf_neus.neus_call(keys, task, own)]
    elif wants_neus or task == "validate_mesh":
        raise RaykilnError(
            f"--type mesh and --task validate_mesh are for NeuS, and {config} is not a NeuS "
            "config. `raykiln mesh RUN` makes a mesh of any run."
        )
    else:
        model = _model_of(given)
        keys = _sort_keys(given, model.keys, config)
        calls = _view_calls(keys, task, video, own, model)
    unused = [] if task == "train" else list(map(flag, own.budget))
    unused += ["--save_dir"] if video and task != "render" else []
    flags = dict.fromkeys(unused, "this command does not use it")
    return Plan(calls, keys.honoured, keys.no_effect | flags)


def _view_calls(
    keys: Keys, task: str, video: Path | None, own: CompatSettings, model: _Model
) -> list[Call]:
    run = keys.require("log_dir") / keys.require("exp_name")
    if (checkpoint := keys.take("ckpt_path")) and run not in (checkpoint, checkpoint.parent):
        raise keys.refuse("ckpt_path", f"params.pkl is never read, and the run is always {run}.")

    if task == "render":
        return [Call("render", run, video or run / "demo.mp4", {**_VIDEO, "device": own.device})]
    calls = [model.train_call(keys, run, own)] if task == "train" else []
    return [*calls, _test(model.scored_views(keys), run, own)]


def _sort_keys(given: Mapping[str, Any], table: Mapping[str, Key], config: Path) -> Keys:
    """In a known section an unknown key is a mistake. Outside, it may be the user's variable."""
    keys = Keys(table, str(config))
    sections = {name.partition(".")[0] for name in table if "." in name}
    # The model goes first, so that another model's config is refused for being one.
    for name in sorted(given, key=lambda name: name != "model.type"):
        if name in table or name.partition(".")[0] in sections:
            keys.give(name, given[name])
        else:
            keys.no_effect[name] = f"it is not a key of JNeRF's{suggestion(name, table)}"
    return keys


def _train(keys: Keys, run: Path, own: CompatSettings) -> Call:
    model = keys.take("model.type")
    for role, encoder in _ENCODERS[model].items():
        name = f"encoder.{role}_encoder.type"
        if name in keys.honoured and keys.take(name) != encoder:
            raise keys.refuse(name, f"{model} goes with {encoder}.")
    keys.pass_over(KEYS["loss.delta"].why, "loss.type")
    keys.take_if_equal("loss.type", "HuberLoss" if model == "NGPNetworks" else "MSELoss")

    options = _grid(keys, own) if model == "NGPNetworks" else _network(keys)
    if own.budget:
        keys.pass_over("--seconds or --steps replaces it", "tot_train_steps")
    options |= own.budget or {"steps": keys.require("tot_train_steps")}
    data = keys.require("dataset.train.root_dir")
    return Call("train", data, run, {**_reading(keys), **options, "device": own.device})


def _grid(keys: Keys, own: CompatSettings) -> dict[str, Any]:
    if own.seconds is not None:
        # A batch and a rate that are meant for 40,000 steps would waste a short budget.
        why = "with --seconds, the batch and the rate are chosen for the time"
        keys.pass_over(why, "target_batch_size optim.lr ema.type ema.decay")
        return {}
    return {"learning_rate": _rate(keys), "batch_samples": keys.take("target_batch_size")}


def _network(keys: Keys) -> dict[str, Any]:
    keys.pass_over("the MLP has no occupancy grid", "sampler.type target_batch_size")
    shape = keys.options(nerf_rays="n_rays_per_batch", nerf_depth="model.D", nerf_width="model.W")
    model = {"model": "nerf-sh", "nerf_head": "view", "nerf_sparsity": 0}
    return {**model, **shape, "learning_rate": _rate(keys)}


def _rate(keys: Keys) -> float | None:
    """JNeRF's EMA overwrites the live weights, so it keeps only 1 − decay of each update."""
    if (rate := keys.take("optim.lr")) is None:
        return None
    if not 0 <= (decay := keys.take("ema.decay")) < 1:
        raise keys.refuse("ema.decay", "It must be at least 0, and below 1.")
    return rounded(rate * (1 - decay))


def _reading(keys: Keys) -> dict[str, Any]:
    for name in ("root_dir", "type", "factor", "llffhold"):
        for other in (f"dataset.val.{name}", f"dataset.test.{name}"):
            keys.pass_over("all splits are read as the training split is", other)
            keys.take_if_equal(other, keys.peek(f"dataset.train.{name}"))
    keys.take_if_equal("dataset_dir", keys.peek("dataset.train.root_dir"))
    keys.take_if_equal("dataset_type", keys.peek("dataset.train.type"))
    return {
        "format": "llff" if keys.take("dataset.train.type") == "LLFFDataset" else None,
        **keys.options(downscale="dataset.train.factor", holdout="dataset.train.llffhold"),
    }


def _scored(keys: Keys) -> dict[str, Any]:
    return keys.options(data="dataset.test.root_dir", split="dataset.test.mode")


def _test(options: Mapping[str, Any], run: Path, own: CompatSettings) -> Call:
    def names(view: int) -> dict[str, str]:
        return {"prediction": f"{run.name}_r_{view}.png", "truth": f"{run.name}_gt_{view}.png"}

    return Call("eval", run, run / "test", {**options, "device": own.device}, picture_names=names)
