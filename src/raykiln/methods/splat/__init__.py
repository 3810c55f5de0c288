"""Gaussian splatting: 3D Gaussians, seeded from a few seconds of the hash grid."""
