"""Whatever goes wrong is said on the page."""

from http.server import SimpleHTTPRequestHandler

import numpy as np
import pytest

from raykiln.splats.formats import write_splats
from raykiln.viewer.site import export_site, tree_site
from tests.viewer.pages import file_server
from tests.viewer.splat_scenes import visible_scene


def _with_first(key, value):
    def change(arrays):
        arrays[key].flat[0] = value

    return change


def _put(key, value):
    return lambda arrays: arrays.update({key: value})


def _too_deep(arrays):
    arrays["child"] = np.zeros_like(arrays["child"])
    arrays["child"][:20, 0, 0, 0] = 1


FAULTS = {
    "“child” points backwards": _with_first("child", -1),
    "“child” points out of range": _with_first("child", 10**6),
    "“child” gives a node two parents": lambda arrays: arrays["child"][0].fill(1),
    "“child” is deeper than 16": _too_deep,
    "“offset” is missing": lambda arrays: arrays.pop("offset"),
    "“offset” holds a value that is not finite": _with_first("offset", np.nan),
    "“offset” must hold floats": _put("offset", np.array([{}] * 3)),
    "“invradius3” must be positive": _with_first("invradius3", 0),
    "“data_format” means SH7": _put("data_format", "SH7"),
    "“data_dim” must be 28": _put("data_dim", 13),
    "“sigma” must have shape": _put("sigma", np.zeros(3, np.float16)),
    "“data_retained” holds NaN": lambda arrays: arrays["data_retained"].fill(np.nan),
    "“quant_map” points past": _put("quant_colors", np.zeros((8, 2, 3), np.float16)),
    "“staging” does not describe": _put("staging", np.frombuffer(b"[]", np.uint8)),
    "format version 3": _put("format_version", 3),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_key_is_named(shared_page, tree_file, tmp_path, message):
    arrays = dict(np.load(tree_file("retained")))
    FAULTS[message](arrays)
    np.savez_compressed(path := tmp_path / "faulty.npz", **arrays)
    problem = shared_page.drop(path).problem()
    assert "faulty.npz is not a usable octree" in problem
    assert message in problem


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "not an .npz"),
        (lambda content: b"<html>Not found</html>", "not an .npz"),
        (lambda content: content[: len(content) // 2], "cut short"),
        (lambda content: content[:20_000] + b"\xff" * 9 + content[20_009:], "is damaged"),
    ],
)
def test_a_damaged_file_is_refused(shared_page, tree_file, tmp_path, damage, message):
    (path := tmp_path / "t.npz").write_bytes(damage(tree_file("retained").read_bytes()))
    assert message in shared_page.drop(path).problem()


def test_the_open_tree_outlives_a_bad_drop(shared_page, tree_file, tmp_path):
    before = shared_page.show(tree_file()).picture()
    (path := tmp_path / "notes.txt").write_text("hello")
    shared_page.drop(path).problem()
    assert (shared_page.press("#dismiss").go().picture() == before).all()


def test_names_stay_text(shared_page, tree_file):
    name = "<img src=x> & 'it'.npz"
    with shared_page.replacing("navigator", "deviceMemory", "0.001") as page:
        assert page.drop(tree_file(), name).still().text("name") == name
        assert f"{name} is too large" in page.drop(tree_file("retained"), name).problem()
    assert page.text("problem-command").startswith(
        r"raykiln compress '<img src=x> & '\''it'\''.npz' "
    )


def test_a_browser_without_webgl2_is_told(shared_page, tree_file):
    without = """function (kind, options) {
      return kind === "webgl2" ? null : real.call(this, kind, options);
    }"""
    with shared_page.replacing("HTMLCanvasElement.prototype", "getContext", without) as page:
        assert "no WebGL2" in page.drop(tree_file()).problem()


@pytest.mark.parametrize("kind", ["tree", "splats"])
def test_a_lost_context_is_told_and_recovers(shared_page, tree_file, tmp_path, kind):
    write_splats(splats := tmp_path / "scene.ply", visible_scene(40))
    spy = """function (...values) {
      window.loser = this.getExtension("WEBGL_lose_context");
      real.apply(this, values);
    }"""
    with shared_page.replacing("WebGL2RenderingContext.prototype", "drawArrays", spy) as page:
        page.show(tree_file() if kind == "tree" else splats).still()
    before = page.slide("Highest X", 0.5).press("#add-keyframe").picture()
    page.tab.evaluate("loser.loseContext()")
    assert "context was lost" in page.problem()
    page.tab.evaluate("loser.restoreContext()")
    page.tab.wait_for_selector("#problem", state="hidden")
    assert (page.picture() == before).all()
    assert page.tab.text_content("#keyframe-count") == "1"


def test_a_dropped_folder_is_called_a_folder(shared_page, tmp_path):
    (folder := tmp_path / "my run").mkdir()
    (folder / "metrics.jsonl").write_text("")
    session = shared_page.tab.context.new_cdp_session(shared_page.tab)
    data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
    shared_page.tab.evaluate("document.body.dataset.state = 'loading'")
    for kind in "dragEnter", "dragOver", "dragOver", "drop":
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 30, "y": 25, "data": data})
    assert "my run is a folder" in shared_page.problem()
    assert shared_page.text("problem-command") == "raykiln view 'my run'"


class _BreakingOff(SimpleHTTPRequestHandler):
    def copyfile(self, source, target):
        target.write(source.read(1000 if self.path.endswith(".npz") else -1))


def test_a_published_site_tells_a_visitor_what_is_missing(visit, tree_file, tmp_path):
    export_site(tree_site(tree_file()), tmp_path)
    with file_server(tmp_path, _BreakingOff) as url:
        page = visit(url)
        assert "The download broke off" in page.problem()
        (tmp_path / "scene.npz").unlink()
        page.tab.reload()
        assert "The scene could not be downloaded" in page.problem()
        assert "raykiln" not in page.problem()
        (tmp_path / "orbit.js").unlink()
        page.tab.reload()
        page.tab.wait_for_selector("#missing-script")
    page.close_unreachable()
    page.complaints = [each for each in page.complaints if "404" not in each]
