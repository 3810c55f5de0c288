"""Places cameras by incremental structure from motion (Schönberger and Frahm 2016)."""

import itertools
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pycolmap

from raykiln.capture.job import Job, report
from raykiln.capture.joining import joined
from raykiln.capture.links import Links
from raykiln.capture.misplaced import misplaced_photos
from raykiln.capture.progress import PLACING, REFINING

_ENOUGH_PHOTOS = 10
"""So many from one camera pin down a second distortion term. A young model would bend it."""
_MANY_PHOTOS = 20
"""So many from one camera pin down its principal point."""


@dataclass(frozen=True)
class Attempt:
    name: str
    """Of the folder that keeps its result."""
    label: str = PLACING
    lenient: bool = False
    """Start from a pair that moves straight ahead, and place a photo by few points."""
    structureless: bool = False
    """Place a photo that sees too few 3D points by its matches alone (Zheng and Wu 2015)."""


def place_cameras(job: Job, links: Links, attempt: Attempt, start: Any = None) -> Any:
    """The largest model that the links give, grown from the model `start` if given; or None."""
    kept = Path(job.scratch) / attempt.name
    if not kept.exists():
        model = _largest_model(job, links, attempt, start)
        if model:
            _drop_misplaced(model, links, attempt)
        save_model(model, kept)
    return pycolmap.Reconstruction(kept) if any(kept.iterdir()) else None


def save_model(model: Any, folder: Path) -> None:
    """The folder appears complete or not at all. For None it is empty."""
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    if model:
        model.write(partial)
    partial.replace(folder)


def refine(job: Job, model: Any) -> None:
    """Bundle adjustment to convergence."""
    report(REFINING, 0)
    photos = Counter(model.image(image_id).camera_id for image_id in model.reg_image_ids())
    for camera_id, count in photos.items():
        if count >= _ENOUGH_PHOTOS:
            camera = model.camera(camera_id)
            camera.model = camera.model.name.removeprefix("SIMPLE_")
            camera.params = [*camera.params, 0]
    options = pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.refine_principal_point = min(photos.values()) >= _MANY_PHOTOS
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    solver = options.ceres.solver_options
    solver.num_threads = job.threads
    solver.max_num_iterations = 30
    solver.function_tolerance = 1e-5
    pycolmap.bundle_adjustment(model, options)
    report(REFINING, 0.8)
    model.extract_colors_for_all_images(job.images)
    report(REFINING, 1)


def _drop_misplaced(model: Any, links: Links, attempt: Attempt) -> None:
    misplaced = [links.image_ids[photo] for photo in misplaced_photos(model, links)]
    if misplaced and attempt.structureless:
        # Whatever was placed after a wrong guess may rest on it, and would fit it well.
        in_order = list(model.reg_image_ids())
        misplaced = in_order[min(map(in_order.index, misplaced)) :]
    for image_id in misplaced:
        model.deregister_frame(model.image(image_id).frame_id)


def _largest_model(job: Job, links: Links, attempt: Attempt, start: Any) -> Any:
    """Growing from `start` gives one model, so the call for a joined one goes no deeper."""
    report(attempt.label, 0)
    options = _options(attempt, job.threads)
    folder = Path(job.scratch) / "mapping"
    folder.mkdir(exist_ok=True)
    if start:
        # Its points are made anew, because features and links have changed since.
        copy = pycolmap.Reconstruction(start)
        pycolmap.triangulate_points(copy, links.database, job.images, folder, options=options)
    placed = itertools.count(len(links.placed(start)) or 3)
    models = pycolmap.incremental_mapping(
        links.database,
        job.images,
        folder,
        options,
        input_path=folder if start else "",
        next_image_callback=lambda: report(attempt.label, min(next(placed) / len(links.names), 1)),
    )
    if not models:
        return None
    largest, *others = sorted(models.values(), key=lambda model: -model.num_reg_images())
    if whole := joined(largest, others):
        grown = _largest_model(job, links, attempt, whole)
        if len(links.placed(grown)) > len(links.placed(largest)):
            return grown
    return largest


def _options(attempt: Attempt, threads: int) -> Any:
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=threads, random_seed=0, min_model_size=3, max_num_models=10
    )
    options.extract_colors = False  # which reads every image: `refine` does it once
    # Adjust seldom and roughly on the way. `refine` does it properly, once, at the end.
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4
    options.ba_local_max_num_iterations = 8
    options.ba_local_max_refinements = 1
    options.ba_global_max_num_iterations = 20
    options.ba_global_max_refinements = 2
    options.ba_local_function_tolerance = options.ba_global_function_tolerance = 1e-3
    options.structure_less_registration_fallback = attempt.structureless
    if attempt.lenient:
        options.mapper.init_max_forward_motion = 1.0
        options.mapper.init_min_tri_angle = 4.0
        options.mapper.init_min_num_inliers = 50
        options.mapper.abs_pose_min_num_inliers = 15
        options.triangulation.ignore_two_view_tracks = False
    return options
