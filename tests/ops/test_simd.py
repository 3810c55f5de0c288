import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from raykiln.ops.cpu.jit import CHECKED, kernel
from raykiln.ops.cpu.maths import exp
from raykiln.ops.cpu.simd import LANES, load, store


@kernel
def exp_of(values, out, count):
    for at in range(0, count, LANES):
        store(out, at, exp(load(values, at, LANES)))


def test_exp_is_accurate():
    values = np.linspace(-80, 80, 16_000, dtype=np.float32)
    out = np.empty_like(values)
    exp_of(values, out, len(values))
    np.testing.assert_allclose(out, np.exp(values.astype(np.float64)), rtol=5e-7)


@pytest.mark.skipif(not CHECKED, reason="runs inside test_no_kernel_leaves_its_arrays")
def test_checked_mode_catches_a_load_past_the_end():
    with pytest.raises(IndexError, match="SIMD access"):
        exp_of(np.zeros(31, np.float32), np.zeros(32, np.float32), 32)


@pytest.mark.skipif(CHECKED, reason="bounds checks are already on")
def test_no_kernel_leaves_its_arrays():
    """Runs the ops' tests again, hostile inputs and all, with every access checked."""
    selection = "(cpu or checked_mode) and not cuda and not unbiased"
    command = [sys.executable, "-m", "pytest", "-q", "-k", selection, Path(__file__).parent]
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]
