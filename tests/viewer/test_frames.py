"""Frame requests, and the fraction of training's time that they get."""

import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from raykiln.api.load import load
from raykiln.errors import RaykilnError
from raykiln.protocols import Picture
from raykiln.viewer import frame_queue
from raykiln.viewer.frame_queue import FrameQueue
from raykiln.viewer.frames import FrameRequest, render_frame
from tests.viewer.splat_scenes import renderer_of, visible_scene

REQUEST = {
    "eye": [0, 0, -4],
    "axes": np.eye(3).tolist(),
    "size": [8, 6],
    "focal": 10,
    "centre": [4, 3],
    "background": [1, 1, 1],
}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("size", [2000, 2000]),
        ("size", [9000, 1]),
        ("size", [0, 5]),
        ("eye", [0, float("nan"), 0]),
        ("eye", [10**400, 0, 0]),
        ("eye", {}),
        ("axes", [[0, 0, 0]] * 3),
        ("focal", 0),
        ("focal", None),
        ("crop", [[0], [1, 2]]),
        ("crop_axes", [[1, 0, 0]] * 3),
        ("depth_range", [2, 2]),
        ("background", "white"),
    ],
)
def test_a_bad_request_names_its_key(key, value):
    with pytest.raises(ValueError, match=key):
        FrameRequest.from_json({**REQUEST, "crop": [[0] * 3, [1] * 3], key: value})


def test_a_crop_keeps_only_what_is_in_its_box(tiny_run):
    model = load(tiny_run)
    view = {**REQUEST, "size": [32, 32], "centre": [16, 16], "focal": 40}

    def opacity(crop, axes=None):
        request = FrameRequest.from_json({**view, "crop": crop, "crop_axes": axes})
        return render_frame(model, request).opacity

    whole, half = opacity(None), opacity([[0, -9, -9], [9, 9, 9]])
    assert whole[:, :16].max() > 0.5
    assert half[:, :16].max() == 0
    assert half[:, 16:] == pytest.approx(whole[:, 16:], abs=0.02)
    turned = opacity([[-9, -9, -9], [9, 0, 9]], [[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
    assert turned == pytest.approx(half, abs=1e-4)


def test_a_crop_keeps_the_splats_whose_centres_are_in_its_box():
    model = renderer_of(scene := visible_scene())
    request = FrameRequest.from_json({**REQUEST, "crop": [[0, -9, -9], [9, 9, 9]]})
    kept = dataclasses.replace(scene, splats=scene.splats.select(scene.splats.means[:, 0] > 0))
    expected = renderer_of(kept).render(request.camera).opacity
    assert (render_frame(model, request).opacity == expected).all()
    assert model.render(request.camera).opacity.sum() > 1.3 * expected.sum() > 0


class SlowModel:
    """Keeps a clock of its own, on which a frame takes 0.15 s."""

    now = 0.0
    rendering = 0.0

    def render(self, camera):
        self.now += 0.15
        self.rendering += 0.15
        plane = np.zeros((camera.height, camera.width), np.float32)
        return Picture(np.dstack([plane] * 3), plane, plane)


@pytest.fixture
def post():
    """Asks a queue for a frame from another thread, as the server does."""
    queues = []

    def ask(queue, request=REQUEST, is_wanted=lambda: True):
        queues.append(queue)
        answer = pool.submit(queue.ask, request, is_wanted)
        while not len(queue):
            time.sleep(0.001)
        return answer

    with ThreadPoolExecutor(1) as pool:
        yield ask
        for queue in queues:
            queue.close()


@pytest.mark.parametrize(("idle", "least", "most"), [(True, 0.05, 0.08), (False, 0.3, 0.51)])
def test_a_page_that_always_asks_gets_only_its_fraction(post, idle, least, most):
    model = SlowModel()
    queue = FrameQueue(lambda: model.now)
    while model.now < 40:
        if not len(queue):
            post(queue, {**REQUEST, "idle": idle})
        model.now += 0.1  # a round of training
        queue.serve_within_fraction(model)
    assert least < model.rendering / model.now < most


@pytest.mark.parametrize(("first", "second"), [(True, False), (False, True)])
def test_only_idle_frames_wait_long_for_each_other(post, first, second):
    model = SlowModel()
    queue = FrameQueue(lambda: model.now)
    for idle in first, second:
        answer = post(queue, {**REQUEST, "idle": idle})
        model.now += 0.2
        queue.serve_within_fraction(model)
        assert not len(queue)
        assert answer.result()[1] == pytest.approx(0.15)  # without the first call's warm-up


def test_a_moving_page_gets_several_frames_after_a_long_round(post, monkeypatch):
    monkeypatch.setattr(frame_queue, "_MOTION_GAP", 30)
    model = SlowModel()
    queue = FrameQueue(lambda: model.now)
    queue.serve_within_fraction(model)
    model.now += 1
    first = post(queue)
    with ThreadPoolExecutor(1) as trainer:
        trainer.submit(queue.serve_within_fraction, model)
        first.result()
        for _ in range(6):  # seven frames of 0.15 s pass the second that training had
            queue.ask(REQUEST, lambda: True)
    assert model.rendering == pytest.approx(8 * 0.15)  # with the warm-up


def test_a_page_that_has_left_costs_nothing(post):
    model, queue = SlowModel(), FrameQueue()
    answer = post(queue, is_wanted=lambda: False)
    queue.serve_within_fraction(model)
    assert isinstance(answer.exception(), ConnectionError)
    assert model.rendering == 0


def test_a_failed_frame_goes_to_the_page_and_not_to_the_training(post):
    answer = post(queue := FrameQueue())
    queue.serve_within_fraction(None)
    assert isinstance(answer.exception(), RaykilnError)
