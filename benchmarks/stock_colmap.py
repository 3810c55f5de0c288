"""Runs COLMAP with every option at its default, and writes its largest model, if it finds one.

python benchmarks/stock_colmap.py PHOTOS MODEL
"""

import sys
import tempfile
from pathlib import Path

import pycolmap


def largest_model(photos):
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder) / "features.db"
        pycolmap.extract_features(database, photos)
        pycolmap.match_exhaustive(database)
        models = pycolmap.incremental_mapping(database, photos, folder)
    return max(models.values(), key=lambda model: model.num_reg_images(), default=None)


if __name__ == "__main__":
    pycolmap.logging.minloglevel = 2
    if model := largest_model(sys.argv[1]):
        Path(sys.argv[2]).mkdir(parents=True)
        model.write(sys.argv[2])
