import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import raykiln

SHARED_MEMORY_OF_ANY_CARD = 48 * 1024
MULTIPLY_MATRICES = r"\.(mlp|soap|fused_forward|fused_backward|splat\.fit)\."


def launched_kernels():
    package = Path(raykiln.__file__).parent
    for path in (package / "ops" / "cuda").rglob("*.py"):
        module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        for name in re.findall(r"^def (\w+_kernel)\(", path.read_text(encoding="utf-8"), re.M):
            yield f"{module}.{name}"


@pytest.mark.parametrize("capability", os.environ.get("ARCHITECTURES", "86").split())
def test_every_kernel_compiles(capability):
    """Each architecture takes a minute, so by default it is the one with the least of all."""
    pytest.importorskip("triton", minversion="3.6")
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), capability]
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    child = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert child.returncode == 0, child.stderr
    rows = [json.loads(line) for line in child.stdout.splitlines()]
    assert {row["kernel"] for row in rows} == set(launched_kernels())
    for row in rows:
        assert row["registers"] > 0
        assert row["shared"] <= SHARED_MEMORY_OF_ANY_CARD
        assert row["tensor_cores"] == bool(re.search(MULTIPLY_MATRICES, row["kernel"]))
    variants = [row["hash"] for row in rows if row["kernel"].endswith("_march_kernel")]
    assert len(variants) > 2
    assert len(set(variants)) == 1, "other numbers of steps must not compile it again"
