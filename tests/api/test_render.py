import json
import shutil
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image

import raykiln
from raykiln.api.render import render
from raykiln.cli.main import main
from raykiln.data.formats.listing import from_opengl
from raykiln.demo_scene import demo_cameras
from raykiln.demo_scene.shapes import Box
from raykiln.demo_scene.tracer import Solid
from raykiln.errors import RaykilnError
from raykiln.evaluation.metrics import psnr
from raykiln.evaluation.protocol import composite
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.camera import Camera
from raykiln.images import read_image
from raykiln.octree.npz import write_octree
from raykiln.protocols import Picture, SceneInfo
from tests.outputs.analytic import AnalyticModel
from tests.splats.still_life import model_of, still_life
from tests.trees import ball_tree


class Veil:
    """Renders a quarter-opaque orange, and remembers the cameras."""

    def __init__(self, cameras=None):
        cameras = demo_cameras("train", 9, 16) if cameras is None else cameras
        self.scene_info, self.seen = SceneInfo(Bounds.around((0, 0, 0), 1), (0, 0, 1), cameras), []

    def render(self, camera):
        self.seen.append(camera)
        opacity = np.full((camera.height, camera.width), 0.25, np.float32)
        return Picture(opacity[..., None] * np.float32([1, 0.6, 0]), opacity, opacity + 1)


def poses_file(folder, positions, **more):
    poses = [[[1, 0, 0, x], [0, 1, 0, y], [0, 0, 1, z], [0, 0, 0, 1]] for x, y, z in positions]
    frames = [{"transform_matrix": pose} for pose in poses]
    path = folder / "poses.json"
    path.write_text(json.dumps({"camera_angle_x": 0.9, "frames": frames, **more}))
    return path


def test_the_command_draws_a_files_poses_in_order(tiny_run, tiny_scene, tmp_path, capsys):
    poses = shutil.copy(tiny_scene / "transforms_train.json", tmp_path)
    out = tmp_path / "frames"
    assert main(["render", str(tiny_run), "--out", str(out), "--poses", poses, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["frames"] == len(list(out.iterdir())) == 24
    truths = [composite(read_image(tiny_scene / f"train/r_{number}.png")) for number in range(24)]
    for number, path in enumerate(sorted(out.iterdir())):
        assert np.argmax([psnr(np.array(Image.open(path)), truth) for truth in truths]) == number


@pytest.mark.parametrize(("seconds", "warned"), [(0.5, False), (6, True)])
def test_a_long_render_says_so_at_its_start(tmp_path, monkeypatch, capsys, seconds, warned):
    model = Veil()
    clock = SimpleNamespace(perf_counter=lambda: seconds * len(model.seen))
    monkeypatch.setattr("raykiln.api.render.time", clock)
    render(model, tmp_path / "frames", frames=52)
    assert capsys.readouterr().err.count("will take about 5 minutes") == warned


def test_no_data_set_is_needed(tiny_scene, tmp_path):
    data = shutil.copytree(tiny_scene, tmp_path / "data")
    raykiln.train(data, tmp_path / "run", steps=1, log2_entries=8)
    shutil.rmtree(data)
    report = render(tmp_path / "run", tmp_path / "orbit.mp4", frames=3)
    with av.open(report.out) as video:
        assert [(frame.width, frame.height) for frame in video.decode()] == [(64, 64)] * 3


def test_another_tools_octree_gets_an_orbit_but_no_tour(tmp_path):
    write_octree(tmp_path / "tree.npz", ball_tree())
    render(tmp_path / "tree.npz", tmp_path / "out", frames=2, size=(40, 30), rgba=True)
    alpha = read_image(tmp_path / "out/0001.png")[..., 3]
    assert (alpha.shape, alpha[0, 0], alpha.max() > 200) == ((30, 40), 0, True)
    with pytest.raises(RaykilnError, match="training cameras"):
        render(Veil(cameras=()), tmp_path / "out", path="tour")


def test_pngs_are_on_white_or_have_straight_alpha(tmp_path):
    render(Veil(), tmp_path / "white", frames=1)
    render(Veil(), tmp_path / "clear", frames=1, rgba=True)
    assert Image.open(tmp_path / "white/0000.png").getpixel((0, 0)) == (255, 230, 191)
    assert Image.open(tmp_path / "clear/0000.png").getpixel((0, 0)) == (255, 153, 0, 64)


def test_a_background_comes_from_the_flag_or_else_from_the_pages_path(tmp_path):
    poses = poses_file(tmp_path, [(0, 0, 3)], keyframes=True, background="#0000ff")
    render(Veil(), tmp_path / "file", poses=poses)
    render(Veil(), tmp_path / "flag", poses=poses, background="black")
    assert Image.open(tmp_path / "file/0000.png").getpixel((0, 0)) == (64, 38, 191)
    assert Image.open(tmp_path / "flag/0000.png").getpixel((0, 0)) == (64, 38, 0)


@pytest.mark.parametrize("kind", ["field", "tree", "splats"])
def test_a_pages_turned_crop_is_what_comes_out(tiny_run, tmp_path, kind):
    models = {"field": tiny_run, "tree": tmp_path / "tree.npz", "splats": model_of(still_life())}
    write_octree(models["tree"], ball_tree())

    def alpha(name, **crop):
        poses = poses_file(tmp_path, [(0, 0, 5)], keyframes=True, w=32, h=32, **crop)
        render(models[kind], tmp_path / name, poses=poses, rgba=True, size=(32, 32))
        return read_image(tmp_path / name / "0000.png")[..., 3]

    whole = alpha("whole")
    half = alpha("half", box=[-9, -9, -9, 9, 0, 9], box_axes=[[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
    assert (whole[:, :14].max() > 128, half[:, :14].max()) == (True, 0)
    np.testing.assert_allclose(half[:, 18:], whole[:, 18:], atol=5)


def test_the_turntable_shows_the_whole_subject_alone(tmp_path):
    render(model_of(still_life()), tmp_path, subject=True, frames=4, rgba=True)
    for path in tmp_path.iterdir():
        alpha = read_image(path)[..., 3]
        assert alpha.sum() == alpha[1:-1, 1:-1].sum() > 0.15 * 255 * alpha.size


def test_keyframes_swing_round_their_own_targets_and_keep_their_zoom(tmp_path):
    keys = [Camera.looking_at((x, 5, 1), (0, 5, 0)) for x in (3, -3)]
    frames = [
        {"transform_matrix": from_opengl(key.world_from_camera).tolist(), "target": [0, 5, 0]}
        | {"camera_angle_x": angle}
        for key, angle in zip(keys, (0.5, 1.0), strict=True)
    ]
    poses = tmp_path / "path.json"
    poses.write_text(json.dumps({"keyframes": True, "w": 16, "h": 16, "frames": frames}))
    render(veil := Veil(), tmp_path / "out", poses=poses, frames=9)
    for camera in veil.seen:
        np.testing.assert_allclose(camera.position + 10**0.5 * camera.forward, (0, 5, 0), atol=1e-6)
    assert [2 * np.arctan(8 / veil.seen[k].fx) for k in (0, -1)] == pytest.approx([0.5, 1.0])


def test_a_walk_gets_a_tour(tmp_path):
    veil = Veil([Camera.looking_at((0, y, 0), (0, 99, 0), size=(8, 8)) for y in range(9)])
    render(veil, tmp_path, frames=5)
    assert [camera.position[1] for camera in veil.seen] == pytest.approx([0, 2, 4, 6, 8])


def test_depth_is_along_the_axis_in_world_units(tmp_path):
    slab = AnalyticModel([Solid(Box((0, 0, 0), (2, 2, 0.5)), None)], size=32)
    render(slab, tmp_path, poses=poses_file(tmp_path, [(0, 0, 3), (0, 0, 4)]), depth=True)
    for name, height in (("0000", 2.75), ("0001", 3.75)):
        depth = np.load(tmp_path / f"depth/{name}.npy")
        assert (depth.dtype, depth[0, 0]) == (np.float32, 0)
        np.testing.assert_allclose(depth[depth > 0], height, rtol=1e-5)
    nearer, farther = (read_image(path)[16, 16, 0] for path in sorted(tmp_path.glob("depth/*.png")))
    assert farther / nearer == pytest.approx(2.75 / 3.75, abs=0.01)


@pytest.mark.parametrize(("keyframes", "frames", "count"), [(True, None, 61), (False, 5, 5)])
def test_keyframes_are_interpolated(tmp_path, keyframes, frames, count):
    veil = Veil()
    poses = poses_file(tmp_path, [(0, 0, 3), (2, 0, 3)], keyframes=keyframes, w=32, h=18)
    assert render(veil, tmp_path / "move.mp4", poses=poses, frames=frames).frames == count
    along = [camera.position[0] for camera in veil.seen]
    assert along == pytest.approx(np.linspace(0, 2, count))
    assert {(camera.width, camera.height) for camera in veil.seen} == {(32, 18)}


def test_a_video_of_mixed_sizes_takes_the_first(tmp_path):
    veil, poses = Veil(), poses_file(tmp_path, [(0, 0, 3), (1, 0, 3)], w=32, h=18)
    document = json.loads(poses.read_text())
    document["frames"][1] |= {"w": 18, "h": 32}
    poses.write_text(json.dumps(document))
    render(veil, tmp_path / "mixed.mp4", poses=poses)
    assert [(camera.width, camera.height) for camera in veil.seen] == [(32, 18)] * 2


def test_forward_facing_cameras_get_a_spiral(tmp_path):
    spots = [(x, -4, z) for x in (-0.5, 0.5) for z in (-0.5, 0.5)]
    veil = Veil([Camera.looking_at(spot, (0, 0, 0), size=(8, 8)) for spot in spots])
    render(veil, tmp_path, frames=16)
    assert np.ptp([camera.position for camera in veil.seen], axis=0) == pytest.approx((0.8, 0, 0.8))


def test_a_tour_starts_at_a_training_view(tmp_path):
    veil = Veil()
    render(veil, tmp_path, path="tour", frames=2)
    assert any(
        np.allclose(veil.seen[0].position, seen.position) for seen in veil.scene_info.cameras
    )


def test_older_frames_are_pointed_out(tmp_path, capsys):
    render(Veil(), tmp_path, frames=3)
    render(Veil(), tmp_path, frames=1)
    assert "2 older frames" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("a.gif", {}, "--out"),
        ("a.mp4", {"rgba": True}, "--rgba"),
        ("a", {"size": (0, 10)}, "--size"),
        ("a", {"size": (10**6, 10)}, "--size"),
        ("a", {"frames": 0}, "--frames"),
        ("a", {"background": "plaid"}, "--background"),
        ("a", {"path": "tour", "distance": 2}, "--distance"),
        ("a", {"subject": True}, "cannot be cropped"),
        ("a", {"path": "zigzag"}, "--path"),
        ("a", {"path": "orbit", "poses": "poses.json"}, "not both"),
        ("a", {"poses": "absent.json"}, r"absent\.json"),
    ],
)
def test_mistakes_are_named_before_anything_is_drawn(tmp_path, out, options, message):
    with pytest.raises(RaykilnError, match=message):
        render(Veil(), tmp_path / out, **options)
    assert not list(tmp_path.iterdir())


def test_a_file_cannot_ask_for_an_enormous_frame(tmp_path):
    poses = poses_file(tmp_path, [(0, 0, 3)], w=20_000, h=100)
    with pytest.raises(RaykilnError, match=r"poses\.json"):
        render(Veil(), tmp_path / "out", poses=poses)


@pytest.mark.parametrize("knows_cameras", [True, False])
def test_poses_in_opencvs_axes_are_turned_but_a_look_outward_is_not(
    tmp_path, capsys, knows_cameras
):
    inward = [camera.world_from_camera for camera in demo_cameras("test", 6, 16)]
    outward = [pose * (-1, 1, -1, 1) for pose in inward]
    for written, wanted in (inward, inward), (map(from_opengl, outward), outward):
        frames = [{"transform_matrix": pose.tolist()} for pose in written]
        veil = Veil(None if knows_cameras else ())
        render(veil, tmp_path / "out", poses=poses_file(tmp_path, [], frames=frames), size=(8, 8))
        np.testing.assert_allclose([c.world_from_camera for c in veil.seen], wanted, atol=1e-6)
        assert ("OpenCV" in capsys.readouterr().err) == (wanted is inward)
