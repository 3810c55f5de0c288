"""SIFT features of every image, into a COLMAP database."""

from pathlib import Path
from typing import Any

import pycolmap

from raykiln.capture.job import Job, report

_FEW_PHOTOS = 10
"""Fewer from one camera do not pin down a second distortion term."""


def extract_features(job: Job, database: Path) -> None:
    total, done, batch = job.image_count, 0, 4 * job.threads
    for names in job.cameras:
        reader = pycolmap.ImageReaderOptions(camera_model=_lens_model(job, len(names)))
        first = pycolmap.infer_camera_from_image(Path(job.images) / names[0], reader)
        options = _extraction_options(job, max(first.width, first.height))
        with pycolmap.Database.open(database) as opened:
            reader.existing_camera_id = opened.write_camera(first)
        for start in range(0, len(names), batch):
            report("Finding features", (done + start) / total)
            pycolmap.extract_features(
                database,
                job.images,
                names[start : start + batch],
                pycolmap.CameraMode.SINGLE,
                reader,
                options,
                pycolmap.Device.cpu,
            )
        done += len(names)


def _lens_model(job: Job, photos: int) -> str:
    radial = "SIMPLE_RADIAL" if photos < _FEW_PHOTOS else "RADIAL"
    return f"{radial}_FISHEYE" if job.fisheye else radial


def _extraction_options(job: Job, longest_side: int) -> Any:
    # SIFT's time goes with the pixels of its first octave, which by default is the image doubled.
    # Only small images need that: a large one has real pixels to give instead.
    side = 2400 if job.thorough else 1280
    doubled = longest_side < 0.6 * side
    options = pycolmap.FeatureExtractionOptions(max_image_size=side, num_threads=job.threads)
    options.sift.first_octave = -1 if doubled else 0
    options.sift.max_num_features = 6000 if job.thorough else 1500
    options.sift.max_num_orientations = 2 if job.thorough else 1
    options.sift.peak_threshold = 0.003  # plain floors and walls have only faint features
    return options
