"""Moving the camera, and what the page saves."""

import json

import numpy as np
import pytest

from raykiln.data.camera_files import read_cameras
from raykiln.viewer.site import export_site, tree_site
from tests.trees import tree_camera
from tests.viewer.pages import (
    EYE,
    ROOMY,
    SMALL,
    TARGET,
    address,
    camera,
    decibels,
    decode,
    file_server,
)

DISTANCE = np.linalg.norm(np.subtract(EYE, TARGET))
RIGHT, _, FORWARD = camera().world_from_camera[:3, :3].T


@pytest.fixture
def page(shared_page):
    return shared_page.go().still()


def distance(orbit):
    return np.linalg.norm(orbit["eye"] - orbit["target"])


def test_dragging_orbits_and_the_address_brings_the_view_back(page):
    before = page.picture()
    page.drag((15, 4))
    orbit, after = page.orbit(), page.picture()
    assert decibels(after, before) < 30
    assert distance(orbit) == pytest.approx(DISTANCE, abs=1e-3)
    assert (orbit["eye"] - EYE) @ RIGHT < -1  # the scene follows the pointer
    assert orbit["eye"][2] > EYE[2]
    page.tab.reload()
    assert decibels(page.picture(), after) > 45


def test_dragging_never_passes_the_pole(page):
    page.drag((0, 30))
    arm = page.orbit()["eye"] - TARGET
    assert arm[2] > 0.99 * DISTANCE
    assert arm[:2] @ EYE[:2] > 0


def test_panning_keeps_the_target_under_the_pointer(page):
    page.drag((12, -7), "right")
    seen = camera(**page.orbit())
    x, y, _ = seen.project(seen.rays().origins.new_tensor([TARGET]))
    assert [x.item(), y.item()] == pytest.approx([SMALL[0] / 2 + 12, SMALL[1] / 2 - 7], abs=0.01)


def test_the_wheel_zooms(page):
    page.tab.mouse.move(30, 25)
    page.tab.mouse.wheel(0, -300)
    assert 0.5 * DISTANCE < distance(page.orbit()) < 0.8 * DISTANCE


@pytest.mark.parametrize(("key", "way"), [("w", FORWARD), ("a", -RIGHT), ("e", (0, 0, 1))])
def test_keys_fly(page, key, way):
    page.tab.keyboard.down(key)
    page.tab.wait_for_selector("[data-state=moving]", state="attached")
    page.tab.keyboard.up(key)
    flown = page.orbit()["eye"] - EYE
    assert flown / np.linalg.norm(flown) == pytest.approx(way, abs=0.01)


def test_a_pinch_zooms_and_a_flick_glides_on(visit, serve, tree_file, touch_profile):
    page = visit(serve(tree_file("empty")) + address(), profile=touch_profile).still()
    page.touch([(24, 28), (48, 28)], [(6, 28), (66, 28)])
    assert distance(page.orbit()) == pytest.approx(DISTANCE * 12 / 30, rel=0.01)

    def turned():
        arm = page.orbit()["eye"] - TARGET
        return np.angle(complex(*np.subtract(EYE, TARGET)[:2]) / complex(*arm[:2]))

    flick = [(30, 28)], [(32, 28)], [(34, 28)], [(36, 28)]
    page.tab.emulate_media(reduced_motion="reduce")
    page.go().touch(*flick)
    dragged = turned()
    page.tab.emulate_media(reduced_motion="no-preference")
    page.go().touch(*flick).tab.wait_for_timeout(800)
    assert turned() > 2 * dragged > 0.5


@pytest.mark.parametrize("fragment", ["#eye=1,2&fov=x", address(eye=TARGET)])
def test_with_no_usable_address_the_view_is_the_scenes(page, fragment):
    page.orbit()
    page.tab.evaluate("hash => history.replaceState(null, '', hash)", fragment)
    page.tab.reload()
    first = camera(**page.still().orbit())
    assert first.world_from_camera == pytest.approx(tree_camera().world_from_camera, abs=1e-4)


def test_a_screenshot_is_the_sharp_picture(page, tmp_path):
    path = page.go(eye=(1, 3, 1)).download("#screenshot", tmp_path)
    assert path.name == "SH4.png"
    assert (decode(path.read_bytes()) == page.picture()).all()


def test_keyframes_are_read_back_as_the_same_cameras(page, tmp_path):
    eyes = [EYE, (1.0, 3.0, -0.5), (9.0, 9.0, 9.0)]
    for eye in eyes:
        page.go(eye=eye).tab.keyboard.press("k")
    path = page.press("#remove-keyframe").download("#save-path", tmp_path)
    assert json.loads(path.read_text())["keyframes"]
    for read, eye in zip(read_cameras(path), eyes[:2], strict=True):
        assert read.rays().directions == pytest.approx(camera(eye=eye).rays().directions, abs=1e-5)
        assert read.position == pytest.approx(eye)


def test_the_toolbar_fits_and_opens_one_panel_at_a_time(page):
    with page.sized(ROOMY):
        assert page.text("frame-rate").endswith(" fps")
        for panel in ("crop", "path", "scene", "help"):
            page.tab.click(f"[aria-controls={panel}-panel]")
            box = page.tab.locator(".panel:visible").bounding_box()
            assert min(box["x"], box["y"], ROOMY[0] - box["x"] - box["width"]) >= 0
        page.tab.keyboard.press("Escape")


def test_an_exported_site_works_under_a_sub_path(visit, page, tree_file, tmp_path):
    export_site(tree_site(tree_file()), tmp_path / "any" / "where")
    with file_server(tmp_path) as url:
        picture = visit(f"{url}any/where/{address()}").picture()
    assert (picture == page.picture()).all()


def test_an_exported_site_opened_as_a_file_says_what_to_do(visit, tree_file, tmp_path):
    export_site(tree_site(tree_file()), tmp_path)
    page = visit((tmp_path / "index.html").as_uri())
    assert page.tab.is_visible("#needs-server")
    page.tab.close()
    page.complaints.clear()  # the browser's refusal to load modules
