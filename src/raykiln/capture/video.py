"""Picks sharp frames from a video, evenly through it."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from raykiln.errors import RaykilnError, import_extra
from raykiln.images import write_image
from raykiln.runtime.progress import track

SUFFIXES = (
    ".mp4",
    ".mov",
    ".m4v",
    ".mkv",
    ".webm",
    ".avi",
    ".mts",
    ".m2ts",
    ".mpg",
    ".wmv",
    ".3gp",
)

# Named, because FFmpeg also reads playlists, which point at other files and at the network.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf"
_JUDGED_SIDE = 640


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def extract_frames(video: Path, folder: Path, count: int) -> list[Path]:
    """Write the sharpest frame of each of `count` stretches, upright, named by its number."""
    with _opened(video) as (container, stream):
        total = sum(1 for packet in container.demux(stream) if packet.size)
    written = []
    with _opened(video) as (container, stream):
        stream.codec_context.thread_type = "AUTO"
        frames = enumerate(track(container.decode(stream), "Picking sharp frames", total))
        for _, stretch in itertools.groupby(frames, lambda item: item[0] * count // total):
            number, frame = max(stretch, key=lambda item: _sharpness(item[1]))
            written.append(folder / f"frame_{number:06}.jpg")
            write_image(written[-1], _as_shown(frame, float(stream.sample_aspect_ratio or 1)))
    return written


@contextmanager
def _opened(video: Path) -> Iterator[tuple[Any, Any]]:
    av = import_extra("av", "capture")
    try:
        with av.open(str(video.absolute()), options={"format_whitelist": _CONTAINERS}) as container:
            if not container.streams.video:
                raise RaykilnError(f"{video} has no video track.")
            yield container, container.streams.best("video")
    except av.FFmpegError as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged, or not a video"
        raise RaykilnError(f"Cannot read the video {video}: {cause}.") from error


def _sharpness(frame: Any) -> float:
    """The Laplacian's variance, at a size where noise and compression count for little."""
    shrink = max(frame.width, frame.height, _JUDGED_SIDE) / _JUDGED_SIDE
    width, height = (max(round(side / shrink), 3) for side in (frame.width, frame.height))
    small = frame.reformat(width, height, "gray", interpolation="AREA")
    grey = small.to_ndarray().astype(np.float32)
    around = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    return float((around - 4 * grey[1:-1, 1:-1]).var())


def _as_shown(frame: Any, pixel_aspect: float) -> np.ndarray:
    pixels = frame.to_ndarray(format="rgb24", width=round(frame.width * pixel_aspect))
    return np.rot90(pixels, round(frame.rotation / 90))
