"""Triton twins, for NVIDIA GPUs. With TRITON_INTERPRET=1 they run, slowly, on CPU tensors."""
