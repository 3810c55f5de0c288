"""What users can set. Nothing here imports PyTorch, so that --help is instant."""
