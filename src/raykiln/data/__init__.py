"""Scenes: their readers and their pixels."""
