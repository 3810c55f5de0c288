# ngp_base.py, as YAML.
exp_name: lego
log_dir: ./logs
dataset_dir: &folder data/lego
dataset_type: &reader NerfDataset
dataset:
  train: &train
    type: *reader
    root_dir: *folder
    mode: train
    batch_size: 4096
  val: {<<: *train, mode: val, preload_shuffle: false}
  test: {<<: *train, mode: test, preload_shuffle: false}
background_color: [0, 0, 0]

model: {type: NGPNetworks, use_fully: true}
encoder:
  pos_encoder: {type: HashEncoder}
  dir_encoder: {type: SHEncoder}
hash_func: p0 ^ p1 * 19349663 ^ p2 * 83492791

sampler: {type: DensityGridSampler, update_den_freq: 16}
const_dt: true
cone_angle_constant: 0.00390625
near_distance: 0.2
n_training_steps: 16
n_rays_per_batch: 4096
target_batch_size: 262144

tot_train_steps: 40000
loss: {type: HuberLoss, delta: 0.1}
optim:
  type: Adam
  lr: 1e-1
  betas: [0.9, 0.99]
  eps: 1e-15
ema: {type: EMA, decay: 0.95}
expdecay:
  type: ExpDecay
  decay_base: 0.33
  decay_start: 20000
  decay_interval: 10000
  decay_end: null

load_ckpt: false
ckpt_path: null
alpha_image: false
