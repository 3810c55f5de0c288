"""Every key of JNeRF's config for the synthetic scenes."""

exp_name = "lego"
log_dir = "./logs"
dataset_dir = "data/" + exp_name
dataset_type = "NerfDataset"
dataset = dict(
    train=dict(type=dataset_type, root_dir=dataset_dir, mode="train", batch_size=4096),
    val=dict(
        type=dataset_type, root_dir=dataset_dir, mode="val", batch_size=4096, preload_shuffle=False
    ),
    test=dict(
        type=dataset_type, root_dir=dataset_dir, mode="test", batch_size=4096, preload_shuffle=False
    ),
)
background_color = [0, 0, 0]

model = dict(type="NGPNetworks", use_fully=True)
encoder = {"pos_encoder": {"type": "HashEncoder"}, "dir_encoder": {"type": "SHEncoder"}}
hash_func = "p0 ^ p1 * 19349663 ^ p2 * 83492791"

sampler = dict(type="DensityGridSampler", update_den_freq=16)
const_dt = True
cone_angle_constant = 1 / 256
near_distance = 0.2
n_training_steps = 16
n_rays_per_batch = 2**12
target_batch_size = 1 << 18

tot_train_steps = 40_000
loss = dict(type="HuberLoss", delta=0.1)
optim = dict(type="Adam", lr=1e-1, betas=(0.9, 0.99), eps=1e-15)
ema = dict(type="EMA", decay=0.95)
expdecay = dict(
    type="ExpDecay", decay_base=0.33, decay_start=20_000, decay_interval=10_000, decay_end=None
)

load_ckpt = False
ckpt_path = None
alpha_image = False
