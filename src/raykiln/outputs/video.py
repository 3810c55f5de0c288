"""H.264 in MP4, as browsers and slide programs play it, encoded frame by frame."""

import itertools
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np

from raykiln.errors import RaykilnError, import_extra
from raykiln.runs.files import replacing

# Untagged video is shown in whichever colours the player guesses. Pixels are sRGB.
_ENCODER = {
    "crf": "18",
    "preset": "fast",
    "colorspace": "bt709",
    "color_primaries": "bt709",
    "color_trc": "iec61966-2-1",
    "color_range": "tv",
}


def write_video(path: Path, pictures: Iterable[np.ndarray], fps: float) -> None:
    """Encode uint8 (H, W, 3) pictures of one size. An odd side repeats its last row or column."""
    av = import_extra("av", "video")
    # The index goes first, so that the video plays while it downloads.
    muxer = {"movflags": "+faststart"}
    with replacing(path) as partial:
        partial.touch()  # a folder that cannot be written fails now, not after rendering
        even = map(_pad_to_even, pictures)
        first = next(even)
        try:
            # Absolute, so that FFmpeg never takes a name with a colon for a protocol.
            with av.open(str(partial.absolute()), "w", format="mp4", options=muxer) as container:
                rate = Fraction(fps).limit_denominator(1001)
                stream = container.add_stream("libx264", rate, options=dict(_ENCODER))
                codec = stream.codec_context
                codec.height, codec.width = first.shape[:2]
                codec.pix_fmt = "yuv420p"
                for pixels in itertools.chain([first], even):
                    frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
                    frame = frame.reformat(
                        format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
                    )
                    container.mux(stream.encode(frame))
                container.mux(stream.encode())
        except av.FFmpegError as error:
            raise RaykilnError(f"Cannot write {path}: {error.strerror}.") from error


def _pad_to_even(pixels: np.ndarray) -> np.ndarray:
    """Browsers play only 4:2:0 video, whose colour comes in blocks of 2×2."""
    height, width, _ = pixels.shape
    return np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
