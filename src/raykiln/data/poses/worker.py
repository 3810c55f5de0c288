"""Structure from motion with pycolmap. Run as a program, on a Job saved as JSON.

Progress goes to stdout, a JSON list [stage, share done] to a line.
"""

import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from raykiln.data.poses.job import Job
from raykiln.data.poses.matching import Pair, bridging_pairs, likely_pairs, likeness, match

_MIN_INLIERS = 15
_FIRM_INLIERS = 40
"""A weaker link seldom suffices to place a photo, so better ones are still looked for."""
_BRIDGING_ROUNDS = 3
_FEW_PHOTOS = 10
"""Fewer from one camera do not pin down a second distortion term."""


def main(job: Job) -> None:
    pycolmap.set_random_seed(0)
    database = Path(job.scratch) / "features.db"
    extract_features(job, database)
    with pycolmap.Database.open(database) as opened:
        match_photos(job, opened)
    if models := place_cameras(job, database):
        model = max(models, key=lambda model: model.num_reg_images())
        refine(job, model)
        model.write(job.model)


def report(stage: str, done: float) -> None:
    """Also ends this process, by a broken pipe, if the parent was killed."""
    print(json.dumps([stage, done]), flush=True)


def extract_features(job: Job, database: Path) -> None:
    total, done, batch = sum(map(len, job.cameras)), 0, 4 * job.threads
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
    options.sift.max_num_features = 6000 if job.thorough else 2000
    options.sift.peak_threshold = 0.003  # plain floors and walls have only faint features
    return options


def match_photos(job: Job, database: Any) -> None:
    images = sorted(database.read_all_images(), key=lambda image: image.name)
    cameras = [database.read_camera(image.camera_id) for image in images]
    descriptors = [np.array(database.read_descriptors(image.image_id).data) for image in images]
    places = [database.read_keypoints(image.image_id)[:, :2].astype(float) for image in images]
    options = pycolmap.TwoViewGeometryOptions(min_num_inliers=_MIN_INLIERS)
    options.ransac.random_seed, options.ransac.max_num_trials = 0, 2000

    def compare(pair: Pair) -> tuple[np.ndarray, Any]:
        a, b = pair
        matches = match(descriptors[a], descriptors[b])
        return matches, pycolmap.estimate_two_view_geometry(
            cameras[a], places[a], cameras[b], places[b], matches, options
        )

    alike = likeness(descriptors)
    pairs = likely_pairs(alike, neighbours=30 if job.thorough else 10)
    tried: set[Pair] = set()
    linked = []
    with ThreadPoolExecutor(job.threads) as pool:
        for _ in range(1 + _BRIDGING_ROUNDS):
            ordered = sorted(pairs)
            for (a, b), (matches, geometry) in zip(
                ordered, pool.map(compare, ordered), strict=True
            ):
                database.write_matches(images[a].image_id, images[b].image_id, matches)
                database.write_two_view_geometry(images[a].image_id, images[b].image_id, geometry)
                if len(geometry.inlier_matches) >= _FIRM_INLIERS:
                    linked.append((a, b))
                tried.add((a, b))
                pairs.remove((a, b))
                report("Matching photos", len(tried) / (len(tried) + len(pairs)))
            pairs = bridging_pairs(alike, linked, tried)


def place_cameras(job: Job, database: Path) -> list[Any]:
    total, placed = sum(map(len, job.cameras)), itertools.count(3)
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=job.threads, random_seed=0, min_model_size=3, max_num_models=10
    )
    # Adjust seldom and roughly on the way. `refine` does it properly, once, at the end.
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4
    options.ba_local_max_num_iterations, options.ba_local_max_refinements = 8, 1
    options.ba_global_max_num_iterations, options.ba_global_max_refinements = 20, 2
    options.ba_local_function_tolerance = options.ba_global_function_tolerance = 1e-3
    report("Placing cameras", 0)
    models = pycolmap.incremental_mapping(
        database,
        job.images,
        Path(job.scratch) / "models",
        options,
        next_image_callback=lambda: report("Placing cameras", min(next(placed) / total, 1)),
    )
    return list(models.values())


def refine(job: Job, model: Any) -> None:
    report("Refining", 0)
    options = pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.refine_principal_point = min(map(len, job.cameras)) >= 2 * _FEW_PHOTOS
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    solver = options.ceres.solver_options
    solver.num_threads, solver.max_num_iterations, solver.function_tolerance = job.threads, 30, 1e-5
    pycolmap.bundle_adjustment(model, options)


if __name__ == "__main__":
    main(Job(**json.loads(Path(sys.argv[1]).read_bytes())))
