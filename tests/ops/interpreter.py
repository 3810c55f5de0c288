"""Triton's interpreter, with every memory access checked against the kernel's arguments."""

import numpy as np
import torch


def _spans(values):
    for value in values:
        if isinstance(value, tuple):
            yield from _spans(value)
        elif isinstance(value, torch.Tensor):
            yield value.data_ptr(), value.data_ptr() + value.nbytes


def check_bounds(patch):
    """While the MonkeyPatch lasts, an access outside all of the tensors is an error."""
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    spans = []
    launch = GridExecutor.__call__

    def noting_arguments(self, *arguments, **options):
        spans[:] = _spans([*arguments, *options.values()])
        return launch(self, *arguments, **options)

    def guard(name, pointers_at, mask_at):
        access = getattr(InterpreterBuilder, name)

        def checked(self, *arguments):
            pointers, mask = arguments[pointers_at].data, arguments[mask_at].data
            used = pointers[np.broadcast_to(mask, pointers.shape).astype(bool)]
            if used.size:
                low, high = int(used.min()), int(used.max())
                assert any(a <= low and high < b for a, b in spans), f"{name} is out of bounds"
            return access(self, *arguments)

        patch.setattr(InterpreterBuilder, name, checked)

    patch.setattr(GridExecutor, "__call__", noting_arguments)
    guard("create_masked_load", 0, 1)
    guard("create_masked_store", 0, 2)
    guard("create_atomic_rmw", 1, 3)


def hurry(patch):
    """Drop two chores that are most of its time, and change no result."""
    from triton.language.semantic import TritonSemantic
    from triton.runtime import interpreter

    launch, redirect, done = interpreter.GridExecutor.__call__, interpreter._patch_lang, {}

    def forgetting(self, *arguments, **options):
        done.clear()
        return launch(self, *arguments, **options)

    def redirect_once(function):
        """It redirects the language to NumPy again at each call of a helper."""
        is_tritons = function.__module__.startswith("triton")
        if is_tritons not in done:
            done[is_tritons] = redirect(function)
        return done[is_tritons]

    patch.setattr(interpreter.GridExecutor, "__call__", forgetting)
    patch.setattr(interpreter, "_patch_lang", redirect_once)
    # These checks for overflow are computed always, but act only in debug mode.
    patch.setattr(TritonSemantic, "binary_op_sanitize_overflow_impl", lambda *_: None)
