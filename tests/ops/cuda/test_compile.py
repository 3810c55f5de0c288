import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import raykiln

SHARED_MEMORY_OF_ANY_CARD = 48 * 1024


def launched_kernels():
    """A kernel, unlike a helper, asks which items are its own."""
    for path in (Path(raykiln.__file__).parent / "ops" / "cuda").glob("*.py"):
        for function in re.split(r"^def ", path.read_text(encoding="utf-8"), flags=re.M)[1:]:
            name, _, body = function.partition("(")
            if "own_items(" in body:
                yield f"raykiln.ops.cuda.{path.stem}.{name}"


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(capability):
    pytest.importorskip("triton")
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), str(capability)]
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    child = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert child.returncode == 0, child.stderr
    rows = [json.loads(line) for line in child.stdout.splitlines()]
    assert {row["kernel"] for row in rows} == set(launched_kernels())
    for row in rows:
        assert row["cubin"] > 0
        assert row["shared"] <= SHARED_MEMORY_OF_ANY_CARD
        assert row["tensor_cores"] == bool(re.search(r"\.(mlp|fused_\w+)\.", row["kernel"]))
    variants = [row["hash"] for row in rows if row["kernel"].endswith("_march")]
    assert len(variants) > 2
    assert len(set(variants)) == 1, "other numbers of steps must not compile it again"
