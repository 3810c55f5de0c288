"""The operations that take the time. Each has same-named twins, one per back end."""
