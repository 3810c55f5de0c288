"""Meshes from any model. `extract` finds the surface, and `finish` simplifies and paints it."""
