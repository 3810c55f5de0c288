"""Instant-NGP: a hash grid with small networks."""
