import threading

import pytest
import torch

from raykiln.runtime.threads import run_beside, run_parts, run_ranges


@pytest.fixture(autouse=True)
def _three_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


def test_parts_run_side_by_side():
    barrier = threading.Barrier(3, timeout=60)
    assert sorted(run_parts(lambda _: barrier.wait(), 3)) == [0, 1, 2]


def test_one_job_runs_here_and_the_other_beside_it():
    barrier, here = threading.Barrier(2, timeout=60), []

    def meet():
        barrier.wait()
        return threading.current_thread()

    assert run_beside(meet, lambda: here.append(meet())) is not threading.current_thread()
    assert here == [threading.current_thread()]


def test_ranges_cover_the_count_in_order():
    assert run_ranges(lambda *span: span, 10, 4) == [(0, 4), (4, 8), (8, 10)]
    assert run_ranges(lambda *span: span, 0, 4) == []


def test_work_may_itself_be_parallel():
    assert run_parts(lambda i: sum(run_parts(lambda j: i * j, 20)), 20)[-1] == 19 * 190


def test_a_failure_in_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_parts(lambda part: 1 / (part - 5), 10)
