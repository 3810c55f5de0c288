exp_name = "lego"
log_dir = "./logs"
dataset_dir = "data/lego"
dataset_type = "SvoxNeRFDataset"

n_iters = 128000
batch_size = 5000
epoch_size = 12800
reso_list = [[256] * 3, [512] * 3]
upsamp_every = 38400

model = dict(type="SparseGrid", basis_dim=9, basis_reso=32, nosphereinit=False)
loss = dict(type="MSELoss")
dataset = dict(
    train=dict(type=dataset_type, root=dataset_dir, split="train", epoch_size=epoch_size * 5000),
    test=dict(type=dataset_type, root=dataset_dir, split="test", epoch_size=epoch_size * 5000),
)

lr_sigma = 30.0
lr_sigma_final = 0.05
lr_sigma_delay_steps = 15000
lr_sh = 0.01
lr_sh_final = 5e-6
rms_beta = 0.95
lambda_tv = 1e-5
lambda_tv_sh = 1e-3
thresh_type = "weight"
weight_thresh = 0.256
background_brightness = 1.0
tot_train_steps = 40000
