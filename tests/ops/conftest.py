import functools
import itertools
import os

import numpy as np
import pytest
import torch

from raykiln.runtime.devices import Compute
from tests.ops.interpreter import check_bounds, hurry

CPU = torch.device("cpu")
INTERPRETED = not torch.cuda.is_available()
if INTERPRETED:
    os.environ["TRITON_INTERPRET"] = "1"

_EXAMPLE_STRIDE = 7


@pytest.fixture(scope="session")
def cuda():
    """The Triton back end: on a GPU if there is one, else in the interpreter."""
    pytest.importorskip("triton", minversion="3.6")
    if not INTERPRETED:
        yield Compute(torch.device("cuda"), "cuda")
        return
    with pytest.MonkeyPatch.context() as patch:
        check_bounds(patch)
        hurry(patch)
        yield Compute(CPU, "cuda")


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def compute(request):
    """Each tuned back end, to be held to the reference."""
    return request.getfixturevalue("cuda") if request.param == "cuda" else Compute(CPU, "cpu")


@pytest.fixture(autouse=True)
def _suit_the_interpreter(request, monkeypatch):
    """It is slow, so it gets a few of the examples; and it computes masked lanes, with warnings."""
    parameters = getattr(request.node, "callspec", None)
    is_cuda = "cuda" in request.fixturenames or (parameters and "cuda" in parameters.id.split("-"))
    if not (INTERPRETED and is_cuda):
        yield
        return
    if hasattr(request.function, "hypothesis"):
        test, numbers, failures = request.function.hypothesis.inner_test, itertools.count(), []

        @functools.wraps(test)
        def sometimes(*arguments, **options):
            if failures or next(numbers) % _EXAMPLE_STRIDE == 0:
                try:
                    test(*arguments, **options)
                except Exception as error:
                    failures.append(error)  # from now on all examples run, so that it shrinks
                    raise

        monkeypatch.setattr(request.function.hypothesis, "inner_test", sometimes)
    with np.errstate(all="ignore"):
        yield
