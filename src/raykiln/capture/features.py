"""The features of every image, in a COLMAP database."""

import shutil
import sqlite3
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap
from PIL import Image

from raykiln.capture.job import Job, in_parallel
from raykiln.capture.progress import FINDING
from raykiln.capture.sift import Features, sift
from raykiln.images import open_image

_MAX_IMAGE_ID = 2**31 - 1
"""COLMAP numbers the pair of images a < b as a × this + b."""
_MAX_ENLARGEMENT = 2
"""Lowe doubles an image to find its smallest blobs. More would find none."""


@dataclass(frozen=True)
class Detail:
    pixels: int
    """The image is resized to so many."""
    blobs: int
    stage: str
    database: str


COARSE = Detail(pixels=900_000, blobs=1500, stage=FINDING, database="coarse.db")
FINE = Detail(pixels=2_500_000, blobs=5000, stage="Finding finer features", database="fine.db")
FINEST = Detail(
    pixels=2_500_000, blobs=14_000, stage="Finding faint features", database="finest.db"
)
"""Matching takes as long as the product of two photos' counts, so only a few get these."""


def extract_features(job: Job, database: Path, detail: Detail) -> None:
    """Give features to the images that have none yet."""
    with pycolmap.Database.open(database) as opened:
        if not opened.num_images():
            _add_images(job, opened)
        images = [i for i in opened.read_all_images() if not opened.exists_keypoints(i.image_id)]
        found = in_parallel(
            lambda image: _features(job, image.name, detail), images, job.threads, detail.stage
        )
        for image, (keypoints, descriptors) in found:
            with pycolmap.DatabaseTransaction(opened):
                opened.write_keypoints(image.image_id, keypoints)
                opened.write_descriptors(
                    image.image_id,
                    pycolmap.FeatureDescriptors(pycolmap.FeatureExtractorType.SIFT, descriptors),
                )


def copy_without_features(database: Path, copy: Path, image_ids: Collection[int]) -> None:
    """Copy the database, less the features of those images and the matches that rest on them."""
    partial = copy.with_suffix(".partial")
    shutil.copyfile(database, partial)
    # In SQL, because pycolmap can only delete the features of all images at once.
    with closing(sqlite3.connect(partial)) as connection, connection:
        chosen = ",".join(map(str, image_ids))
        for table in ("keypoints", "descriptors"):
            connection.execute(f"DELETE FROM {table} WHERE image_id IN ({chosen})")
        connection.execute(
            f"DELETE FROM two_view_geometries WHERE pair_id / {_MAX_IMAGE_ID} IN ({chosen}) "
            f"OR pair_id % {_MAX_IMAGE_ID} IN ({chosen})"
        )
    partial.replace(copy)


def _add_images(job: Job, opened: Any) -> None:
    lens = "SIMPLE_RADIAL_FISHEYE" if job.fisheye else "SIMPLE_RADIAL"
    reader = pycolmap.ImageReaderOptions(camera_model=lens)
    with pycolmap.DatabaseTransaction(opened):
        for names in job.cameras:
            camera = pycolmap.infer_camera_from_image(Path(job.images) / names[0], reader)
            camera_id = opened.write_camera(camera)
            for name in names:
                opened.write_image(pycolmap.Image(name=name, camera_id=camera_id))


def _features(job: Job, name: str, detail: Detail) -> Features:
    """In the pixels as they are stored, which is how a COLMAP model describes a turned photo."""
    with open_image(Path(job.images) / name) as file:
        stored = np.array(file.size)
        scale = min((detail.pixels / stored.prod()) ** 0.5, _MAX_ENLARGEMENT)
        width, height = np.ceil(scale * stored).astype(int).tolist()
        draft = file.draft("L", (width, height))
        grey = file.convert("L").resize(
            (width, height), Image.Resampling.BICUBIC, draft[1] if draft else None
        )
    usable = None
    if (mask := Path(job.masks, f"{name}.png")).exists():
        with open_image(mask) as file:
            usable = np.asarray(file.resize(grey.size, Image.Resampling.BOX)) == 255
    keypoints, descriptors = sift(np.asarray(grey, np.float32) / 255, detail.blobs, usable)
    return Features((keypoints * stored / grey.size).astype(np.float32), descriptors)
