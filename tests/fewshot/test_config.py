import json

import pytest

from raykiln import RaykilnError
from raykiln.fewshot.config import read_config
from raykiln.settings.fewshot import TridentRecipe

TIERED = {
    "dataset": "tiered",
    "root": "data/tiered",
    "n_ways": 5,
    "k_shots": 1,
    "q_shots": 10,
    "inner_adapt_steps_train": 5,
    "inner_adapt_steps_test": 7,
    "inner_lr": 0.0015,
    "meta_lr": 1.5e-4,
    "meta_batch_size": "20",
    "iterations": 1e5,
    "wt_ce": 150,
    "klwt": "False",
    "task_adapt": "False",
    "order": "False",
    "download": "True",
    "experiment": "exp1",
}


def read(tmp_path, entries):
    (tmp_path / "c.json").write_text(json.dumps(entries))
    return read_config(tmp_path / "c.json")


def test_a_config_becomes_the_papers_training(tmp_path):
    config = read(tmp_path, TIERED)
    assert config.options == {
        "ways": 5,
        "shots": 1,
        "queries": 10,
        "inner_steps": 5,
        "inner_rate": 0.0015,
        "learning_rate": 0.00015,
        "meta_batch": 20,
        "steps": 100_000,
        "first_order": False,
        "attfex": "off",
        "warm_start": 0,
        "images": "photos",
    }
    assert config.recipe == TridentRecipe(
        wt_ce=150, beta_l=1, inner_adapt_steps_test=7, variant="tiered-1-shot"
    )
    assert config.root.parts == ("data", "tiered")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([], "must hold a JSON object"),
        ({"n_ways": 1}, "n_ways must be from 2"),
        ({"n_ways": 2.5}, "n_ways must be a whole number"),
        ({"k_shots": True}, "k_shots must be a whole number"),
        ({"order": "second"}, "order must be True or False"),
        ({"inner_lr": "nan"}, "inner_lr must be at least"),
        ({"reconstr": "sum"}, "reconstr must be one of std, pp"),
        ({"zs": 10**9}, "zs must be from 1"),
        ({"root": 3}, "root must be text"),
    ],
)
def test_a_bad_value_is_named_by_its_key(tmp_path, entries, message):
    with pytest.raises(RaykilnError, match=rf"c\.json:? {message}"):
        read(tmp_path, entries)


def test_a_misspelt_key_or_dataset_gets_a_warning(tmp_path, capsys):
    read(tmp_path, {"n_way": 3, "dataset": "teired"})
    warnings = capsys.readouterr().err
    assert "'n_way'. Is it n_ways?" in warnings
    assert "'teired' is none of" in warnings
