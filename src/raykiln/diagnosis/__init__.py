"""Checks of this machine, for `raykiln doctor` and for the pre-flight of a GPU run."""
