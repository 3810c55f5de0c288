"""The page that is one file."""

import base64
import html
import re

import pytest

from raykiln.geometry.turntable import turntable
from raykiln.splats.formats import decode_splats, encode_splats
from raykiln.viewer import coarse
from raykiln.viewer.page import page_bytes
from raykiln.viewer.poster import poster_of
from tests.viewer.pages import SMALL, address, camera, decibels, decode
from tests.viewer.splat_scenes import renderer_of, visible_scene

TITLE = "</script><img src=x> & “Ann's” $1 \\1 <!--"
SMALL_PHONE = 320, 560


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "my scene.html"
    path.write_bytes(
        page_bytes(encode_splats(visible_scene(), ".ply", upright=True), ".ply", TITLE)
    )
    return path


def test_it_opens_from_a_disk_with_its_title_as_text_and_its_tools_folded(visit, page_file):
    page = visit(page_file.as_uri() + address())
    assert decibels(page.picture(), renderer_of(visible_scene()).render(camera()).to_uint8()) > 50
    page.resize(SMALL_PHONE)
    assert page.tab.title() == page.text("name") == TITLE
    assert page.tab.inner_text("header").strip() == TITLE
    assert page.tab.locator("nav button:visible").count() == 4
    page.tab.click("#more")
    page.tab.click("[aria-controls=crop-panel]")
    boxes = [
        page.tab.locator(each).bounding_box() for each in ("#picture", ".panel:visible", "#more")
    ]
    picture, panel, last_button = boxes
    assert 150 < picture["height"] <= panel["y"]
    assert last_button["x"] + last_button["width"] <= SMALL_PHONE[0]
    assert not re.search(r"\d|raykiln|box", page.tab.inner_text("footer"))
    assert b"/photos" not in page_file.read_bytes()


def test_it_works_in_a_sandboxed_frame(visit, page_file, tmp_path):
    source = html.escape(page_file.read_text(encoding="utf-8"))
    frame = f'<iframe sandbox="allow-scripts" width=72 height=56 srcdoc="{source}"></iframe>'
    (host := tmp_path / "blog.html").write_text(f"<meta charset=utf-8>{frame}", encoding="utf-8")
    page = visit(host.as_uri(), (120, 100))
    page.tab.frame_locator("iframe").locator("[data-state=still]").wait_for(state="attached")
    page.drag((10, 0)).tab.wait_for_timeout(300)  # when it would write its address
    picture = decode(page.tab.locator("iframe").screenshot())[2:-2, 2:-2]
    assert picture.shape[1::-1] == SMALL
    assert picture.std() > 30


def test_a_page_that_was_cut_short_says_so(visit, page_file, tmp_path):
    (cut := tmp_path / "cut.html").write_bytes(page_file.read_bytes()[:-1000])
    page = visit(cut.as_uri())
    assert "This page is incomplete" in page.problem()
    assert page.tab.is_visible("#poster")


def test_it_holds_a_still_picture_and_its_title_for_where_no_script_runs(page_file):
    text = page_file.read_text(encoding="utf-8")
    poster = decode(base64.b64decode(re.search(r"url\(data:image/webp;base64,(.*?)\)", text)[1]))
    scene = visible_scene()
    info = scene.scene_info
    front = turntable(info.cameras[2:3], info.bounds, info.up, 1, info.subject)[0]
    assert decibels(poster, renderer_of(scene).render(front).to_uint8()) > 25
    assert f">{html.escape(TITLE)}</h1>" in text


def test_a_file_with_no_cameras_gets_a_still_picture_too():
    scene = decode_splats(encode_splats(visible_scene(), ".splat"), "scene.splat")
    poster = poster_of(scene, 0)
    assert decode(poster.webp).std() > 20
    assert poster.surround == "#ffffff"


def test_a_quick_device_sways_the_first_view_and_brings_it_back(visit, page_file, touch_profile):
    script = """performance.now = () => 0;
    const realFrame = requestAnimationFrame;
    let now = 0;
    requestAnimationFrame = (call) => realFrame(() => call((now += 60)));
    window.addresses = [];
    history.replaceState = (state, title, address) => addresses.push(address);"""
    page = visit(page_file.as_uri(), script=script, profile=touch_profile)
    page.tab.wait_for_function(
        "() => new Set(addresses).size > 2 && addresses.at(-1) === addresses[0]"
    )


@pytest.fixture(scope="module")
def large_file():
    return encode_splats(visible_scene(16_000, degree=2), ".ply")


def test_a_coarse_scene_shows_until_the_rest_has_arrived(visit, large_file, tmp_path):
    content = page_bytes(large_file, ".ply", "Large")
    assert len(content) < 1.4 * len(large_file) + 300_000
    # A page that is still open for writing, as one is on a slow connection.
    first, rest = content.decode().split('<script type="text/plain" data-file="scene.ply"', 1)
    (blank := tmp_path / "blank.html").write_text("")
    page = visit(blank.as_uri())
    page.tab.evaluate("text => { document.open(); document.write(text + '<br>') }", first)
    page.tab.wait_for_selector(".has-picture #loading")
    assert page.tab.is_visible("#poster")
    page.drag((9, 0)).tab.wait_for_selector("#poster", state="hidden")
    rest = '<script type="text/plain" data-file="scene.ply"' + rest
    page.tab.evaluate("text => { document.write(text); document.close() }", rest)
    assert page.still().tab.text_content("#summary").startswith("16K splats")


def test_thinning_keeps_the_look_of_a_scene():
    scene = visible_scene(4000, degree=0)
    scene.splats.log_scales.sub_(1.5)
    few = coarse.thinned(scene, 1000)
    assert len(few.splats) == pytest.approx(1000, rel=0.1)
    whole, thin = (renderer_of(each).render(camera()).opacity.mean() for each in (scene, few))
    assert thin == pytest.approx(whole, rel=0.1)
