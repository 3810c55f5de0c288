"""The keys in which JNeRF's config for a real capture differs."""

_base_ = "ngp_base.py"
exp_name = "fox"
dataset_dir = "data/fox"
dataset = dict(
    _cover_=True,
    train=dict(type="NerfDataset", root_dir=dataset_dir, mode="train", batch_size=4096),
    test=dict(
        type="NerfDataset",
        root_dir=dataset_dir,
        mode="test",
        batch_size=4096,
        preload_shuffle=False,
    ),
)
const_dt = False
fp16 = True
