"""The training loop, its ray batches and its schedule."""
