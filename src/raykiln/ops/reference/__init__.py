"""Plain PyTorch twins: the specification of each op, and the path on any device."""
