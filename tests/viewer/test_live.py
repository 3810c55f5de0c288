"""The page of a run, whose frames the server renders."""

import json
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import torch

from raykiln.octree.renderer import OctreeRenderer
from raykiln.runtime.devices import choose_compute
from raykiln.settings.view import ViewSettings
from raykiln.viewer.live import LiveView
from raykiln.viewer.status import RunStatus, saved_status
from tests.trees import make_tree
from tests.viewer.pages import address, camera, decibels
from tests.viewer.splat_scenes import renderer_of, visible_scene

SETTINGS = ViewSettings(port=0, browser=False)
HAS_COLOUR = """() => {
  const canvas = document.getElementById("picture");
  return canvas.getContext("2d").getImageData(0, 0, 72, 56).data.some((byte) => byte && byte < 200);
}"""
HANG = """() => {
  const [realFetch, timeout] = [fetch, AbortSignal.timeout];
  window.isHung = true;
  AbortSignal.timeout = (milliseconds) => timeout.call(AbortSignal, isHung ? 50 : milliseconds);
  const never = ({ signal }) =>
    new Promise((_, fail) => (signal.onabort = () => fail(signal.reason)));
  fetch = (name, options) => (isHung ? never(options) : realFetch(name, options));
}"""


def model_of(kind):
    return OctreeRenderer(make_tree(kind), choose_compute("cpu", "reference"))


def progress(step, psnr, fraction=0.5):
    return SimpleNamespace(step=step, seconds=step / 10, fraction=fraction, psnr=psnr)


def wait_for_text(page, element, text):
    page.tab.wait_for_selector(f"#{element}:not([hidden]):has-text('{text}')", state="attached")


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


def test_the_page_follows_training_through_a_lost_connection_to_its_end(visit, tmp_path):
    state = SimpleNamespace(model=model_of("empty"), progress=progress(10, 12.0))
    finished = model_of("SH4")
    with LiveView(tmp_path, SETTINGS) as live:
        page = visit(live.url + address())
        page.tab.wait_for_selector("text=Waiting for training")
        with training(live, state):
            assert (page.picture() == 255).all()
            page.tab.context.set_offline(True)
            wait_for_text(page, "connection", "does not answer")
            state.progress = progress(20, 27.5)
            page.tab.context.set_offline(False)
            wait_for_text(page, "psnr", "27.5 dB")
            wait_for_text(page, "picture-step", "step 20")
            assert page.text("training-state") == "Training"
            assert page.tab.is_hidden("#connection")
        live(finished, progress(30, 33.0, fraction=1))
    wait_for_text(page, "connection", "Training is over")
    assert page.text("training-state") == "Trained"
    assert decibels(page.picture(), finished.render(camera()).to_uint8()) > 45
    page.close_unreachable()


def test_the_page_follows_seeding_and_notices_a_server_that_hangs(visit, tmp_path):
    def seeding(seconds):
        return SimpleNamespace(step=0, seconds=seconds, fraction=0.0, psnr=20.0)

    state = SimpleNamespace(model=model_of("empty"), progress=seeding(1))
    with LiveView(tmp_path, SETTINGS) as live, training(live, state):
        page = visit(live.url + address()).still()
        assert (page.text("training-state"), page.text("psnr")) == ("Seeding", "\N{EN DASH}")
        state.model = model_of("SH1")
        state.progress = seeding(2)
        page.tab.wait_for_function(HAS_COLOUR)

        seeded = renderer_of(visible_scene(40))
        assert page.tab.get_attribute("#crop-to-subject", "hidden") is not None
        state.model = seeded
        state.progress = progress(30, 25.0)
        wait_for_text(page, "crop-to-subject", "To the subject")
        wait_for_text(page, "picture-step", "step 30")
        picture = page.picture()  # which may be small, to spare the training
        assert decibels(picture, seeded.render(camera(picture.shape[1::-1])).to_uint8()) > 45

        page.tab.evaluate(HANG)
        page.press("#turntable")
        wait_for_text(page, "training-state", "No answer")
        assert page.tab.is_hidden("#problem")
        page.tab.evaluate("isHung = false")
        wait_for_text(page, "training-state", "Training")
        page.press("#turntable").still()
    page.close_unreachable()


def test_a_hidden_page_tells_that_its_picture_is_older_than_the_result(visit, tmp_path):
    state = SimpleNamespace(model=model_of("empty"), progress=progress(10, 12.0))
    with LiveView(tmp_path, SETTINGS) as live:
        page = visit(live.url + address())
        with training(live, state):
            page.still().tab.evaluate("requestAnimationFrame = () => {}; 0")  # as in a hidden tab
        live(model_of("SH1"), progress(790, 30.0, fraction=0.79))
    wait_for_text(page, "training-state", "Stopped at 79%")
    wait_for_text(page, "picture-step", "step 10")
    page.close_unreachable()


def test_a_saved_run_is_refined_in_strips_and_gives_way_to_the_next_on_its_port(visit, tmp_path):
    model = model_of("SH1")
    size = 200, 150
    far = {"eye": (9.0, -3.0, 4.0), "fov": 60}
    with LiveView(tmp_path / "first", SETTINGS, saved=progress(10, 12.0, 1)) as live:
        threading.Thread(target=live.serve, args=(model,)).start()
        page = visit(live.url + address(**far), size)
        assert decibels(page.picture(), model.render(camera(size, **far)).to_uint8()) > 45
        position = torch.tensor(model.scene_info.cameras[0].position)[None].float()
        x, y, _ = camera(size, **far).project(position)
        is_inked = """(canvas, [x, y]) =>
          canvas.getContext("2d").getImageData(x - 1, y - 1, 3, 3).data.some(Boolean)"""
        assert page.tab.eval_on_selector("#overlay", is_inked, [int(x), int(y)])
        assert not page.tab.eval_on_selector("#overlay", is_inked, [3, 3])
    wait_for_text(page, "connection", "does not answer")
    same_port = ViewSettings(port=urlsplit(live.url).port, browser=False)
    with LiveView(tmp_path / "second", same_port, saved=progress(79, 20.0, 0.79)) as live:
        threading.Thread(target=live.serve, args=(model_of("empty"),)).start()
        wait_for_text(page, "training-state", "Unfinished, at 79%")
        assert (page.text("name"), page.text("psnr")) == ("second", "20.0 dB")
        assert (page.picture() == 255).all()
    page.close_unreachable()


def test_a_saved_runs_figures_stop_at_its_checkpoint(tmp_path):
    rows = [{"step": step, "seconds": step / 10, "psnr": step} for step in (10, 20, 30)]
    (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    status = saved_status(tmp_path, progress(20, 20.0, 0.79)).to_json()
    assert (status["state"], status["step"]) == ("stopped", 20)
    assert status["curve"] == [(1, 10), (2, 20)]


def test_the_curve_continues_the_log_and_stays_short(tmp_path):
    rows = [{"step": 1, "seconds": 0.5, "psnr": 9}, {"step": 2, "seconds": 1, "psnr": None}]
    (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run = RunStatus(tmp_path)
    for step in range(20, 3001):
        run.record(progress(step, float("nan") if step == 50 else step / 100))
    status = json.loads(json.dumps(run.to_json(), allow_nan=False))
    assert status["step"] == 3000
    assert status["curve"][0] == [0.5, 9]
    assert status["curve"][-1] == pytest.approx([300, 30])
    assert len(status["curve"]) <= 201
