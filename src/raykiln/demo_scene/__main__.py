"""`python -m raykiln.demo_scene FOLDER` makes the demo's data set, for `make demo` to build."""

import sys
from pathlib import Path

from raykiln.demo_scene import ensure_demo_scene

ensure_demo_scene(Path(sys.argv[1]))
