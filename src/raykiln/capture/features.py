"""SIFT features (Lowe 2004) of every image, in a COLMAP database."""

import itertools
import shutil
import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Any

import pycolmap

from raykiln.capture.job import Job, report
from raykiln.capture.progress import FINDING

_FEW_PHOTOS = 10
"""Fewer from one camera do not pin down a second distortion term."""
_MAX_IMAGE_ID = 2**31 - 1
"""COLMAP numbers the pair of images a < b as a × this + b."""


def extract_features(job: Job, database: Path, fine: bool) -> None:
    """Give features to the images that have none yet. Fine ones take several times as long."""
    with pycolmap.Database.open(database) as opened:
        images = opened.read_all_images()
        finished = {image.name for image in images if opened.exists_descriptors(image.image_id)}
    camera_ids = {image.name: image.camera_id for image in images}
    total = len(job.names) - len(finished)
    done = 0
    for names in job.cameras:
        reader = pycolmap.ImageReaderOptions(camera_model=_lens_model(job, len(names)))
        camera = pycolmap.infer_camera_from_image(Path(job.images) / names[0], reader)
        options = _extraction_options(max(camera.width, camera.height), fine, job.threads)
        known = [camera_ids[name] for name in names if name in camera_ids]
        with pycolmap.Database.open(database) as opened:
            reader.existing_camera_id = known[0] if known else opened.write_camera(camera)
        for masked, batch in _batches(job, [name for name in names if name not in finished]):
            report("Finding finer features" if fine else FINDING, done / total)
            reader.mask_path = job.masks if masked else ""
            pycolmap.extract_features(
                database,
                job.images,
                batch,
                camera_mode=pycolmap.CameraMode.SINGLE,
                reader_options=reader,
                extraction_options=options,
                device=pycolmap.Device.cpu,
            )
            done += len(batch)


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


def _batches(job: Job, names: list[str]) -> list[tuple[bool, list[str]]]:
    """A few names at a time, and whether they have masks: COLMAP takes masks for all or none."""
    size = 4 * job.threads
    batches = []
    for masked, run in itertools.groupby(names, lambda n: Path(job.masks, f"{n}.png").exists()):
        alike = list(run)
        batches += [(masked, alike[start : start + size]) for start in range(0, len(alike), size)]
    return batches


def _lens_model(job: Job, photos: int) -> str:
    radial = "SIMPLE_RADIAL" if photos < _FEW_PHOTOS else "RADIAL"
    return f"{radial}_FISHEYE" if job.fisheye else radial


def _extraction_options(longest_side: int, fine: bool, threads: int) -> Any:
    # SIFT's time goes with the pixels of its first octave, which by default is the image doubled.
    # Only small images need that: a large one has real pixels to give instead.
    side = 2400 if fine else 1280
    doubled = longest_side < 0.6 * side
    options = pycolmap.FeatureExtractionOptions(max_image_size=side, num_threads=threads)
    options.sift.first_octave = -1 if doubled else 0
    options.sift.max_num_features = 6000 if fine else 1500
    options.sift.max_num_orientations = 2 if fine else 1
    options.sift.peak_threshold = 0.003  # plain floors and walls have only faint features
    return options
