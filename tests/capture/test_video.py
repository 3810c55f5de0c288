import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from raykiln.capture.hdr import HLG, PQ
from raykiln.capture.video import extract_frames
from raykiln.errors import RaykilnError
from raykiln.images import read_image
from tests.datasets import picture

av = pytest.importorskip("av")

SHARP = Image.fromarray(picture(0, (12, 8))).resize((96, 64), Image.Resampling.NEAREST)


def write_video(path, sharp_frames, degrees=0, mirrored=False):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "10"}, width=96, height=64)
        stream.set_display_rotation(degrees, hflip=mirrored)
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


@pytest.mark.parametrize("degrees", [0, 90, -90, 180])
def test_a_mirrored_video_comes_out_as_it_plays(tmp_path, degrees):
    write_video(tmp_path / "a.mp4", (1,), degrees, mirrored=True)
    (path,) = extract_frames(tmp_path / "a.mp4", tmp_path, 1)
    as_played = np.array(ImageOps.mirror(SHARP.rotate(degrees, expand=True)), int)
    assert np.abs(read_image(path)[..., :3] - as_played).mean() < 12


def hdr_signal(nits, transfer):
    """ITU-R BT.2100's way from a display's BT.2020 light (..., 3) to the signal."""
    if transfer == PQ:
        power = (nits / 10_000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    luminance = (nits / 1000) @ [0.2627, 0.6780, 0.0593]
    scene = nits / 1000 * luminance[..., None] ** (-0.2 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_hdr_video_keeps_its_colours_and_its_highlights(tmp_path, transfer):
    colours = np.array([(200, 40, 40), (40, 160, 60), (50, 70, 200), (128, 128, 128)])
    light = np.vstack([((colours / 255 + 0.055) / 1.055) ** 2.4, [1] * 3, [2] * 3, [4] * 3])
    wide = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    signal = hdr_signal(203 * light @ np.transpose(wide), transfer)
    luma = signal @ [0.2627, 0.6780, 0.0593]
    blue = (signal[:, 2] - luma) / 1.8814
    red = (signal[:, 0] - luma) / 1.4746
    codes = np.stack([64 + 876 * luma, 512 + 896 * blue, 512 + 896 * red]).round().astype("<u2")
    frame = av.VideoFrame(7 * 32, 32, "yuv444p10le")
    for plane, values in zip(frame.planes, codes, strict=True):
        plane.update(np.tile(values.repeat(32), 32))
    with av.open(tmp_path / "a.mov", "w") as container:
        stream = container.add_stream("libx264", 30, {"qp": "0"}, width=7 * 32, height=32)
        stream.pix_fmt = "yuv444p10le"
        for tagged in (stream.codec_context, frame):
            tagged.color_trc = transfer
            tagged.color_primaries = tagged.colorspace = 9
        container.mux([*stream.encode(frame), *stream.encode()])

    (path,) = extract_frames(tmp_path / "a.mov", tmp_path, 1)
    seen = read_image(path)[16, 16::32, :3].astype(int)
    np.testing.assert_allclose(seen[:4], colours, atol=3)
    white, brighter, brightest = seen[4:, 0]
    assert 225 < white < brighter < brightest < 255


def test_a_short_video_gives_every_frame(tmp_path):
    write_video(tmp_path / "a.mkv", ())
    assert len(extract_frames(tmp_path / "a.mkv", tmp_path, 100)) == 12


def test_a_truncated_video(tmp_path):
    write_video(tmp_path / "a.mp4", ())
    (tmp_path / "a.mp4").write_bytes((tmp_path / "a.mp4").read_bytes()[:900])
    with pytest.raises(RaykilnError, match=r"a.mp4: it is damaged"):
        extract_frames(tmp_path / "a.mp4", tmp_path, 3)
