"""A few-shot run, and its checkpoint."""

from dataclasses import asdict, dataclass, field

import torch

from raykiln.fewshot.learner import Learner
from raykiln.fewshot.maml import Trident
from raykiln.fewshot.pictures import ImageFormat
from raykiln.fewshot.protonet import ProtoNet
from raykiln.fewshot.scoring import Score
from raykiln.runs.checkpoint import Checkpoint, write_checkpoint
from raykiln.runs.folder import RunFolder
from raykiln.settings.budget import Budget
from raykiln.settings.fewshot import LearnerSettings, TridentRecipe

Tensors = dict[str, torch.Tensor]

_KIND = "fewshot"


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    """Of optimisation alone."""
    validated_step: int = 0
    best_step: int = 0
    best: Score | None = None
    """On the validation classes."""


@dataclass
class Run:
    settings: LearnerSettings
    """With `images` and `size` as they were chosen for the data."""
    recipe: TridentRecipe
    data: str
    classes: dict[str, list[str]]
    """The names of the train and val classes."""
    budget: Budget
    progress: Progress = field(default_factory=Progress)
    tensors: dict[str, Tensors] = field(default_factory=dict)
    """The "latest" weights, Adam's "moments", and the "best" weights once there are any."""

    @property
    def image_format(self) -> ImageFormat:
        assert self.settings.size
        return ImageFormat(self.settings.images == "drawings", self.settings.size)

    @property
    def transductive(self) -> bool:
        """Whether one query's label can depend on the other queries."""
        return self.settings.learner == "trident"

    @property
    def fraction(self) -> float:
        return self.budget.fraction(self.progress.step, self.progress.seconds)

    def learner(self, weights: str, device: torch.device) -> Learner:
        """With the "best" or "latest" weights; with the seed's in a new run."""
        settings = self.settings
        image_format = self.image_format
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            learner: Learner = (
                Trident(settings, self.recipe, image_format.colours, image_format.size)
                if settings.learner == "trident"
                else ProtoNet(image_format.colours, image_format.size)
            )
        if self.tensors:
            learner.load_state_dict(self.tensors.get(weights) or self.tensors["latest"])
        return learner.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def save(self, folder: RunFolder) -> None:
        parts = {name: asdict(getattr(self, name)) for name in ("settings", "recipe", "budget")}
        record = {
            **parts,
            "progress": asdict(self.progress),
            "data": self.data,
            "classes": self.classes,
        }
        tensors = {
            f"{group}/{name}": tensor
            for group, named in self.tensors.items()
            for name, tensor in named.items()
        }
        write_checkpoint(folder.checkpoint, Checkpoint(_KIND, record, tensors))

    @classmethod
    def read(cls, folder: RunFolder) -> "Run":
        checkpoint = folder.read(_KIND)
        record = checkpoint.record
        progress = Progress(**record["progress"])
        progress.best = Score(*progress.best) if progress.best else None
        run = cls(
            LearnerSettings(**record["settings"]),
            TridentRecipe(**record["recipe"]),
            record["data"],
            record["classes"],
            Budget(**record["budget"]),
            progress,
        )
        for key, tensor in checkpoint.tensors.items():
            group, name = key.split("/", 1)
            run.tensors.setdefault(group, {})[name] = tensor
        return run
