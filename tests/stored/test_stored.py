"""What users stored with each release still opens, gives the same result, and resumes."""

import json
import shutil
from pathlib import Path

import pytest

import raykiln
from raykiln.evaluation.metrics import psnr
from raykiln.images import read_image
from raykiln.runs import migrations
from raykiln.runs.checkpoint import FORMAT_VERSION, write_checkpoint
from raykiln.runs.folder import RunFolder
from tests.stored import make

HERE = Path(__file__).parent


def stored(names):
    paths = [path for name in names for path in sorted(HERE.glob(f"format-*/{name}"))]
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.name}")


def assert_looks_the_same(path, backend):
    model = raykiln.load(path, device="cpu", backend=backend, field=make.field_for(path.name))
    expected = read_image(make.picture_of(path))[..., :3]
    assert expected.std() > 20
    assert psnr(model.render(make.CAMERA).to_uint8(), expected) > 50


@stored([*make.RUNS, *make.TREES])
def test_it_renders_the_same(path):
    assert_looks_the_same(path, "auto")


@stored(["run", *make.TREES])
def test_it_renders_the_same_in_plain_pytorch(path):
    assert_looks_the_same(path, "reference")


@stored(make.RUNS)
def test_a_run_resumes_with_its_own_settings(path, request, tmp_path):
    data = request.getfixturevalue("room_scene" if path.name in make.IN_THE_ROOM else "tiny_scene")
    run = shutil.copytree(path, tmp_path / "run")
    before = raykiln.train(data, run, field=make.field_for(path.name))
    after = raykiln.train(data, run, field=make.field_for(path.name), steps=make.STEPS + 8)
    assert (before.steps, after.steps) == (make.STEPS, make.STEPS + 8)
    assert after.held_out_psnr != before.held_out_psnr
    assert after.held_out_psnr == pytest.approx(before.held_out_psnr, abs=0.5)
    assert raykiln.inspect(run).settings.items() >= make.RUNS[path.name].items()


@stored(make.LEARNERS)
def test_a_few_shot_run_answers_the_same_and_resumes(path, tmp_path):
    letters = make.write_letters(tmp_path / "letters")
    expected = json.loads(path.with_suffix(".json").read_text())
    answers = make.answers_of(path, letters)
    assert answers == [[label, pytest.approx(chance, abs=2e-4)] for label, chance in expected]
    run = shutil.copytree(path, tmp_path / "run")
    steps = make.FEWSHOT_STEPS + 1
    options = {**make.FEWSHOT_SETTINGS, "learner": path.name, "steps": steps}
    assert raykiln.fewshot_train(letters, run, **options).steps == steps


def test_each_older_format_has_a_step_to_the_next():
    assert sorted(migrations._STEPS) == list(range(1, FORMAT_VERSION))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda record: record["constants"].update(shell=1.0), r"shell = 1\.0, and this raykiln"),
        (lambda record: record.update(method="holograms"), "holograms model.*Upgrade"),
    ],
)
def test_a_run_that_would_be_misread_is_refused(tmp_path, change, complaint):
    checkpoint = RunFolder(HERE / "format-1/unbounded").read("field")
    change(checkpoint.record)
    write_checkpoint(RunFolder(tmp_path).checkpoint, checkpoint)
    with pytest.raises(raykiln.RaykilnError, match=complaint):
        raykiln.load(tmp_path)
