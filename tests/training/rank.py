"""One rank of a test: `raykiln train`, which also leaves notes on how it ended."""

import hashlib
import json
import os
import sys
from pathlib import Path

import torch

from raykiln.cli.main import main
from raykiln.training import loop

rank, notes = int(os.environ["RANK"]), {"realigned": 0}
realign, run = loop.realign, loop.Trainer.run


def counting(model, team):
    """With DRIFT set, the last rank's replica is nudged once, as a GPU's would be."""
    if os.environ.pop("DRIFT", None) and rank == team.size - 1:
        model.field.table.data[0, 0] += 1e-6
    notes["realigned"] += realign(model, team)


def noting(trainer, *arguments):
    run(trainer, *arguments)
    model, window = trainer.model, trainer.drawer._store.window(0)
    state = [*model.state_dict().values(), *(v for _, v in sorted(model.moments.items()))]
    bits = b"".join(tensor.reshape(-1).view(torch.uint8).numpy().tobytes() for tensor in state)
    notes.update(vars(trainer.progress), digest=hashlib.sha256(bits).hexdigest())
    notes["frames"] = sorted(set(window.origins[:, 0].tolist()))
    Path(os.environ["NOTES"], f"{rank}.json").write_text(json.dumps(notes))


if __name__ == "__main__":
    loop.realign, loop.Trainer.run = counting, noting
    sys.exit(main(["train", *sys.argv[1:]]))
