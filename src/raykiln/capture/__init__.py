"""Photos or a video to a COLMAP data set.

`sources`, `video` and `child` run in the user's process. `worker` and what it imports run in a
child, because pycolmap brings its own OpenMP, which clashes with PyTorch's.
"""
