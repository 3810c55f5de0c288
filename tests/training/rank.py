"""One rank of a test: `raykiln train`, which also leaves notes on how it ended."""

import hashlib
import json
import os
import sys
from pathlib import Path

import torch

from raykiln.cli.main import main
from raykiln.runtime.ranks import Ranks
from raykiln.training import loop

rank, notes = int(os.environ["RANK"]), {"realigned": 0}
realign, run = Ranks.realign, loop.Trainer.run


def counting(ranks, weights, moments):
    """With DRIFT set, the last rank's replica is nudged once, as a GPU's would be."""
    if os.environ.pop("DRIFT", None) and rank == ranks.count - 1:
        weights["field.table"][0, 0] += 1e-6
    notes["realigned"] += realign(ranks, weights, moments)


def noting(trainer, *arguments):
    run(trainer, *arguments)
    model = trainer.method.model
    window = trainer.method.sampler.store.window(0)
    moments = model.optimiser.group.moments
    state = [*model.state_dict().values(), *(moments[name] for name in sorted(moments))]
    bits = b"".join(tensor.reshape(-1).view(torch.uint8).numpy().tobytes() for tensor in state)
    notes.update(vars(trainer.progress), digest=hashlib.sha256(bits).hexdigest())
    notes["frames"] = sorted(set(window.origins[:, 0].tolist()))
    Path(os.environ["NOTES"], f"{rank}.json").write_text(json.dumps(notes))


if __name__ == "__main__":
    Ranks.realign, loop.Trainer.run = counting, noting
    sys.exit(main(["train", *sys.argv[1:]]))
