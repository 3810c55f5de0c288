"""Scenes: their readers, their pixels and the demo scene."""
