"""Photos or a video to a COLMAP data set.

`worker` and what it imports run in a child process, because pycolmap brings its own OpenMP, which
clashes with PyTorch's. The rest runs in the user's process.
"""
