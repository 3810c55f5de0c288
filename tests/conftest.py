import signal
from pathlib import Path

import pytest
from hypothesis import settings

import raykiln
from raykiln.volume.hull import Silhouettes

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["tests.scenes"]

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def _carve_each_hull_once():
    """Dozens of tests start a run on one scene, and its hull would be most of their time."""
    carve, known = Silhouettes.carve, {}

    def remembering(self, *grid):
        key = repr([(camera.to_json(), gaps.tolist()) for camera, gaps in self._views]), *grid
        if key not in known:
            known[key] = carve(self, *grid)
        return known[key].clone()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Silhouettes, "carve", remembering)
        yield


@pytest.fixture(scope="session")
def real_data():
    """Gives the folder of a public data set, or skips the test where it is absent."""

    def find(name):
        if not (REAL_DATA / name).exists():
            pytest.skip(f"the {name} data set is not in ../shared/data")
        return REAL_DATA / name

    return find


@pytest.fixture(scope="session")
def tiny_run(tiny_scene, tmp_path_factory):
    """A run folder trained on `tiny_scene`. Tests that would change it take a copy."""
    folder = tmp_path_factory.mktemp("run")
    raykiln.train(tiny_scene, folder, steps=400, batch_samples=8192, log2_entries=14)
    return folder
