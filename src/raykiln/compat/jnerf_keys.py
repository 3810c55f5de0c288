"""Every key of JNeRF's NGP and NeRF configs, and what becomes of it."""

from raykiln.compat.keys import Key, fixed, ineffective, only
from raykiln.compat.kinds import number, path, positive, text, truth, whole

_OTHER_MODELS = "Only JNeRF's NGP, NeRF, Mip-NeRF, Plenoxels and NeuS models are translated."
_SAMPLING = "raykiln fits its sampling to the scene"
_OPTIMISER = "raykiln keeps its own loss and optimiser"
_SCHEDULE = "the learning rate decays over the whole budget"
_VARIABLE = "it counts only where the config's other keys use it"


def _dataset(split: str) -> dict[str, Key]:
    keys = {
        "type": only("NerfDataset", "LLFFDataset", why=_OTHER_MODELS),
        "root_dir": Key(path),
        "factor": Key(number),
        "llffhold": Key(whole),
        "mode": only("test", "val", "train") if split == "test" else only(split),
        "correct_pose": only((1, -1, -1), why="Poses must have OpenGL's axes."),
        **ineffective(_SAMPLING, "batch_size preload_shuffle"),
        **ineffective("the bounds are fitted to the data", "aabb_scale scale offset"),
        **ineffective("the images themselves tell", "H W have_img img_alpha"),
    }
    return {f"dataset.{split}.{name}": key for name, key in keys.items()}


KEYS = {
    "exp_name": Key(text),
    "log_dir": Key(path),
    "tot_train_steps": Key(whole),
    "target_batch_size": Key(whole),
    "n_rays_per_batch": Key(whole, why=_SAMPLING),
    "ckpt_path": Key(path),
    "load_ckpt": Key(truth, why="a run in the folder is always resumed; params.pkl is never read"),
    "background_color": fixed((1, 1, 1), "transparent pixels are scored and shown on white"),
    "alpha_image": fixed(False, "test pictures are opaque; `raykiln render --rgba` keeps alpha"),
    "model.type": only("NGPNetworks", "OriginNeRFNetworks", why=_OTHER_MODELS),
    "model.D": Key(whole),
    "model.W": Key(whole),
    # JNeRF has shipped both spellings.
    "sampler.type": only("DensityGridSampler", "DensityGirdSampler", why=_OTHER_MODELS),
    "encoder.pos_encoder.type": only("HashEncoder", "FrequencyEncoder"),
    "encoder.dir_encoder.type": only("SHEncoder", "FrequencyEncoder"),
    "encoder.pos_encoder.multires": only(10),
    "encoder.dir_encoder.multires": only(4),
    "loss.type": only("HuberLoss", "MSELoss"),
    "optim.type": only("Adam"),
    "optim.lr": Key(positive),
    "ema.type": only("EMA"),
    "ema.decay": Key(number, 0.0),
    **_dataset("train"),
    **_dataset("val"),
    **_dataset("test"),
    "dataset_dir": Key(path, why=_VARIABLE),
    "dataset_type": Key(text, why=_VARIABLE),
    **ineffective(_SAMPLING, "sampler.update_den_freq cone_angle_constant near_distance const_dt"),
    **ineffective(_SAMPLING, "n_training_steps"),
    **ineffective(_OPTIMISER, "loss.delta optim.eps optim.betas"),
    **ineffective(_SCHEDULE, "expdecay.type expdecay.decay_start expdecay.decay_interval"),
    **ineffective(_SCHEDULE, "expdecay.decay_base expdecay.decay_end"),
    **ineffective("the device's kernels decide", "model.use_fully fp16 hash_func"),
    **ineffective(
        "JNeRF ignores it too",
        "encoder.pos_encoder.n_pos_dims encoder.pos_encoder.n_features_per_level "
        "encoder.pos_encoder.n_levels encoder.pos_encoder.base_resolution "
        "encoder.pos_encoder.log2_hashmap_size",
    ),
}
