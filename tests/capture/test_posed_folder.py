"""`poses` deletes nothing of the user's, and no result before the next is ready."""

import json
import shutil

import pytest

from raykiln.api.poses import poses
from raykiln.capture.posed_folder import PosedFolder
from raykiln.errors import RaykilnError
from tests.datasets import picture, save, write_images


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    by_name = {path.relative_to(folder).as_posix(): path for path in files}
    return {name: path.read_bytes() for name, path in by_name.items() if name[0] != "."}


def write_other_photos(folder):
    for number in range(3):
        save(folder / f"q{number}.png", picture(number + 10))


@pytest.fixture
def photos(tmp_path):
    write_images(tmp_path / "photos", count=4)
    return tmp_path / "photos"


@pytest.fixture
def out(jobs, photos, tmp_path):
    return poses(photos, tmp_path / "out").out


def as_first_release_left_it(out):
    record = json.loads((out / "poses.json").read_text())
    del record["written"], record["blurred"]
    (out / "poses.json").write_text(json.dumps(record))


@pytest.mark.parametrize("first_release", [False, True])
def test_photos_kept_inside_the_result_survive(out, first_release):
    if first_release:
        as_first_release_left_it(out)
    write_other_photos(out / "images/best")
    (out / "images/notes.txt").write_text("mine")
    (out / "sparse/0/points.ply").write_text("mine")
    best = contents(out / "images/best")
    assert poses(out / "images/best", out).total == 3
    assert contents(out / "images/best") == best
    assert (out / "images/notes.txt").read_text() == "mine"
    assert (out / "sparse/0/points.ply").read_text() == "mine"
    assert sorted(path.name for path in (out / "images").glob("*.png")) == sorted(best)


def test_a_rerun_leaves_only_the_new_result(out, tmp_path):
    write_other_photos(tmp_path / "other")
    poses(tmp_path / "other", out)
    assert contents(out).keys() == contents(poses(tmp_path / "other", tmp_path / "new").out).keys()


def test_a_written_file_that_was_edited_is_set_aside(out, photos):
    (out / "images/p1.png").write_text("retouched")
    poses(photos, out, thorough=True)
    assert contents(out / "earlier-1") == {"images/p1.png": b"retouched"}
    assert contents(out / "images") == contents(photos)


def test_a_folder_of_the_first_release_is_reused_and_its_model_never_lost(jobs, out, photos):
    as_first_release_left_it(out)
    before = contents(out)
    assert poses(photos, out).registered == 4
    assert contents(out) == before
    poses(photos, out, lens="fisheye")
    assert len(jobs) == 2
    assert contents(out / "earlier-1").keys() == {"sparse/0/images.bin", "colmap.log"}
    assert contents(out / "earlier-1").items() <= before.items()


def test_a_file_in_the_way_is_refused_before_the_work(jobs, out, tmp_path):
    write_other_photos(tmp_path / "other")
    (out / "images/q1.png").write_text("mine")
    before = contents(out)
    with pytest.raises(RaykilnError, match=r"q1.png is in the way"):
        poses(tmp_path / "other", out)
    assert contents(out) == before
    assert len(jobs) == 1


def test_written_images_become_the_users_once_they_are_the_input(out, photos, tmp_path):
    poses(out / "images", out, thorough=True)
    write_other_photos(tmp_path / "other")
    with pytest.raises(RaykilnError, match="images is in the way"):
        poses(tmp_path / "other", out)
    assert contents(out / "images") == contents(photos)


@pytest.mark.parametrize("failure", [RaykilnError("COLMAP stopped"), KeyboardInterrupt()])
def test_a_failure_keeps_the_last_result(out, tmp_path, monkeypatch, failure):
    def fail(job, log, progress):
        raise failure

    monkeypatch.setattr("raykiln.capture.reconstruct.run_job", fail)
    write_other_photos(tmp_path / "other")
    before = contents(out)
    with pytest.raises(type(failure)):
        poses(tmp_path / "other", out)
    assert contents(out) == before


@pytest.mark.parametrize("moves", range(5))
def test_stopped_while_moving_the_result_in_it_goes_on(jobs, out, tmp_path, monkeypatch, moves):
    write_other_photos(tmp_path / "other")
    allowed = [shutil.move] * moves

    def move(source, target):
        if not allowed:
            raise KeyboardInterrupt
        allowed.pop()(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", move)
        poses(tmp_path / "other", out)
    assert PosedFolder(out).finished_request() is None
    assert poses(tmp_path / "other", out).registered == 3
    assert len(jobs) == 2
    assert contents(out / "images") == contents(tmp_path / "other")
    assert contents(out).keys() == {"poses.json", *PosedFolder(out).record()["written"]}


def test_a_record_cannot_name_files_outside_its_folder(out, photos, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    record = json.loads((out / "poses.json").read_text())
    record["written"] |= {"../mine.txt": None, str(tmp_path / "mine.txt"): None}
    (out / "poses.json").write_text(json.dumps(record))
    poses(photos, out, thorough=True)
    assert (tmp_path / "mine.txt").exists()


def test_a_second_process_is_kept_out(out, photos):
    with PosedFolder(out).working_on({}), pytest.raises(RaykilnError, match="Another process"):
        poses(photos, out, thorough=True)
