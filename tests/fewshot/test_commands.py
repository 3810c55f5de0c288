import json
import shutil
import signal

import pytest
import torch

from raykiln import RaykilnError
from raykiln.api.fewshot_eval import fewshot_eval
from raykiln.api.fewshot_predict import fewshot_predict
from raykiln.api.fewshot_train import fewshot_train
from raykiln.cli.main import main
from raykiln.errors import Interrupted
from raykiln.fewshot.run import Run
from raykiln.fewshot.trainer import Trainer
from raykiln.runs.folder import RunFolder
from tests.fewshot.sets import SMALL, write_classes

both_learners = pytest.mark.parametrize("learner", ["protonet", "trident"])


def run_json(capsys, *arguments):
    assert main(["fewshot", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture
def support(primitives, tmp_path):
    """One example of each test class."""
    for concept in (primitives / "test").iterdir():
        (tmp_path / "support" / concept.name).mkdir(parents=True)
        shutil.copy(concept / "00" / "image.png", tmp_path / "support" / concept.name)
    return tmp_path / "support"


@both_learners
def test_unseen_solids_are_recognised(runs, learner, capsys):
    report = run_json(capsys, "eval", runs / learner, "--tasks", 20)
    assert report["accuracy"] - report["ci95"] > 0.7
    assert (report["tasks"], report["split"]) == (20, "test")
    assert report["transductive"] == (learner == "trident")


@both_learners
def test_any_number_of_images_is_labelled_in_any_order(runs, learner, primitives, support, capsys):
    images = sorted((primitives / "test").glob("*/0[123]/image.png"))
    rows = run_json(capsys, "predict", runs / learner, "--support", support, *images)["predictions"]
    assert [row["image"] for row in rows] == list(map(str, images))
    assert sum(row["label"] in row["image"] for row in rows) >= 7
    backwards = fewshot_predict(runs / learner, support, images[::-1]).predictions
    assert [vars(row) for row in backwards[::-1]] == rows
    assert len(fewshot_predict(runs / learner, support, images[0]).predictions) == 1


def test_support_may_be_uneven_but_not_too_wide_for_trident(runs, primitives, support):
    concept, other, _ = sorted((primitives / "test").iterdir())
    shutil.rmtree(support / other.name)
    shutil.copy(concept / "01" / "image.png", support / concept.name / "more.png")
    rows = fewshot_predict(runs / "trident", support, concept).predictions
    assert [row.label for row in rows] == [concept.name] * 4
    assert len(fewshot_predict(runs / "protonet", primitives / "train", concept).predictions) == 4
    with pytest.raises(RaykilnError, match="at most 3 classes apart, not 6"):
        fewshot_predict(runs / "trident", primitives / "train", concept)


def test_the_positional_form_pads_queries_and_keeps_its_shape(primitives, support, tmp_path):
    fewshot_train(primitives, tmp_path / "run", attfex="positional", steps=1, **SMALL)
    assert len(fewshot_predict(tmp_path / "run", support, support).predictions) == 3
    with pytest.raises(RaykilnError, match="only tasks like those it trained on"):
        fewshot_eval(tmp_path / "run", shots=2)


@both_learners
def test_a_stopped_run_resumes_exactly(runs, learner, primitives, tmp_path, monkeypatch):
    step = Trainer.step

    def step_then_stop(trainer):
        if trainer.run.progress.step == 8:
            signal.raise_signal(signal.SIGTERM)
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", step_then_stop)
    with pytest.raises(Interrupted, match="Stopped at step 9"):
        fewshot_train(primitives, tmp_path, learner=learner, steps=12, **SMALL)
    assert fewshot_train(primitives, tmp_path, learner=learner, **SMALL).steps == 12
    resumed, whole = (Run.read(RunFolder(path)).tensors for path in (tmp_path, runs / learner))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_a_run_extends_but_keeps_its_settings_and_classes(runs, primitives, tmp_path):
    run, options = shutil.copytree(runs / "protonet", tmp_path / "run"), dict(SMALL)
    assert fewshot_train(primitives, run, learner="protonet", steps=13, **options).steps == 13
    with pytest.raises(RaykilnError, match="--learner is trident, but the run has protonet"):
        fewshot_train(primitives, run, **options)
    data = shutil.copytree(primitives, tmp_path / "data")
    shutil.move(data / "train" / "box_04", data / "test")
    with pytest.raises(RaykilnError, match="not those that it was trained on"):
        fewshot_train(data, run, learner="protonet", **options)
    with pytest.raises(RaykilnError, match=r"trained or selected on 1 of .*: box_04"):
        fewshot_eval(run, data)


def test_training_never_opens_a_test_image_and_selects_on_val(tmp_path):
    names = [f"train/{number}" for number in range(9)] + ["test/a", "test/b", "test/c"]
    data = write_classes(tmp_path / "data", names)
    for image in data.glob("test/*/*"):
        image.write_bytes(b"")
    report = fewshot_train(data, tmp_path / "run", learner="protonet", seconds=0.01, **SMALL)
    again = fewshot_eval(report.run, split="val", tasks=report.tasks)
    assert (again.classes, again.accuracy) == (4, report.accuracy)
    with pytest.raises(RaykilnError, match="Cannot read the image"):
        fewshot_eval(report.run)


def test_options_override_a_config(primitives, tmp_path, capsys):
    config = {"root": str(primitives), "n_ways": 3, "k_shots": 2, "q_shots": 1, "zl": 8}
    config |= {"inner_adapt_steps_train": 1, "meta_batch_size": 1, "iterations": 1}
    (tmp_path / "c.json").write_text(json.dumps(config | {"device": "cuda:99"}))
    common = ("--cnfg", tmp_path / "c.json", "--device", "cpu")
    small = ("--shots=1", "--size", 16, "--val-tasks", 10)
    report = run_json(capsys, "train", "--out", tmp_path / "run", *common, *small)
    assert [report[key] for key in ("ways", "shots", "queries", "steps")] == [3, 1, 1, 1]
    assert Run.read(RunFolder(tmp_path / "run")).recipe.zl == 8
    assert run_json(capsys, "eval", tmp_path / "run", "--tasks", 10, *common)["shots"] == 2


def test_a_non_finite_loss_names_the_step_and_classes(primitives, tmp_path):
    with pytest.raises(RaykilnError, match=r"not finite at step 1, on \d classes \(.*--inner-rate"):
        fewshot_train(primitives, tmp_path, steps=2, warm_start=0, inner_rate=1e6, **SMALL)
    assert not RunFolder(tmp_path).checkpoint.exists()
