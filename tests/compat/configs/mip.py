# A sample of the keys of the Mip-NeRF configs that JNeRF ships.
exp_name = "lego_sss"
log_dir = "./logs"
tot_train_steps = 40001
dataset_type = "Blender"
dataset_dir = "nerf_data/nerf_synthetic/lego/"
dataset = dict(
    train=dict(type=dataset_type, root_dir=dataset_dir, batch_size=288, mode="train"),
    val=dict(type=dataset_type, root_dir=dataset_dir, batch_size=4096, mode="val"),
    test=dict(type=dataset_type, root_dir=dataset_dir, batch_size=4096, mode="test"),
)
model = dict(type="MipNerfMLP")
sampler = dict(type="MipSampler")
loss = dict(type="MSELoss")
optim = dict(type="Adam", lr=8e-3, eps=1e-15, betas=(0.9, 0.99))
linearlog = dict(type="LinearLog", end_lr=5e-6, max_steps=tot_train_steps, lr_delay_steps=2500)

net_depth = 8
net_width = 256
max_deg_point = 8
num_levels = 2
num_samples = 128
ray_shape = "cone"
near = 2.0
far = 6.0
use_viewdirs = True
white_bkgd = False
disable_integration = False
disable_multiscale_loss = False
target_batch_size = 1 << 18
