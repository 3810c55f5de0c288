"""The page of a run, whose frames the server renders."""

import json
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.request import urlopen

import pytest

from raykiln.octree.renderer import OctreeRenderer
from raykiln.runtime.devices import choose_compute
from raykiln.settings.view import ViewSettings
from raykiln.viewer.live import LiveView
from tests.trees import make_tree
from tests.viewer.pages import address, camera, decibels

SETTINGS = ViewSettings(port=0, browser=False)


def model_of(kind):
    return OctreeRenderer(make_tree(kind), choose_compute("cpu", "reference"))


def progress(step, psnr):
    return SimpleNamespace(step=step, seconds=step / 10, fraction=0.5, psnr=psnr)


@contextmanager
def training(live, state):
    """Calls the view from a thread, as the training loop would."""
    done = threading.Event()

    def loop():
        while not done.wait(0.02):
            live(state.model, state.progress)

    (thread := threading.Thread(target=loop)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_the_page_follows_training(visit, tmp_path):
    state = SimpleNamespace(model=model_of("empty"), progress=progress(10, 12.0))
    with LiveView(tmp_path, SETTINGS) as live:
        page = visit(live.url + address())
        page.tab.wait_for_selector("text=Waiting for training")
        with training(live, state):
            assert (page.picture() == 255).all()
            state.model, state.progress = model_of("SH4"), progress(20, 27.5)
            page.tab.wait_for_selector("#psnr:has-text('27.5 dB')", state="attached")
            expected = state.model.render(camera()).to_uint8()
            for _ in range(600):
                if (score := decibels(page.picture(), expected)) > 45:
                    break
                page.tab.wait_for_timeout(100)
            assert score > 45
            page.tab.close()


def test_a_finished_run_is_refined_in_strips_with_its_cameras_drawn(visit, tmp_path):
    model, size, far = model_of("SH1"), (200, 150), {"eye": (9.0, -3.0, 4.0), "fov": 60}
    with LiveView(tmp_path, SETTINGS) as live:
        threading.Thread(target=live.serve, args=(model,)).start()
        page = visit(live.url + address(**far), size)
        assert decibels(page.picture(), model.render(camera(size, **far)).to_uint8()) > 45
        position = model.tensors.placement.new_tensor(
            [model.scene_info.cameras[0].position.tolist()]
        )
        x, y, _ = camera(size, **far).project(position)
        is_inked = """(canvas, [x, y]) =>
          canvas.getContext("2d").getImageData(x - 1, y - 1, 3, 3).data.some(Boolean)"""
        assert page.tab.eval_on_selector("#overlay", is_inked, [int(x), int(y)])
        assert not page.tab.eval_on_selector("#overlay", is_inked, [3, 3])
    assert "does not answer" in page.go().problem()
    page.complaints.clear()  # the refused connection


def test_the_curve_continues_the_log_and_stays_short(tmp_path):
    rows = [{"step": 1, "seconds": 0.5, "psnr": 9}, {"step": 2, "seconds": 1, "psnr": None}]
    (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model = model_of("empty")
    with LiveView(tmp_path, SETTINGS) as live:
        for step in range(20, 3001):
            live(model, progress(step, float("nan") if step == 50 else step / 100))
        status = json.load(urlopen(live.url + "status.json"))
    assert status["step"] == 3000
    assert status["curve"][0] == [0.5, 9]
    assert status["curve"][-1] == pytest.approx([300, 30])
    assert len(status["curve"]) <= 201
