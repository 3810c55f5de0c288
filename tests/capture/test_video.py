import numpy as np
import pytest
from PIL import Image, ImageFilter

from raykiln.capture.video import extract_frames
from raykiln.errors import RaykilnError
from raykiln.images import read_image
from tests.datasets import picture

av = pytest.importorskip("av")

SHARP = Image.fromarray(picture(0, (12, 8))).resize((96, 64), Image.Resampling.NEAREST)


def write_video(path, sharp_frames, degrees=0):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "10"}, width=96, height=64)
        stream.set_display_rotation(degrees)
        for number in range(12):
            image = SHARP if number in sharp_frames else SHARP.filter(ImageFilter.GaussianBlur(2))
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


@pytest.mark.parametrize("degrees", [0, 90, -90, 180])
def test_the_sharpest_of_each_stretch_is_kept_upright(tmp_path, degrees):
    write_video(tmp_path / "a.mp4", (1, 7, 8), degrees)
    paths = extract_frames(tmp_path / "a.mp4", tmp_path, 3)
    assert [path.stem[-2:] for path in paths] == ["01", "07", "08"]
    anticlockwise = np.array(SHARP.rotate(degrees, expand=True), int)
    assert np.abs(read_image(paths[0])[..., :3] - anticlockwise).mean() < 12


def test_a_short_video_gives_every_frame(tmp_path):
    write_video(tmp_path / "a.mkv", ())
    assert len(extract_frames(tmp_path / "a.mkv", tmp_path, 100)) == 12


def test_a_truncated_video(tmp_path):
    write_video(tmp_path / "a.mp4", ())
    (tmp_path / "a.mp4").write_bytes((tmp_path / "a.mp4").read_bytes()[:900])
    with pytest.raises(RaykilnError, match=r"a.mp4: it is damaged"):
        extract_frames(tmp_path / "a.mp4", tmp_path, 3)
