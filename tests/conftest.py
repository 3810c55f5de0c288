from pathlib import Path

import pytest
from hypothesis import settings

import raykiln  # noqa: F401  (sets OpenMP's wait policy before PyTorch loads)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    """Gives the folder of a public data set, or skips the test where it is absent."""

    def find(name):
        if not (REAL_DATA / name).exists():
            pytest.skip(f"the {name} data set is not in ../shared/data")
        return REAL_DATA / name

    return find
