"""The training of `build`: an honest score, and then a model that has seen every photo.

A few photos are held out until about half of the budget is spent. The splats are scored on them,
and then go on with all the photos. A data set with a test split of its own keeps it to the end.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from raykiln.api.train import job_for
from raykiln.data.scene import Scene
from raykiln.evaluation.held_out import score_held_out
from raykiln.methods.job import Job
from raykiln.methods.options import plan_training
from raykiln.runs.checkpoint import write_checkpoint
from raykiln.runs.files import read_json, write_json
from raykiln.runs.folder import RunFolder
from raykiln.runtime.devices import Compute
from raykiln.runtime.progress import note
from raykiln.runtime.ranks import ALONE
from raykiln.sampling.rig import with_more_photos
from raykiln.settings.budget import Budget
from raykiln.training.loop import Callback, Trainer
from raykiln.training.saved import RunDefinition, SavedRun, find_saved
from raykiln.training.session import train_in
from raykiln.training.start import begin, has_same_views, resume

_SCORED_AT = 0.55
"""Of the budget. The splats still grow after this, so the held-out photos have their say."""
_PHOTOS_PER_HELD_OUT = 8
_MOST_HELD_OUT = 6
_SCORE_FILE = "held-out.json"
FORMAT_VERSION = 1


class HeldOut(NamedTuple):
    psnr: float | None
    views: int
    is_early: bool
    """Whether training went on after the score, and then with those views too."""


def train_for_build(
    data: Path,
    folder: RunFolder,
    options: Mapping[str, Any],
    compute: Compute,
    watchers: Sequence[Callback],
) -> tuple[Scene, HeldOut]:
    """Start or resume the run, and finish it. `options` are those of `train`, with `seconds`."""
    plan = plan_training(options)
    definition = RunDefinition(plan.kind, plan.fixed(), None, plan.preferences())
    job = job_for(data, plan, None, None, compute, ALONE)
    early = _holding_out(job)
    score_file = folder.path / _SCORE_FILE

    def train(job: Job, saved: SavedRun | None, until: float) -> Trainer:
        with ExitStack() as stack:
            if saved:
                trainer = resume(dataclasses.replace(job, budget=saved.budget), saved, stack)
            else:
                trainer = begin(job, definition, folder.checkpoint, stack, watchers)
                # However many photos there are to seed from, they leave the steps their time.
                trainer.budget = Budget(options["seconds"] + trainer.progress.seeding_seconds)
            trainer.warm_up()
            camera = job.scene_info.cameras[0]
            train_in(folder, trainer, definition, plan.run.save_every, camera, watchers, until)
        return trainer

    def score(trainer: Trainer) -> None:
        found = score_held_out(trainer.method.model, early.scene, most_rays=0)
        held_out = HeldOut(found and found.psnr, found.views if found else 0, early is not job)
        write_json(score_file, {"format_version": FORMAT_VERSION, **held_out._asdict()}, own=True)

    with folder.writing(), torch.random.fork_rng(devices=[]):
        saved = _resumable(folder, (early, job))
        if not saved:
            score_file.unlink(missing_ok=True)
        if early is not job and not (saved and has_same_views(job, saved)):
            trainer = train(early, saved, _SCORED_AT)
            score(trainer)
            old = [k for k, frame in enumerate(early.scene.frames) if frame.split == "train"]
            state = with_more_photos(trainer.method.state(), job.scene_info.cameras, old)
            saved = SavedRun(folder.checkpoint, definition, state, trainer.budget, trainer.progress)
            write_checkpoint(folder.checkpoint, saved.to_checkpoint())
        if not (saved and saved.progress.fraction >= 1 and score_file.exists()):
            trainer = train(job, saved, 1.0)
            if early is job:
                score(trainer)
    if not score_file.exists():
        return job.scene, HeldOut(None, 0, False)
    record = read_json(score_file)
    return job.scene, HeldOut(record["psnr"], record["views"], record["is_early"])


def _resumable(folder: RunFolder, jobs: Sequence[Job]) -> SavedRun | None:
    saved = find_saved(folder, ALONE)
    if saved and not any(has_same_views(job, saved) for job in jobs):
        note("The photos have changed since the last build, so training starts again.")
        return None
    return saved


def _holding_out(job: Job) -> Job:
    """`job` itself if its data has a split, or too few photos to spare one."""
    frames = list(job.scene.frames)
    if len(job.scene.split("train")) < len(frames) or len(frames) < _PHOTOS_PER_HELD_OUT - 2:
        return job
    count = np.clip(len(frames) // _PHOTOS_PER_HELD_OUT, 1, _MOST_HELD_OUT)
    # Never the first or the last, which may be the only photos of their ends of the scene.
    for number in np.linspace(0, len(frames) - 1, count + 2)[1:-1].round().astype(int):
        frames[number] = dataclasses.replace(frames[number], split="test")
    scene = dataclasses.replace(job.scene, frames=tuple(frames))
    cameras = tuple(frame.camera for frame in scene.split("train"))
    scene_info = dataclasses.replace(job.scene_info, cameras=cameras)
    return dataclasses.replace(job, scene=scene, scene_info=scene_info)
