"""Picks sharp frames from a video, evenly through it."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from raykiln.capture.hdr import HDR_TRANSFERS, tone_map
from raykiln.errors import RaykilnError, import_extra
from raykiln.images import write_image

SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".mxf"),
    *(".mts", ".m2ts", ".ts", ".mpg", ".mpeg"),
)

# Named, because FFmpeg also reads playlists, which point at other files and at the network.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,mxf"
_JUDGED_SIDE = 640


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def count_frames(video: Path) -> int:
    with _opened(video) as (container, stream):
        total = sum(1 for packet in container.demux(stream) if packet.size)
    if not total:
        raise RaykilnError(f"{video} has no frames.")
    return total


def extract_frames(
    video: Path, folder: Path, count: int, progress: Callable[[float], None] = lambda done: None
) -> list[Path]:
    """Write the sharpest frame of each of `count` stretches, upright, named by its number."""
    total = count_frames(video)
    written = []
    with _opened(video) as (container, stream):
        stream.codec_context.thread_type = "AUTO"
        frames = enumerate(container.decode(stream))
        for _, stretch in itertools.groupby(frames, lambda item: item[0] * count // total):
            number, frame = max(stretch, key=lambda item: _sharpness(item[1]))
            written.append(folder / f"frame_{number:06}.jpg")
            write_image(written[-1], _as_shown(frame, float(stream.sample_aspect_ratio or 1)))
            progress(len(written) / min(count, total))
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
    """uint8 sRGB (H, W, 3), as a player shows it."""
    width = round(frame.width * pixel_aspect)
    if frame.color_trc in HDR_TRANSFERS:
        signal = frame.to_ndarray(format="rgb48le", width=width)
        pixels = tone_map(signal, frame.color_trc, frame.color_primaries)
    else:
        pixels = frame.to_ndarray(format="rgb24", width=width)
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return pixels if matrix is None else _displayed(pixels, np.frombuffer(matrix, np.int32))


def _displayed(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Turn or mirror by FFmpeg's display matrix, which takes the row (x, y, 1) to the screen."""
    axes = matrix.reshape(3, 3)[:2, :2].astype(float)
    if abs(axes[0, 1]) > abs(axes[0, 0]):  # x runs up or down the screen
        pixels = pixels.swapaxes(0, 1)
        axes = axes[::-1]
    rightward, downward = np.where(axes.diagonal() < 0, -1, 1)
    return pixels[::downward, ::rightward]
