import sys
import threading
import weakref

import av
import numpy as np
import pytest

from raykiln.errors import RaykilnError
from raykiln.outputs.video import write_video

COLOURS = [(220, 30, 30), (30, 200, 40), (30, 40, 220), (255, 255, 255), (0, 0, 0)]


def plain_frames(width=32, height=24):
    return (np.full((height, width, 3), colour, np.uint8) for colour in COLOURS)


@pytest.mark.parametrize(
    ("size", "coded"), [((32, 24), (32, 24)), ((33, 21), (34, 22)), ((1, 1), (2, 2))]
)
def test_any_size_becomes_video_that_browsers_play(tmp_path, size, coded):
    path = tmp_path / "out.mp4"
    write_video(path, plain_frames(*size), fps=29.97)
    with av.open(path) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
        assert float(stream.average_rate) == pytest.approx(29.97)
        assert stream.codec_context.colorspace == 1  # BT.709
        frames = list(container.decode(stream))
    assert [(frame.width, frame.height) for frame in frames] == [coded] * len(COLOURS)
    for frame, (red, green, blue) in zip(frames, COLOURS, strict=True):
        luma = 16 + 219 * (0.2126 * red + 0.7152 * green + 0.0722 * blue) / 255
        assert frame.planes[0].height == coded[1]
        assert bytes(frame.planes[0])[0] == pytest.approx(luma, abs=3)
    content = path.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


def test_frames_are_let_go_as_they_are_encoded(tmp_path):
    given, most_held = [], 0

    def frames():
        nonlocal most_held
        for number in range(20):
            most_held = max(most_held, sum(frame() is not None for frame in given))
            given.append(weakref.ref(frame := np.full((16, 16, 3), number, np.uint8)))
            yield frame

    write_video(tmp_path / "out.mp4", frames(), fps=30)
    assert len(given) == 20
    assert most_held <= 2


def test_a_failure_leaves_the_older_video(tmp_path):
    def failing():
        yield from plain_frames()
        raise KeyboardInterrupt

    path = tmp_path / "out.mp4"
    path.write_bytes(b"older")
    with pytest.raises(KeyboardInterrupt):
        write_video(path, failing(), fps=30)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"older"]


def test_two_writers_of_one_video_take_turns(tmp_path):
    path = tmp_path / "out.mp4"
    counts = []

    def slow_frames():
        yield np.zeros((16, 16, 3), np.uint8)
        second.start()
        second.join(0.2)
        yield from np.zeros((4, 16, 16, 3), np.uint8)

    def second_frames():
        counts.append(len(list(av.open(path).decode())))
        yield from np.zeros((3, 16, 16, 3), np.uint8)

    second = threading.Thread(target=write_video, args=(path, second_frames(), 30))
    write_video(path, slow_frames(), fps=30)
    second.join()
    assert [*counts, len(list(av.open(path).decode()))] == [5, 3]
    assert list(tmp_path.iterdir()) == [path]


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(RaykilnError, match=r"\[video\]"):
        write_video(tmp_path / "out.mp4", plain_frames(), fps=30)
