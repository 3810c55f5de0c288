"""Sparse octrees of spherical harmonics: bake, tune, compress, read and write.

The method is that of Yu et al. 2021, "PlenOctrees for Real-time Rendering of Neural Radiance
Fields".
"""
