"""Sparse octrees of spherical harmonics: bake, tune, compress, read and write."""
