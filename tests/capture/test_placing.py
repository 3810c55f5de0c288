"""Placing cameras, from the features that known cameras would find on a known pillar."""

import numpy as np
import pytest

from raykiln.capture.job import Job
from raykiln.geometry.camera import Camera

pycolmap = pytest.importorskip("pycolmap")

from raykiln.capture import features, mapping, worker  # noqa: E402
from raykiln.capture.joining import joined  # noqa: E402
from raykiln.capture.links import Links  # noqa: E402
from raykiln.capture.sift import Features  # noqa: E402
from tests.datasets import save  # noqa: E402

COUNT = 14
ANGLES = np.radians(np.linspace(0, 300, COUNT))
TRUTH = [
    Camera.looking_at(
        (3 * np.cos(angle), 3 * np.sin(angle), 0.4 * np.sin(5 * angle)),
        (0, 0.2 * np.cos(7 * angle), 0),
        size=(400, 400),
        fov_degrees=45,
    )
    for angle in ANGLES
]


def pillar(repeated=0.0):
    """Points and their descriptors. The fraction `repeated` of one side is on the other too."""
    rng = np.random.default_rng(0)
    descriptors = (255 * rng.random((600, 128)) ** 4).astype(np.uint8)
    angles = rng.uniform(0, 2 * np.pi, 600)
    radii = rng.uniform(0.6, 1, 600)
    heights = rng.uniform(-0.7, 0.7, 600)
    points = np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])
    twins = int(300 * repeated)
    points[300 : 300 + twins] = points[:twins] * (-1, -1, 1)
    descriptors[300 : 300 + twins] = descriptors[:twins]
    return points, descriptors


def seen(camera, points, descriptors):
    outward = points[:, :2] / np.linalg.norm(points[:, :2], axis=1, keepdims=True)
    facing = outward @ camera.position[:2] / 3 > np.cos(np.radians(48))
    local = (points[facing] - camera.position) @ camera.world_from_camera[:3, :3]
    keypoints = camera.fx * local[:, :2] / local[:, 2:] + 200
    keypoints += np.random.default_rng(facing.sum()).normal(0, 0.2, keypoints.shape)
    return Features(keypoints.astype(np.float32), descriptors[facing])


def job_of(folder, monkeypatch, find):
    """`find(photo, detail)` gives a photo's features."""
    names = [f"{photo:02}.png" for photo in range(COUNT)]
    for name in names:
        save(folder / "images" / name, np.zeros((400, 400), np.uint8))
    monkeypatch.setattr(features, "_features", lambda _, name, detail: find(int(name[:2]), detail))
    return Job(
        images=str(folder / "images"),
        cameras=[names],
        masks="",
        model=str(folder / "model"),
        scratch=str(folder),
        fisheye=False,
        thorough=False,
        threads=1,
    )


def distances(positions):
    """From the first camera, in a unit that no choice of world changes."""
    lengths = np.linalg.norm(np.array(positions) - positions[0], axis=1)
    return lengths / lengths.mean()


def assert_all_are_placed_rightly(model):
    assert model.num_reg_images() == COUNT
    found = [model.image(photo + 1).projection_center() for photo in range(COUNT)]
    np.testing.assert_allclose(distances(found), distances([c.position for c in TRUTH]), atol=0.03)


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    scene = pillar()
    with pytest.MonkeyPatch.context() as monkeypatch:
        folder = tmp_path_factory.mktemp("pillar")
        search = worker.Search(job_of(folder, monkeypatch, lambda n, _: seen(TRUTH[n], *scene)))
    search.place(mapping.Attempt("first"))
    assert_all_are_placed_rightly(search.model)
    return search


@pytest.mark.parametrize("fault", ["turned", "slid", "turned, without its points"])
def test_a_wrongly_placed_photo_is_left_out(search, monkeypatch, fault):
    model = pycolmap.Reconstruction(search.model)
    image = model.image(7)
    pose = image.cam_from_world()
    if fault == "slid":  # toward its neighbour, which the pair's own matches cannot tell
        step = 0.4 * (pose * model.image(8).projection_center())
        error = pycolmap.Rigid3d(pycolmap.Rotation3d(), -step)
    else:
        error = pycolmap.Rigid3d(pycolmap.Rotation3d(np.radians([4.0, 0, 0])), np.zeros(3))
    image.frame.rig_from_world = error * pose
    if "without" in fault:  # as COLMAP leaves it, having dropped all points but a few that fit
        for index in image.get_observation_point2D_idxs()[15:]:
            model.delete_point3D(image.point2D(index).point3D_id)
    monkeypatch.setattr(mapping, "_largest_model", lambda *_: model)
    kept = mapping.place_cameras(search.job, search.links, mapping.Attempt(fault))
    assert search.links.placed(kept) == set(range(COUNT)) - {6}


def part(model, image_ids):
    copy = pycolmap.Reconstruction(model)
    for image_id in set(model.reg_image_ids()) - set(image_ids):
        copy.deregister_frame(copy.image(image_id).frame_id)
    return copy


def test_partial_models_are_joined_only_if_their_common_photos_agree(search):
    first = part(search.model, range(1, 10))
    second = part(search.model, range(7, COUNT + 1))
    second.transform(pycolmap.Sim3d(2.5, pycolmap.Rotation3d(np.array([0.3, -2, 1])), [4, 5, 6]))
    assert_all_are_placed_rightly(joined(first, [second]))
    assert joined(first, [part(second, range(9, COUNT + 1))]) is None
    second.image(8).frame.rig_from_world = second.image(11).cam_from_world()
    assert joined(first, [second]) is None


def test_sides_that_look_alike_are_told_apart(tmp_path, monkeypatch):
    scene = pillar(repeated=0.95)
    worker.main(job_of(tmp_path, monkeypatch, lambda photo, _: seen(TRUTH[photo], *scene)))
    assert any(tmp_path.glob("*-unfolded"))
    assert_all_are_placed_rightly(pycolmap.Reconstruction(tmp_path / "model"))


def test_finer_features_are_sought_only_near_a_photo_that_is_left_out(tmp_path, monkeypatch):
    points, descriptors = pillar()
    finer = set()

    def find(photo, detail):
        if detail != features.COARSE:
            finer.add(photo)
        count = 0 if (photo, detail) == (0, features.COARSE) else None
        return seen(TRUTH[photo], points[:count], descriptors[:count])

    worker.main(job_of(tmp_path, monkeypatch, find))
    assert_all_are_placed_rightly(pycolmap.Reconstruction(tmp_path / "model"))
    assert {0, 1, 2} <= finer
    assert len(finer) <= COUNT // 2


def test_a_time_stamp_links_no_photos(tmp_path, monkeypatch):
    stamp = seen(TRUTH[0], *pillar())
    job = job_of(tmp_path, monkeypatch, lambda *_: stamp)
    features.extract_features(job, tmp_path / "stamp.db", features.COARSE)
    links = Links(tmp_path / "stamp.db", threads=1)
    links.compare({(0, 1)})
    assert len(stamp.keypoints) > 100
    assert not len(links.matches[0, 1])
