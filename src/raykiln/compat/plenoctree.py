"""PlenOctrees' commands, as our verbs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykiln.compat.config_yaml import read_yaml
from raykiln.compat.keys import Keys
from raykiln.compat.limits import ReadingLimits
from raykiln.compat.orbit import Orbit, angle_from_intrinsics
from raykiln.compat.plan import Call, Plan, rounded
from raykiln.compat.plenoctree_flags import FLAGS
from raykiln.compat.plenoctree_space import box_of, is_in_ndc, marker_of
from raykiln.errors import RaykilnError
from raykiln.runtime.progress import note
from raykiln.settings.compat import PlenOctreeSettings
from raykiln.settings.values import flag

_NETWORK_OPTIONS = {
    "learning_rate": "lr_init",
    "nerf_depth": "net_depth",
    "nerf_width": "net_width",
    "nerf_rays": "batch_size",
    "nerf_coarse_samples": "num_coarse_samples",
    "nerf_fine_samples": "num_fine_samples",
    "nerf_sparsity": "sparsity_weight",
    "nerf_sparsity_points": "sparsity_npoints",
    "nerf_warm_up_steps": "lr_delay_steps",
    "nerf_warm_up_start": "lr_delay_mult",
}
_SPARSITY_RADIUS = 1.5
"""--nerf-sparsity-length is measured in a box of this radius."""


@dataclass(frozen=True)
class _Job:
    keys: Keys
    own: PlenOctreeSettings
    files: Sequence[Path]

    def call(self, verb: str, source: Path, out: Path | None, **options: Any) -> Call:
        hooks = {name: options.pop(name, None) for name in ("prepare", "picture_names")}
        return Call(verb, source, out, {**options, "device": self.own.device}, **hooks)


def translate(
    action: str, flags: Mapping[str, str], own: PlenOctreeSettings, files: Sequence[Path] = ()
) -> Plan:
    if bool(files) != (action == "compression"):
        raise RaykilnError(f"{files[0]} follows no flag." if files else "Name a tree to compress.")
    keys = _read_keys(action, flags)
    translation, heeded = _ACTIONS[action]
    calls = translation(_Job(keys, own, files))
    given = {*own.budget, *(["fast"] if own.fast else [])}
    unused = {flag(name): "this command does not use it" for name in sorted(given - set(heeded))}
    return Plan(calls, keys.honoured, keys.no_effect | unused)


def _read_keys(action: str, flags: Mapping[str, str]) -> Keys:
    keys = Keys(FLAGS[action], "The command line")
    for name, value in flags.items():
        keys.give(name, value)
    if "config" not in flags:
        return keys
    config = keys.take("config")
    if config.suffix.lower() not in (".yaml", ".yml"):
        config = Path(f"{config}.yaml")
    for name, value in read_yaml(config, ReadingLimits()).items():
        if value is None and name in FLAGS[action]:
            continue
        typed = keys.peek(name) if name in flags else None
        keys.give(name, value, str(config))
        if name in flags and typed != keys.peek(name):
            keys.no_effect[f"--{name}"] = "the config overrides flags, as in PlenOctrees"
    return keys


def _train(job: _Job) -> list[Call]:
    keys = job.keys
    own = job.own
    reading = keys.options(format="dataset", holdout="llffhold")
    if "dataset" not in keys.honoured:
        del reading["format"]
    elif reading["format"] == "llff" and not own.fast:
        raise keys.refuse("dataset", "The MLP needs an isolated subject. Add --fast.")
    sees_direction = keys.take("use_viewdirs")
    keys.pass_over("with use_viewdirs, only extraction uses it", "sh_deg")
    lobes = _lobes(keys)
    degree = None if sees_direction or lobes else max(keys.take("sh_deg"), 0)

    budget = own.budget
    if own.fast:
        model = {"model": "ngp" if sees_direction else "ngp-sh"}
        names = "max_steps lr_final sparsity_length sparsity_radius"
        keys.pass_over("--fast trains a hash grid", " ".join([names, *_NETWORK_OPTIONS.values()]))
    else:
        model = _network(keys, sees_direction)
        keys.pass_over("--seconds or --steps replaces it", "max_steps")
        budget = budget or {"steps": keys.take("max_steps")}
    options = {**reading, "downscale": keys.take("factor") or None, **model}
    options |= {"sh_degree": degree, "sg_lobes": lobes}
    data = keys.require("data_dir")
    run = keys.require("train_dir")
    return [job.call("train", data, run, **options, **budget)]


def _lobes(keys: Keys) -> int | None:
    if (count := keys.take("sg_dim")) <= 0:
        return None
    if keys.take("use_viewdirs") or keys.take("sh_deg") >= 0:
        raise keys.refuse("sg_dim", "It needs use_viewdirs to be false, and sh_deg to be unset.")
    return count


def _network(keys: Keys, sees_direction: bool) -> dict[str, Any]:
    length = keys.take("sparsity_length") * _SPARSITY_RADIUS / keys.take("sparsity_radius")
    return {
        "model": "nerf-sh",
        "nerf_head": "view" if sees_direction else "sh",
        **keys.options(**_NETWORK_OPTIONS),
        "nerf_final_rate": rounded(keys.take("lr_final") / keys.take("lr_init")),
        "nerf_sparsity_length": rounded(length),
    }


def _numbered(view: int) -> dict[str, str]:
    return {"prediction": f"{view:03}.png"}


def _eval(job: _Job) -> list[Call]:
    run = job.keys.require("train_dir")
    if job.keys.take("render_path"):
        return [job.call("render", run, run / "path_renders")]
    data = job.keys.take("data_dir")
    return [job.call("eval", run, run / "test_preds", data=data, picture_names=_numbered)]


def _gen_video(job: _Job) -> list[Call]:
    keys = job.keys
    run = keys.require("train_dir")
    size = keys.take("width"), keys.take("height")
    lens = keys.take("intrin")
    orbit = Orbit(
        size=size,
        angle=angle_from_intrinsics(lens, size[0]) if lens else keys.take("camera_angle_x"),
        **keys.options(views="num_views", elevation="elevation", radius="radius", up="up_axis"),
    )
    folder = run / "video" / f"e{int(-orbit.elevation * 10):03}"
    poses = folder / "poses.json"
    matrices = keys.take("write_poses")

    def prepare() -> None:
        if not run.is_dir():
            raise RaykilnError(f"{run} does not exist.")
        orbit.write(poses, matrices)

    options = {"poses": poses, "size": size, "fps": keys.take("fps"), "prepare": prepare}
    return [job.call("render", run, folder / "video.mp4", **options)]


def _gen_mesh(job: _Job) -> list[Call]:
    keys = job.keys
    run = keys.require("train_dir")
    box = keys.take("c1") + keys.take("c2")
    options = {"resolution": round(max(keys.take("reso"))), "box": box, "level": keys.take("iso")}
    return [job.call("mesh", run, run / "mesh.obj", method="density", **options)]


def _extraction(job: _Job) -> list[Call]:
    keys = job.keys
    tree = keys.take("output")
    _lobes(keys)  # a tree keeps the lobes of its run
    by_weight = keys.take("masking_mode") == "weight"
    options = {
        "resolution": 2 ** int(keys.take("init_grid_depth") + 1),
        "sh_degree": degree if (degree := keys.take("sh_deg")) >= 0 else None,
        "box": box_of(keys),
        "ndc": is_in_ndc(keys) or None,
        "keep": "weight" if by_weight else "density",
    }
    if job.own.fast:
        keys.pass_over("--fast leaves it to raykiln", "samples_per_cell weight_thresh alpha_thresh")
    else:
        threshold = "weight_thresh" if by_weight else "alpha_thresh"
        options |= keys.options(samples="samples_per_cell", threshold=threshold)
    calls = [job.call("bake", keys.require("train_dir"), tree, **options)]
    if keys.take("eval"):
        calls.append(job.call("eval", tree, None, data=keys.take("data_dir")))
    return calls


def _optimization(job: _Job) -> list[Call]:
    keys = job.keys
    has_panorama = keys.peek("dataset") == "llff" and not is_in_ndc(keys)
    surroundings = keys.take("train_dir") if has_panorama else None
    options = {"data": keys.take("data_dir"), "run": surroundings, "seconds": job.own.seconds}
    tree = keys.take("input")
    return [job.call("tune", tree, keys.take("output"), prepare=marker_of(keys, tree), **options)]


def _evaluation(job: _Job) -> list[Call]:
    keys = job.keys
    tree = keys.take("input")
    data = keys.take("data_dir")
    pictures = keys.take("write_images")
    hooks = {"prepare": marker_of(keys, tree), "picture_names": _numbered}
    calls = [job.call("eval", tree, pictures, data=data, **hooks)]
    if video := keys.take("write_vid"):
        poses = keys.require("data_dir") / "transforms_test.json"
        if video.suffix != ".mp4" or not poses.is_file():
            raise keys.refuse("write_vid", f"It takes an .mp4 file, and follows {poses}.")
        calls.append(job.call("render", tree, video, poses=poses))
    return calls


def _compression(job: _Job) -> list[Call]:
    folder = job.keys.take("out_dir")
    overwrite = job.keys.take("overwrite")
    if len({tree.name for tree in job.files}) < len(job.files):
        raise RaykilnError(f"Two of the trees have one name, so would be one file in {folder}.")
    calls = []
    for tree in job.files:
        if (out := folder / tree.name).exists() and not overwrite:
            note(f"Skipping {tree}, since {out} exists. --overwrite replaces it.")
        else:
            calls.append(job.call("compress", tree, out))
    return calls


_ACTIONS: dict[str, tuple[Callable[[_Job], list[Call]], tuple[str, ...]]] = {
    "train": (_train, ("seconds", "steps", "fast")),
    "eval": (_eval, ()),
    "gen_video": (_gen_video, ()),
    "gen_mesh": (_gen_mesh, ()),
    "extraction": (_extraction, ("fast",)),
    "optimization": (_optimization, ("seconds",)),
    "evaluation": (_evaluation, ()),
    "compression": (_compression, ()),
}
"""Each translation, and which of our own options it heeds."""
