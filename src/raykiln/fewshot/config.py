"""TRIDENT's JSON configs, as our settings."""

import dataclasses
import difflib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

from raykiln.errors import RaykilnError
from raykiln.runs.files import read_json
from raykiln.runtime.progress import warn
from raykiln.settings.fewshot import FewshotSettings, TridentRecipe
from raykiln.settings.values import flag

DATASETS = ("omniglot", "miniimagenet", "tiered", "cub", "cifarfs", "primitives")

_OPTION_OF_KEY = {
    "n_ways": "ways",
    "k_shots": "shots",
    "q_shots": "queries",
    "inner_adapt_steps_train": "inner_steps",
    "inner_lr": "inner_rate",
    "meta_lr": "learning_rate",
    "meta_batch_size": "meta_batch",
    "iterations": "steps",
    "order": "first_order",
    "device": "device",
}
_KINDS: dict[str, Any] = {
    **get_type_hints(TridentRecipe),
    **{key: get_type_hints(FewshotSettings)[name] for key, name in _OPTION_OF_KEY.items()},
    **dict.fromkeys(("meta_batch_size", "iterations", "inner_adapt_steps_test"), int),
    **dict.fromkeys(("dataset", "root", "reconstr", "variant"), str),
    "task_adapt": bool,
}
_UNUSED = (
    *("experiment", "download", "model_path", "times", "extra"),
    *("inner_adapt_steps_val", "batch_size"),
)
_PAPER_DEFAULTS = {
    "q_shots": 10,
    "inner_adapt_steps_train": 5,
    "inner_lr": 0.001,
    "meta_lr": 0.0001,
    "meta_batch_size": 20,
    "beta_l": 1.0,
}
_DESCRIPTIONS = {int: "a whole number", float: "a number", bool: "True or False", str: "text"}


@dataclass(frozen=True)
class Config:
    options: dict[str, Any]
    """Fields of FewshotSettings."""
    recipe: TridentRecipe
    root: Path | None


def read_config(path: Path) -> Config:
    entries = read_json(path)
    if not isinstance(entries, dict):
        raise RaykilnError(f'{path} must hold a JSON object, such as {{"n_ways": 5}}.')
    values: dict[str, Any] = dict(_PAPER_DEFAULTS)
    for key, value in entries.items():
        if key in _KINDS and value is not None:
            values[key] = _convert(path, key, value)
        elif key not in _KINDS and key not in _UNUSED:
            near = "".join(f" Is it {k}?" for k in difflib.get_close_matches(key, _KINDS, 1))
            warn(f"{path}: ignoring the unknown key {key!r}.{near}")

    options = {name: values[key] for key, name in _OPTION_OF_KEY.items() if key in values}
    options |= {"warm_start": 0.0, "attfex": "pooled" if values.get("task_adapt", True) else "off"}
    dataset = values.get("dataset", "").lower()
    if dataset in DATASETS:
        options["images"] = images_of(dataset)
    elif dataset:
        warn(f"{path}: the dataset {dataset!r} is none of {', '.join(DATASETS)}, so it is ignored.")
    values.setdefault("variant", _variant(dataset, values.get("k_shots", 1)))
    names = [field.name for field in dataclasses.fields(TridentRecipe)]
    try:
        FewshotSettings(**options)
        recipe = TridentRecipe(**{name: values[name] for name in names if name in values})
    except RaykilnError as error:
        keys = {flag(_OPTION_OF_KEY.get(key, key)): key for key in values}
        option, complaint = str(error).split(" ", 1)
        raise RaykilnError(f"{path}: {keys[option]} {complaint}") from error
    return Config(options, recipe, Path(values["root"]).expanduser() if "root" in values else None)


def images_of(dataset: str) -> str:
    return "drawings" if dataset == "omniglot" else "photos"


def _variant(dataset: str, shots: int) -> str:
    if dataset == "tiered":
        return "tiered-1-shot" if shots == 1 else "tiered-5-shot"
    if dataset == "miniimagenet" and shots > 1:
        return "mini-5-shot"
    return "omniglot" if dataset == "omniglot" else "standard"


def _convert(path: Path, key: str, value: Any) -> Any:
    """These files quote their booleans, and sometimes their numbers."""
    kind = _KINDS[key]
    text = str(value).strip()
    try:
        if kind is bool:
            return {"true": True, "false": False}[text.lower()]
        if kind is str and isinstance(value, str):
            return text
        if kind is float or (kind is int and float(text).is_integer()):
            return kind(float(text))
    except (KeyError, ValueError):
        pass
    raise RaykilnError(f"{path}: {key} must be {_DESCRIPTIONS[kind]}, not {value!r}.")
