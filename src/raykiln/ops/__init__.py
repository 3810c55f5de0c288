"""The operations that take the time.

A module here checks an operation's arguments, and hands them to its twin for one back end:
`reference/` in plain PyTorch, `cpu/` in Numba, or `cuda/` in Triton.
"""
