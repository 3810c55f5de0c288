"""Finished Gaussian splats: their data, their files and their renderer."""
