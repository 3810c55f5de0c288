"""What was wrong with a capture, and what to shoot differently."""

import math

import numpy as np

from raykiln.geometry import paths
from raykiln.geometry.turntable import Coverage
from raykiln.protocols import SceneInfo

_FEW_PHOTOS = 20
_LOW_PSNR = 20.0
_LEAST_HEIGHT = math.radians(20)
_WIDEST_STEP = math.radians(45)


def advice_on(scene_info: SceneInfo, psnr: float | None) -> list[str]:
    """`psnr` is on held-out photos."""
    advice = _on_coverage(scene_info)
    if len(scene_info.cameras) < _FEW_PHOTOS:
        advice.append(
            f"{len(scene_info.cameras)} photos are few, and views between them may smear.\n"
            "Take 50 or more, a small step apart."
        )
    elif psnr is not None and psnr < _LOW_PSNR:
        advice.append(
            "The photos do not agree well with each other, so views between them may smear.\n"
            "Take smaller steps, lock the exposure, and wait for anything that moves to pass."
        )
    return advice


def _on_coverage(scene_info: SceneInfo) -> list[str]:
    subject = scene_info.subject
    if subject is None:
        if not paths.is_walk(scene_info.cameras):
            return []
        return [
            "The photos follow a walk and have no one subject, so the scene holds only along it.\n"
            "To look round freely, walk back as well, and also shoot to each side."
        ]
    coverage = Coverage.of(scene_info.cameras, np.array(subject.centre), np.array(subject.axes))
    advice = []
    gap = math.tau - coverage.arc
    if not coverage.goes_round:
        advice.append(
            f"The photos cover {math.degrees(coverage.arc):.0f}° round the subject. Its other "
            "sides were never seen, so the page and the video keep to the front.\n"
            "If it has a back, walk all the way round it."
        )
    elif gap > _WIDEST_STEP:
        advice.append(
            f"There is a gap of {math.degrees(gap):.0f}° in the photos round the subject.\n"
            "Take one at least every 15°."
        )
    if coverage.goes_round and coverage.highest < _LEAST_HEIGHT:
        advice.append(
            "The subject's top was hardly seen.\nGo round a second time, looking down on it."
        )
    return advice
