"""What the processor that Numba compiles for can do. NUMBA_CPU_FEATURES overrides the host's."""

import llvmlite.binding
import numba
from numba.core.codegen import get_host_cpu_features

_GIVEN = numba.config.CPU_FEATURES
_FEATURES = (get_host_cpu_features() if _GIVEN is None else _GIVEN).split(",")
_IS_ARM = llvmlite.binding.get_process_triple().startswith(("aarch64", "arm64"))

WIDE_REGISTERS = "+avx512f" in _FEATURES
"""AVX-512: a register holds 16 lanes, and there are masked gathers and compressing stores."""
HALF_FLOATS = _IS_ARM or "+f16c" in _FEATURES
"""Without an instruction to widen float16, LLVM would call a function that Numba does not link."""
