"""Writes a small anti-aliased run, with two pictures, for tests/methods/test_antialias.py.

python -m tests.stored.make_antialiased

Once a release has had this run, it is never made again.
"""

import tempfile
from pathlib import Path

import raykiln
from raykiln.demo_scene import write_demo_scene
from raykiln.images import write_image
from tests.stored.make import CAMERA, SCENE, make_run

STORED = Path(__file__).with_name("antialiased")
PICTURES = {
    STORED.with_suffix(".png"): CAMERA,
    STORED.with_name("antialiased-small.png"): CAMERA.resized(16, 12),
}
OPTIONS = {"antialias": True, "batch_samples": 8192, "log2_entries": 10}


def make(scratch):
    write_demo_scene(scratch / "data", **SCENE)
    make_run(STORED, scratch / "data", scratch / "run", OPTIONS)
    for path, camera in PICTURES.items():
        write_image(path, raykiln.load(STORED).render(camera).to_uint8())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch))
