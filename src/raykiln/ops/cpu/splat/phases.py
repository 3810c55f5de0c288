"""Threads that go through many short parallel phases without returning to Python.

Waking a thread and calling a kernel from Python take about as long as a phase's own work. So all
the threads run one kernel. In each phase they take tickets until none is left, and then wait until
every task is done. They wait for the tasks and not for each other, so a late thread delays nobody.
"""

import ctypes
import sys
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from raykiln.ops.cpu.jit import routine

_YIELD = "raykiln_yield_core"
if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
binding.add_symbol(_YIELD, ctypes.cast(_system_yield, ctypes.c_void_p).value)


def _address(context: Any, builder: Any, called: Any, values: Any) -> Any:
    counters = context.make_array(called.args[0])(context, builder, values[0])
    return builder.gep(counters.data, [values[1]])


@intrinsic
def add(_typing: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Gives the counter's value before. Who then reads it sees all that this thread has written."""

    def emit(context: Any, builder: Any, called: Any, values: Any) -> Any:
        pointer = _address(context, builder, called, values)
        return builder.atomic_rmw("add", pointer, values[2], "acq_rel")

    return types.int64(counters, types.intp, types.int64), emit


@intrinsic
def current(_typing: Any, counters: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, called: Any, values: Any) -> Any:
        return builder.load_atomic(_address(context, builder, called, values), "acquire", 8)

    return types.int64(counters, types.intp), emit


@intrinsic
def _yield_core(_typing: Any) -> Any:
    def emit(_context: Any, builder: Any, _called: Any, _values: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, _YIELD), [])

    return types.void(), emit


@routine
def wait_for(counters: np.ndarray, index: int, value: int, halted: np.ndarray) -> bool:
    """Until the counter reaches `value`. False if `halted[0]` has been raised."""
    while current(counters, index) < value and not current(halted, 0):
        _yield_core()  # on a busy machine, the thread that is awaited may need this core
    return not current(halted, 0)
