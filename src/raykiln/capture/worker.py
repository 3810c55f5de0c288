"""Structure from motion with pycolmap. Run as a program, on a Job saved as JSON."""

import itertools
import json
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pycolmap

from raykiln.capture.features import extract_features
from raykiln.capture.job import Job, report
from raykiln.capture.links import Links
from raykiln.capture.matching import Pair, successive_pairs

_WIDEST_MATCH = math.radians(100)
"""SIFT does not know a surface again from so far round."""
_ORDERED_SHARE = 0.8
_MANY_PHOTOS = 20
"""So many from one camera pin down its principal point."""


def main(job: Job) -> None:
    pycolmap.set_random_seed(0)
    database = Path(job.scratch) / "features.db"
    extract_features(job, database)
    links = Links(database, job.threads)
    links.compare_likely(neighbours=30 if job.thorough else 10)
    model = place_cameras(job, links, links.geometries, "Placing cameras")
    if model is None:
        return
    if is_folded(model, links):
        model = unfold(job, links, model)
    refine(job, model)
    model.write(job.model)


def place_cameras(job: Job, links: Links, pairs: Iterable[Pair], stage: str) -> Any:
    """The largest model that the links between `pairs` give, or None."""
    links.save(pairs)
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=job.threads, random_seed=0, min_model_size=3, max_num_models=10
    )
    # Adjust seldom and roughly on the way. `refine` does it properly, once, at the end.
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4
    options.ba_local_max_num_iterations, options.ba_local_max_refinements = 8, 1
    options.ba_global_max_num_iterations, options.ba_global_max_refinements = 20, 2
    options.ba_local_function_tolerance = options.ba_global_function_tolerance = 1e-3
    placed = itertools.count(3)
    report(stage, 0)
    models = pycolmap.incremental_mapping(
        links.database,
        job.images,
        Path(job.scratch) / "models",
        options,
        next_image_callback=lambda: report(stage, min(next(placed) / job.image_count, 1)),
    )
    return max(models.values(), key=lambda model: model.num_reg_images(), default=None)


def is_folded(model: Any, links: Links) -> bool:
    """Whether photos that were taken in order jump to the far side of the subject.

    That happens where two sides look alike, as on a can with its label printed twice.
    """
    steps = successive_pairs(len(links.image_ids), reach=1)
    linked = steps & links.firm()
    return len(linked) >= _ORDERED_SHARE * len(steps) and bool(opposed(model, links, linked))


def unfold(job: Job, links: Links, folded: Any) -> Any:
    """Trust the photos' order first. Then close loops, with the links that agree with it."""
    nearby = successive_pairs(len(links.image_ids), reach=4)
    links.compare(nearby)
    chain = place_cameras(job, links, nearby, "Telling like sides apart")
    if chain is None or chain.num_reg_images() < _ORDERED_SHARE * folded.num_reg_images():
        return folded
    agreeing = links.geometries.keys() - opposed(chain, links, links.geometries)
    return place_cameras(job, links, agreeing, "Placing cameras") or chain


def opposed(model: Any, links: Links, pairs: Iterable[Pair]) -> set[Pair]:
    """The pairs whose cameras, in `model`, are turned too far apart to truly match."""
    placed = set(model.reg_image_ids())
    turns = {
        number: model.image(image_id).cam_from_world().rotation
        for number, image_id in enumerate(links.image_ids)
        if image_id in placed
    }
    known = ((a, b) for a, b in pairs if a in turns and b in turns)
    return {(a, b) for a, b in known if turns[a].angle_to(turns[b]) > _WIDEST_MATCH}


def refine(job: Job, model: Any) -> None:
    report("Refining", 0)
    options = pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.refine_principal_point = min(map(len, job.cameras)) >= _MANY_PHOTOS
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    solver = options.ceres.solver_options
    solver.num_threads, solver.max_num_iterations, solver.function_tolerance = job.threads, 30, 1e-5
    pycolmap.bundle_adjustment(model, options)


if __name__ == "__main__":
    main(Job(**json.loads(Path(sys.argv[1]).read_bytes())))
