import os
import platform
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from raykiln.ops.cpu import simd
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


@kernel
def totals_of(values, out):
    for row in range(len(out)):
        out[row] = simd.total(load(values, row * LANES, LANES))


def test_lanes_are_summed_by_halves_so_every_build_rounds_alike():
    values = np.random.default_rng(0).normal(size=(200, LANES)).astype(np.float32)
    out = np.empty(len(values), np.float32)
    totals_of(values, out)
    while values.shape[1] > 1:
        values = np.add(*np.hsplit(values, 2))
    np.testing.assert_array_equal(out, values[:, 0])


def keep_greater(values, greatest):
    for at in range(0, len(values), LANES):
        own = load(values, at, LANES)
        simd.store_where(own > load(greatest, at, LANES), greatest, at, own)


def test_some_lanes_are_stored_without_the_slow_instruction():
    values, greatest = np.random.default_rng(0).normal(size=(2, 4 * LANES)).astype(np.float32)
    wanted = np.maximum(values, greatest)
    compiled = numba.njit(keep_greater)  # a cached kernel cannot show its assembly
    compiled(values, greatest)
    np.testing.assert_array_equal(greatest, wanted)
    assert "maskmov" not in compiled.inspect_asm(compiled.signatures[0])


@kernel
def widened(bits, out):
    for at in range(0, len(bits), LANES):
        store(out, at, simd.load_floats(bits, at))


@kernel
def gathered_and_packed(values, indices, gathered, packed):
    count = 0
    for at in range(0, len(indices), LANES):
        index = load(indices, at, LANES)
        found = simd.gather_where(index > -1, values, index, -7.0)
        store(gathered, at, found)
        count = simd.store_packed(index > -1, packed, count, found)
    return count


def test_lanes_widen_every_finite_half():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    out = np.empty(len(halves), np.float32)
    widened(halves.view(np.uint16), out)
    np.testing.assert_array_equal(out[np.isfinite(halves)], halves[np.isfinite(halves)])


@pytest.mark.parametrize("count", [50, 0])
def test_lanes_gather_and_pack_as_numpy_does(count):
    random = np.random.default_rng(0)
    values = random.random(count, np.float32)
    indices = random.integers(-40, count, 10 * LANES, dtype=np.int32)
    indices[indices < 0] = -(2**30)
    gathered, packed = np.empty((2, len(indices)), np.float32)
    kept = gathered_and_packed(values, indices, gathered, packed)
    np.testing.assert_array_equal(packed[:kept], values[indices[indices >= 0]])
    np.testing.assert_array_equal(gathered[indices >= 0], packed[:kept])
    assert (gathered[indices < 0] == -7).all()


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor")
def test_a_processor_with_no_f16c_or_avx():
    """It is the default of many virtual machines."""
    command = [sys.executable, "-m", "pytest", "-q", "-k", "test_lanes", __file__]
    environment = {**os.environ, "NUMBA_CPU_NAME": "x86-64-v2", "NUMBA_CPU_FEATURES": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]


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
