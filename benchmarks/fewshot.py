"""Trains few-shot learners on Omniglot's background alphabets, and tests on the evaluation ones.

python benchmarks/fewshot.py DATA_FOLDER [--rows ROW[=SECONDS] ...] [--steps N] [--keep FOLDER]
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import measure

from raykiln.api.fewshot_eval import fewshot_eval
from raykiln.api.fewshot_train import fewshot_train


class Row(NamedTuple):
    seconds: float
    options: dict[str, Any]
    tests: list[tuple[int, int]]
    """Ways and shots."""
    target: float | None = None
    """Per cent, for the first test."""


ROWS = {
    "protonet": Row(600, {"learner": "protonet"}, [(5, 1), (5, 5), (20, 1), (20, 5)], 96),
    "trident": Row(1800, {}, [(5, 1), (5, 5)], 90),
    "trident-no-attfex": Row(1800, {"attfex": "off"}, [(5, 1), (5, 5)]),
    "trident-positional": Row(1800, {"attfex": "positional"}, [(5, 1)]),
    "trident-20-way": Row(1800, {"ways": 20}, [(20, 1)]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", nargs="+", default=list(ROWS), help=f"of: {', '.join(ROWS)}")
    parser.add_argument("--steps", type=int, help="for every row, in place of its seconds")
    parser.add_argument("--tasks", type=int, default=600)
    parser.add_argument("--keep", type=Path, help="where to leave the runs, to resume them")
    arguments = parser.parse_args()
    chosen = [row.partition("=")[::2] for row in arguments.rows]
    if unknown := [name for name, _ in chosen if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, seconds in chosen:
            row = ROWS[name]
            run = (arguments.keep or Path(scratch)) / name
            steps = arguments.steps
            budget = {"steps": steps} if steps else {"seconds": float(seconds or row.seconds)}
            trained = fewshot_train(arguments.data / "omniglot", run, **budget, **row.options)
            kind = "transductive" if trained.transductive else "inductive"
            print(
                f"{name} ({kind}): {trained.steps} steps in {trained.train_seconds:.0f} s on "
                f"{trained.device}; step {trained.selected_step} chosen, at {trained.accuracy:.1%} "
                "on validation"
            )
            for index, (ways, shots) in enumerate(row.tests):
                score = fewshot_eval(run, ways=ways, shots=shots, tasks=arguments.tasks)
                title = f"  {ways}-way {shots}-shot, ± {score.ci95:.2%}"
                measure.row(title, 100 * score.accuracy, "%", None if index else row.target)


if __name__ == "__main__":
    main()
