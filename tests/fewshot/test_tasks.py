import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln import RaykilnError
from raykiln.api.gen_tasks import gen_tasks
from raykiln.fewshot.scoring import mean_and_interval
from raykiln.fewshot.tasks import TaskShape, numbered_task, turn_classes


@given(st.integers(2, 6), st.integers(1, 3), st.integers(1, 3), st.integers(0, 99))
def test_a_task_is_balanced_and_truly_labelled(ways, shots, queries, number):
    counts = np.array([6, 9, 7, 6, 20, 8])
    draw = numbered_task(counts, TaskShape(ways, shots, queries), 0, number)
    assert len(set(draw.images)) == ways * (shots + queries)
    assert (np.arange(6).repeat(counts)[draw.images] == draw.classes[draw.labels]).all()
    assert np.bincount(draw.labels[: ways * shots]).tolist() == [shots] * ways
    assert np.bincount(draw.labels[ways * shots :]).tolist() == [queries] * ways


def test_a_querys_place_says_nothing_of_its_label():
    draws = [numbered_task(np.full(8, 5), TaskShape(4, 1, 2), 0, number) for number in range(400)]
    for labels in np.stack([draw.labels[4:] for draw in draws]).T:
        assert np.abs(np.bincount(labels) - 100).max() < 35


def test_a_class_turns_as_one():
    image, labels = torch.arange(9).view(1, 3, 3), np.tile(np.arange(60), 2)
    turned = turn_classes(image.repeat(120, 1, 1, 1), labels, np.random.default_rng(0))
    assert torch.equal(turned[:60], turned[60:])
    symmetries = [np.rot90(each, k) for each in (image[0], image[0].flip(0)) for k in range(4)]
    assert {tuple(each.flatten().tolist()) for each in turned} == {
        tuple(each.ravel()) for each in symmetries
    }


def test_gen_tasks_has_the_original_form(primitives):
    options = {"n_ways": 3, "k_shots": 1, "q_shots": 2, "mode": "validation", "num_tasks": 4}
    tasks = gen_tasks("primitives", primitives, **options)
    images, labels = tasks.sample()
    assert images.shape == (9, 3, 84, 84)
    assert 0 <= images.min() < images.max() == 1
    assert (labels.view(3, 3).sort(0).values == torch.arange(3)[:, None]).all()
    assert (labels.view(3, 3).diff() == 0).all()
    assert len(tasks) == len(list(tasks)) == 4
    assert not torch.equal(tasks.sample()[0], images)
    again = gen_tasks("primitives", primitives, torch.neg, torch.neg, **options)[0]
    assert torch.equal(again[0], -images) and torch.equal(again[1], -labels)
    assert not torch.equal(gen_tasks("primitives", primitives, seed=1, **options)[0][0], images)


def test_gen_tasks_takes_classes_by_number(primitives):
    options = {"n_ways": 2, "k_shots": 1, "q_shots": 1}
    tasks = gen_tasks("auto", primitives, classes=[0, 11], **options)
    assert tasks.classes.names == ["box_01", "sphere_09"]
    with pytest.raises(RaykilnError, match="has 12 classes, so no 12"):
        gen_tasks("auto", primitives, classes=[0, 12], **options)


@pytest.mark.parametrize(("tasks", "t_table"), [(10, 2.262), (600, 1.964)])
def test_the_interval_is_students(tasks, t_table):
    result = mean_and_interval(np.arange(tasks) % 2.0)
    assert result.accuracy == 0.5
    assert result.ci95 == pytest.approx(t_table * 0.5 / (tasks - 1) ** 0.5, rel=1e-3)
