"""NeRF with spherical harmonics, as in the PlenOctrees paper."""
