import numpy as np
from PIL import Image

SMALL = {"ways": 3, "queries": 2, "size": 16, "meta_batch": 2, "val_tasks": 10, "device": "cpu"}


def write_classes(root, names, count=3):
    """Black and white noise, `count` images for each class."""
    random = np.random.default_rng(0)
    for name in names:
        (root / name).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(random.random((8, 8)) > 0.5).save(root / name / f"{number}.png")
    return root
