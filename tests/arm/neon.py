"""What the CPU kernels' inner loops become on Arm, found on an x86 machine with no emulator.

python tests/arm/neon.py [--keep FOLDER]

The kernels are compiled for AVX2, which takes the same paths through `ops.cpu.simd` as NEON does.
LLVM then turns that code into assembly for Apple's M1. A row adds up one kernel's innermost loops.
The exit status is 1 if loops do their arithmetic on scalars, or are mostly traffic with the stack.
"""

import argparse
import os
import re
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

AVX2 = "+avx2,+avx,+fma,+f16c,+bmi,+bmi2,+lzcnt,+popcnt"
TRIPLE = "aarch64-unknown-linux-gnu"
MOST_STACK_FRACTION = 1 / 3
LEAST_VECTOR_FRACTION = 0.8

_ARITHMETIC = re.compile(r"f(?:n?m(?:ul|l[as]|add|sub)|add|sub|div|sqrt)\s+([vsd])")
_BLOCK = re.compile(r"^(?=\.LBB\d+_\d+:|// %bb\.)", re.MULTILINE)


def compiled_kernels():
    """Each kernel's name and LLVM code, once the doctor's trials have run them all."""
    import torch
    from numba.core.dispatcher import Dispatcher

    from raykiln.diagnosis.trials import TRIALS, try_out
    from raykiln.runtime.devices import Compute

    for name in TRIALS:
        try_out(name, Compute(torch.device("cpu"), "cpu"))
    modules = [module for name, module in sys.modules.items() if name.startswith("raykiln.ops.cpu")]
    values = (value for module in modules for value in vars(module).values())
    for kernel in dict.fromkeys(value for value in values if isinstance(value, Dispatcher)):
        if kernel.targetoptions.get("nogil") and kernel.signatures:
            name = f"{kernel.__module__.removeprefix('raykiln.ops.cpu.')}.{kernel.__name__}"
            yield name, kernel.inspect_llvm(kernel.signatures[-1])


def assembly_of(code):
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine("apple-m1", opt=3)
    machine.set_asm_verbosity(True)  # its comments say which loop each block is in
    module = llvm.parse_assembly(code)
    module.triple = TRIPLE
    module.data_layout = str(machine.target_data)
    return machine.emit_assembly(module)


def inner_loops(assembly):
    """The instructions of each loop that holds no other."""
    loops = defaultdict(list)
    for block in _BLOCK.split(assembly):
        if "This Inner Loop Header" in block:
            header = block[2:].partition(":")[0]
        elif inside := re.search(r"in Loop: Header=(\w+)", block):
            header = inside[1]
        else:
            continue
        loops[header] += re.findall(r"^\t([a-z].*)", block, re.MULTILINE)
    outer = set(re.findall(r"Parent Loop (\w+)", assembly))
    return [instructions for header, instructions in loops.items() if header not in outer]


def tally(instructions):
    counts = Counter(instructions=len(instructions))
    for instruction in instructions:
        if arithmetic := _ARITHMETIC.match(instruction):
            counts["vector" if arithmetic[1] == "v" else "scalar"] += 1
        counts["stack"] += bool(re.search("Spill|Reload", instruction))
    return counts


def report(name, assembly):
    """Prints a row, and says whether the kernel is sound."""
    counts = sum(map(tally, inner_loops(assembly)), Counter())
    arithmetic = counts["vector"] + counts["scalar"]
    is_scalar = counts["vector"] < LEAST_VECTOR_FRACTION * arithmetic and counts["scalar"] > 64
    spills = counts["stack"] > MOST_STACK_FRACTION * counts["instructions"]
    columns = "".join(f"{counts[key]:>8}" for key in ("instructions", "vector", "scalar", "stack"))
    print(f"{name:<36}{columns}{'  SCALAR' * is_scalar}{'  SPILLS' * spills}", flush=True)
    return not (is_scalar or spills)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the assembly")
    options = parser.parse_args()
    print(f"{'kernel':<36}{'all':>8}{'vector':>8}{'scalar':>8}{'stack':>8}")
    verdicts = []
    # A kernel from the cache has no LLVM code.
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(RAYKILN_CACHE=cache, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=AVX2)
        for name, code in compiled_kernels():
            assembly = assembly_of(code)
            if options.keep:
                (options.keep / f"{name}.s").write_text(assembly)
            verdicts.append(report(name, assembly))
    sys.exit(0 if verdicts and all(verdicts) else 1)


if __name__ == "__main__":
    main()
