"""Devices, threads and progress."""
