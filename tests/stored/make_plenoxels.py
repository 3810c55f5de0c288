"""Writes a small Plenoxels run of the demo scene, with a picture, for test_plenoxels.py.

python -m tests.stored.make_plenoxels

Once a release has had this run, it is never made again.
"""

import tempfile
from pathlib import Path

import raykiln
from raykiln.demo_scene import write_demo_scene
from raykiln.images import write_image
from tests.stored.make import CAMERA, SCENE, picture_of, store_run

STORED = Path(__file__).with_name("plenoxels")
STEPS = 200


def make(scratch):
    write_demo_scene(scratch / "data", **SCENE)
    options = {"model": "plenoxels", "steps": STEPS, "grid_resolution": 24}
    raykiln.train(scratch / "data", scratch / "run", **options)
    store_run(scratch / "run", STORED)
    write_image(picture_of(STORED), raykiln.load(STORED).render(CAMERA).to_uint8())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch))
