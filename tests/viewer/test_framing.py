"""The first view, where the orbit may go, and that what is framed is what comes out."""

import dataclasses
import json
import math
import shlex

import numpy as np
import pytest
import torch

from raykiln.cli.main import main
from raykiln.geometry.camera import Camera
from raykiln.geometry.placement import Placement
from raykiln.splats.formats import read_splats, write_splats
from tests.viewer.pages import EYE, SMALL, TARGET, address, camera, decibels, decode
from tests.viewer.splat_scenes import ARC_DEGREES, AXES, visible_scene

SCENE = visible_scene(40)


@pytest.fixture
def opened(shared_page, tmp_path):
    """Opens the scene, with some changes to what it remembers, at its first view."""

    def open_scene(**changes):
        scene_info = dataclasses.replace(SCENE.scene_info, **changes)
        path = tmp_path / f"{tmp_path.name}.ply"
        write_splats(path, dataclasses.replace(SCENE, scene_info=scene_info))
        return shared_page.drop(path).still()

    return open_scene


def azimuth(page):
    """In degrees from the subject's front."""
    right, away, _ = AXES @ page.orbit()["eye"]
    return math.degrees(math.atan2(right, -away))


def test_the_first_view_holds_the_whole_subject_from_its_front(opened):
    page = opened()
    x, y, _ = camera(**page.orbit()).project(
        torch.tensor(SCENE.scene_info.subject.corners()).float()
    )
    reach = max((x / SMALL[0] - 0.5).abs().max(), (y / SMALL[1] - 0.5).abs().max())
    assert reach == pytest.approx(0.5, abs=0.01)
    assert azimuth(page) == pytest.approx(0, abs=0.1)


def test_the_orbit_stays_near_the_photos_until_it_is_freed(opened):
    page = opened().drag((-28, 0))
    assert ARC_DEGREES < azimuth(page) < ARC_DEGREES + 15
    assert azimuth(page.press("#stay-near").drag((-28, 0))) > ARC_DEGREES + 60


def test_the_next_photo_follows_the_one_that_is_shown(opened, tmp_path):
    page = opened()
    cameras = read_splats(next(tmp_path.iterdir())).scene_info.cameras
    page.go(eye=cameras[3].position, target=(0, 0, 0), up=AXES[2])
    page.tab.keyboard.press("]")
    assert page.orbit()["eye"] == pytest.approx(cameras[4].position, abs=1e-3)
    assert page.tab.text_content("#hint") == "Photo 5 of 5"


def test_a_walk_plays_along_its_photos_and_reset_stops_it(opened):
    eyes = [(0, -9 + step, 0) for step in range(6)]
    walk = tuple(Camera.looking_at(eye, (0, 9, 0), (0, 0, 1), (48, 32), 60) for eye in eyes)
    page = opened(cameras=walk, subject=None, up=(0, 0, 1)).press("#turntable")
    page.tab.wait_for_url(lambda url: "eye=0,-8." in url)
    assert page.press("#reset").still().orbit()["eye"] == pytest.approx(eyes[0])
    assert page.tab.get_attribute("#turntable", "aria-pressed") == "false"


def test_the_wheel_walks_round_a_bend_whatever_the_order_of_the_photos(opened):
    def on_bend(degrees):
        """The place and the heading, anticlockwise on a circle round the origin."""
        x, y = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        return np.array([3 * x, 3 * y, 0]), np.array([-y, x, 0])

    poses = [on_bend(degrees) for degrees in np.random.default_rng(0).permutation(13) * 15]
    cameras = [Camera.looking_at(eye, eye + ahead, (0, 0, 1), (48, 32), 60) for eye, ahead in poses]
    page = opened(cameras=tuple(cameras), subject=None, up=(0, 0, 1))
    assert page.orbit()["eye"] == pytest.approx(on_bend(0)[0], abs=1e-3)
    page.tab.mouse.move(30, 25)
    page.tab.mouse.wheel(0, -1850)  # six stops
    page.tab.wait_for_url(lambda url: "eye=3,0,0&" not in url)
    seen = camera(**page.orbit())
    assert [*seen.position, *seen.forward] == pytest.approx(np.concatenate(on_bend(90)), abs=0.05)


def test_the_up_axis_menu_follows_the_view_and_lets_keys_through(opened):
    page = opened()
    assert page.go(up=(0, -1, 0)).tab.input_value("#up-axis") == "0,-1,0"
    assert page.go(up=AXES[2]).tab.input_value("#up-axis") == ""
    page.tab.dispatch_event("#up-axis", "keydown", {"key": "k", "code": "KeyK"})
    assert page.tab.text_content("#keyframe-count") == "1"


def test_a_path_holds_each_view_the_crop_and_the_background(opened, tmp_path):
    placement = Placement((500_000.0, 4_000_000.0, 0.0), 2.0)
    page = opened(placement=placement)
    view = {"eye": placement.to_world(EYE), "target": placement.to_world(TARGET)}
    for fov in 30, 70:
        page.go(**view, fov=fov).press("#add-keyframe")
    page.press("#crop-to-subject").press("[aria-label=Grey]")
    file = page.download("#save-path", tmp_path)
    path = json.loads(file.read_text())
    focals = [SMALL[0] / 2 / math.tan(frame["camera_angle_x"] / 2) for frame in path["frames"]]
    assert focals == pytest.approx([camera(fov=30).fx, camera(fov=70).fx])
    eye = np.array(path["frames"][0]["transform_matrix"])[:3, 3]
    assert eye == pytest.approx(placement.to_world(EYE), abs=1e-4)
    assert path["frames"][0]["target"] == pytest.approx(view["target"], abs=1e-4)
    assert path["background"] == "#808080"
    corners = placement.to_world(SCENE.scene_info.subject.corners())
    along = corners @ np.transpose(path["box_axes"])
    assert path["box"] == pytest.approx([*along.min(0), *along.max(0)], abs=1e-4)
    name = tmp_path.name
    command = f"raykiln render {name}.ply --poses {file.name} --out {name}.mp4"
    assert page.tab.text_content("#path-command") == command
    page.go()


def test_the_offered_command_renders_what_was_framed(opened, tmp_path, monkeypatch):
    page = opened()
    framed = []
    for view in {"eye": EYE, "fov": 35}, {"eye": (-2.6, 1.9, 1.4), "fov": 60}:
        page.go(**view).press("#crop-to-subject").press("[aria-label=Grey]").press("#add-keyframe")
        framed.append(page.picture())
    page.download("#save-path", tmp_path)
    page.go()
    monkeypatch.chdir(tmp_path)
    words = shlex.split(page.tab.text_content("#path-command"))
    assert main([*words[1:-1], "frames", "--frames", "7"]) == 0
    frames = [decode(file.read_bytes()) for file in sorted((tmp_path / "frames").glob("*.png"))]
    assert min(decibels(frames[0], framed[0]), decibels(frames[-1], framed[1])) > 45
    # The path swings round the subject, which stays in the middle. The last view is the widest.
    covered = [(frame[14:42, 22:50] != 128).any(-1).mean() for frame in frames]
    assert min(covered) > 0.8 * covered[-1] > 0.1


def test_a_wide_window_shows_little_more_of_a_street_than_its_photos_do(opened):
    eyes = [(0, -9 + step, 0) for step in range(4)]
    walk = tuple(Camera.looking_at(eye, (0, 9, 0), (0, 0, 1), (32, 48), 40) for eye in eyes)
    bounds = dataclasses.replace(SCENE.scene_info.bounds, unbounded=True)
    seen = camera(**opened(cameras=walk, subject=None, up=(0, 0, 1), bounds=bounds).orbit())
    assert seen.width / seen.fx == pytest.approx(1.2 * walk[0].width / walk[0].fx, rel=0.01)


@pytest.mark.parametrize("placement", [Placement(), Placement((583e3, -4507e3, 35.0), 2.0**-12)])
def test_the_flags_of_the_crop_export_the_splats_that_are_shown(opened, tmp_path, placement):
    page = opened(placement=placement).slide("Highest X", 0.55).slide("Lowest Z", 0.4)
    shown = page.picture()
    shared = "&".join(map("=".join, page.address_fields().items()))
    assert decibels(page.press("#reset-crop").picture(), shown) < 30
    assert decibels(page.visit_hash(shared).picture(), shown) > 45
    flags = page.tab.text_content("#crop-box").split()
    source, part = str(next(tmp_path.iterdir())), tmp_path / "part.ply"
    main(["export", source, "--out", str(part), "--keep-floaters", *flags])
    view = page.orbit()
    assert decibels(page.drop(part).still().go(**view).picture(), shown) > 45


def test_keyframes_and_crop_outlast_another_file_and_a_reload(shared_page, tree_file):
    page = shared_page.show(tree_file()).press("#add-keyframe").slide("Highest X", 0.5)
    count = page.tab.text_content("#keyframe-count")
    before = page.picture()
    page.drop(tree_file("SH1")).still().address_fields()
    page.tab.reload()
    assert page.still().tab.text_content("#keyframe-count") == count
    assert page.tab.input_value("[aria-label='Highest X']") == "0.5"
    box = page.address_fields()["box"]
    assert (page.visit_hash(f"{address()}&box={box}").picture() == before).all()
    page.go()


def test_a_background_replaces_the_panorama(shared_page, tree_file):
    page = shared_page.show(tree_file("panorama"))
    assert page.picture()[0, 0].any()
    assert not page.press("[aria-label=Black]").picture()[0, 0].any()
    page.go()


def test_a_phone_held_sideways_shows_the_scene_beside_large_controls(
    visit, serve, tree_file, touch_profile
):
    page = visit(serve(tree_file("empty")), (560, 300), profile=touch_profile).still()
    page.tab.tap("[aria-controls=crop-panel]")
    picture, panel = (page.tab.locator(each).bounding_box() for each in ("#picture", "#crop-panel"))
    assert 200 < picture["width"] <= panel["x"]
    heights = "controls => controls.map((control) => control.offsetHeight)"
    assert min(page.tab.eval_on_selector_all("button:visible, [type=range]:visible", heights)) >= 36
    # A handle that was dragged to the far end can be taken back.
    box = page.slide("Lowest X", 1).tab.locator("[aria-label='Lowest X']").bounding_box()
    place = [box["x"] + box["width"] - 14, box["y"] + box["height"] / 2]
    assert (
        page.tab.evaluate("at => document.elementFromPoint(...at).ariaLabel", place) == "Lowest X"
    )
