"""Cameras, bounds, spherical harmonics and camera paths."""
