"""Every flag of PlenOctrees' commands, and what becomes of it. Defaults are PlenOctrees' own."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from raykiln.compat.keys import Key, fixed, ineffective, only
from raykiln.compat.kinds import number, path, positive, text, triple, truth, whole
from raykiln.errors import RaykilnError

_BOUNDS = "the bounds are fitted to the data"
_CADENCE = "raykiln saves, logs and batches on its own schedule"
_RENDERER = "octrees have one rule of rendering"
_TUNER = "tuning has its own optimiser and validation, and stops by itself or at --seconds"
_QUANTISER = "raykiln prunes and quantises by what the cameras see; see `raykiln compress`"

_SHARED = {
    "config": Key(path),
    "train_dir": Key(path),
    "data_dir": Key(path),
    "dataset": only("blender", "nsvf", "llff"),
    "factor": Key(whole),
    "llffhold": Key(whole),
    "white_bkgd": fixed(True, "transparent pixels are scored and shown on white"),
    "image_batching": fixed(True, "a batch is always drawn from all the images"),
    "model": only("nerf"),
    "use_viewdirs": Key(truth, True),
    "sh_deg": Key(whole, -1),
    "sg_dim": Key(whole, -1, true_here=(-1,)),
    "net_depth": Key(whole),
    "net_width": Key(whole),
    "net_depth_condition": only(1),
    "net_width_condition": Key(whole, why="that layer is half of net_width"),
    "skip_layer": only(4),
    "min_deg_point": only(0),
    "max_deg_point": only(10),
    "deg_view": only(4),
    "num_rgb_channels": only(3),
    "num_sigma_channels": only(1),
    "net_activation": only("relu"),
    "rgb_activation": only("sigmoid"),
    "sigma_activation": only("relu"),
    "legacy_posenc_order": Key(truth, why="PlenOctrees' checkpoints are never read"),
    "batch_size": Key(whole),
    "num_coarse_samples": Key(whole),
    "num_fine_samples": Key(whole),
    "randomized": fixed(True, "training always jitters its samples"),
    "max_steps": Key(whole, 1_000_000),
    "lr_init": Key(positive, 5e-4),
    "lr_final": Key(positive, 5e-6),
    "lr_delay_steps": Key(whole, 0),
    "lr_delay_mult": Key(number, 1.0),
    "sparsity_weight": Key(number),
    "sparsity_length": Key(number, 0.05),
    "sparsity_radius": Key(positive, 1.5),
    "sparsity_npoints": Key(whole),
    "weight_decay_mult": fixed(0, "there is no such regulariser"),
    "noise_std": fixed(0, "there is no such regulariser"),
    "render_path": Key(truth, False),
    "eval_once": only(True, why="`raykiln train` writes previews as it goes."),
    "save_output": fixed(True, "pictures are always written"),
    "approx_eval_skip": fixed(1, "every test view is scored"),
    **ineffective(_BOUNDS, "near far", number),
    "spherify": Key(truth, False, _BOUNDS),
    "lindisp": Key(truth, why=_BOUNDS),
    **ineffective(_CADENCE, "save_every print_every render_every gc_every chunk", whole),
    **ineffective(_RENDERER, "renderer_step_size", number),
    **ineffective(_RENDERER, "no_early_stop", truth),
}

FLAGS: dict[str, dict[str, Key]] = {
    "train": _SHARED,
    "eval": _SHARED,
    "gen_video": {
        **_SHARED,
        "elevation": Key(number, -30.0),
        "num_views": Key(whole, 40),
        "width": Key(whole, 800),
        "height": Key(whole, 800),
        "camera_angle_x": Key(positive, 0.7, "intrin gives the focal length"),
        "intrin": Key(path),
        "radius": Key(positive, 4.0),
        "fps": Key(number, 20),
        "up_axis": only(1, 2, 3, 4, 5, 6),
        "write_poses": Key(path),
    },
    "gen_mesh": {
        **_SHARED,
        "reso": Key(triple, (300,) * 3),
        "c1": Key(triple, (-2,) * 3),
        "c2": Key(triple, (2,) * 3),
        "iso": Key(number, 6.0),
        "coarse": only(False, why="Only the fine network is meshed."),
        **ineffective(_CADENCE, "point_chunk", whole),
    },
    "extraction": {
        **_SHARED,
        "output": Key(path, Path("tree.npz")),
        "eval": Key(truth, True),
        "center": Key(triple, (0,) * 3),
        "radius": Key(triple, (1.5,) * 3),
        "bbox_scale": Key(positive, 1.0),
        "bbox_cube": Key(truth, False),
        "autoscale": Key(truth, False),
        "bbox_from_data": Key(truth, False),
        "init_grid_depth": only(8, 1, 2, 3, 4, 5, 6, 7, 9),
        "samples_per_cell": Key(whole, 8),
        "masking_mode": only("weight", "sigma"),
        "weight_thresh": Key(number, 0.001, "masking_mode is sigma"),
        "alpha_thresh": Key(number, 0.01, "masking_mode is weight"),
        "tree_branch_n": only(2),
        "is_jaxnerf_ckpt": only(False, why="Other tools' checkpoints are never read."),
        **dict.fromkeys(["z_min", "z_max"], Key(number)),
        **ineffective(
            "the box is fitted to the subject", "data_bbox_scale scale_alpha_thresh", number
        ),
        **ineffective("baking decides this itself", "projection_samples max_refine_prop", number),
    },
    "optimization": {
        **_SHARED,
        "input": Key(path, Path("tree.npz")),
        "output": Key(path, Path("tree_opt.npz")),
        "nosave": only(False, why="The tuned tree is always written."),
        **ineffective(_TUNER, "num_epochs lr sgd_momentum val_interval split_holdout_prop", number),
        **ineffective(_TUNER, "sgd sgd_nesterov split_train continue_on_decrease", truth),
        **ineffective("tuning draws no pictures", "render_interval write_vid", text),
    },
    "evaluation": {
        **_SHARED,
        "input": Key(path, Path("tree_opt.npz")),
        "write_images": Key(path),
        "write_vid": Key(path),
    },
    "compression": {
        "out_dir": Key(path, Path("min_alt")),
        "overwrite": Key(truth, False),
        "noquant": only(False, why="`raykiln compress --coarseness 0.125` loses the least."),
        **ineffective(_QUANTISER, "bits sigma_thresh retain", number),
        **ineffective(_QUANTISER, "weighted", truth),
    },
}

_SHORT = {"A": "camera_angle_x", "S": "samples_per_cell"}


def split_flags(
    arguments: Sequence[str], table: Mapping[str, Key]
) -> tuple[dict[str, str], list[str]]:
    """The table's flags, in any of Abseil's spellings, and the arguments that are left."""
    flags = {}
    rest = []
    words = iter(arguments)
    switches = {name for name, key in table.items() if key.kind is truth}
    for word in words:
        name, equals, value = word.lstrip("-").partition("=")
        name = _SHORT.get(name, name.replace("-", "_"))
        if not word.startswith("-"):
            rest.append(word)
        elif name in table and (equals or name in switches):
            flags[name] = value if equals else "true"
        elif name in table:
            flags[name] = next(words, "--")
            if flags[name].startswith("--"):
                raise RaykilnError(f"{word} needs a value.")
        elif name.startswith("no") and name[2:] in switches and not equals:
            flags[name[2:]] = "false"
        else:
            rest.append(word)
    return flags, rest
