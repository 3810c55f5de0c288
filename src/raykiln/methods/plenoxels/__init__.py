"""Plenoxels: a sparse grid of density and spherical harmonics, with no network."""
