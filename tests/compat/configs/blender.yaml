# Every key of PlenOctrees' config for the synthetic scenes, with the paper's bounds and sparsity.
dataset: blender
factor: 0
white_bkgd: true
near: 2
far: 6

sh_deg: 3
use_viewdirs: false
num_coarse_samples: 64
num_fine_samples: 128
randomized: true

max_steps: 2000000
batch_size: 1024
image_batching: false
sparsity_radius: 1.5
sparsity_length: 0.05
