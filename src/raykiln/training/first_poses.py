"""With --refine cameras, a new run mends rough poses before it builds anything on them."""

import dataclasses
import time
from typing import NamedTuple

import numpy as np

from raykiln.geometry import corrections as at
from raykiln.methods.job import Job
from raykiln.methods.settings import RefineSettings
from raykiln.runtime.progress import note
from raykiln.stereo.rough_poses import mended


class FirstPoses(NamedTuple):
    corrections: np.ndarray | None = None
    """(N, 7), for the training cameras. None if those are taken as given."""
    seconds: float = 0.0

    def applied_to(self, job: Job) -> Job:
        if self.corrections is None:
            return job
        cameras = at.corrected(job.scene_info.cameras, self.corrections)
        moved = iter(cameras)
        frames = tuple(
            dataclasses.replace(frame, camera=next(moved)) if frame.split == "train" else frame
            for frame in job.scene.frames
        )
        return dataclasses.replace(
            job,
            scene=dataclasses.replace(job.scene, frames=frames),
            scene_info=dataclasses.replace(job.scene_info, cameras=cameras),
        )


def find_first_poses(job: Job) -> FirstPoses:
    """The leader finds them, and every rank gets them."""
    if not (isinstance(job.settings, RefineSettings) and job.settings.moves_cameras):
        return FirstPoses()
    start = time.perf_counter()
    found = mended(job.scene.split("train"), job.scene_info.bounds) if job.ranks.is_leader else None
    seconds = time.perf_counter() - start
    if found is not None:
        degrees = np.degrees(np.linalg.norm(found[:, at.TURN], axis=1).mean())
        note(f"The poses were {degrees:.1f}° off. Matching the photos took {seconds:.0f} s.")
    content = job.ranks.broadcast_bytes(b"" if found is None else found.tobytes())
    corrections = np.frombuffer(content).reshape(-1, at.WIDTH).copy() if content else None
    return FirstPoses(corrections, seconds)
