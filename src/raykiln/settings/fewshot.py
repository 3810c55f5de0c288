"""How a few-shot learner is trained and scored."""

from dataclasses import dataclass
from typing import Literal

from raykiln.errors import RaykilnError
from raykiln.settings.values import require_choices, require_range

MAX_WAYS = 1000
MAX_SHOTS = 1000
MAX_INNER_STEPS = 100
MIN_TASKS = 10
MAX_TASKS = 1_000_000
CLASSES_IN_A_STEP = 30
MAX_SEED = 2**32 - 1


@dataclass(frozen=True, kw_only=True)
class LearnerSettings:
    """These define a run, so they cannot change when it is resumed."""

    learner: Literal["trident", "protonet"] = "trident"
    """TRIDENT, or a prototypical network, which trains much faster."""
    ways: int = 5
    """Classes in a task."""
    shots: int = 1
    """Labelled examples of each class in a task."""
    queries: int = 3
    """Images of each class to label in a task."""
    images: Literal["auto", "drawings", "photos"] = "auto"
    """Drawings are grey, and turned to make more classes. Auto: those in pure black and white."""
    size: int | None = None
    """Squash the images to a square of this side. By default 28 for drawings, 84 for photos."""
    meta_batch: int | None = None
    """Tasks in a step. By default as many as hold 30 classes."""
    learning_rate: float = 0.003
    """Adam's peak rate."""
    attfex: Literal["pooled", "positional", "off"] = "pooled"
    """TRIDENT's task-wide mask: blind to the queries' order, with the paper's weights for each
    position, or absent."""
    inner_steps: int = 1
    """TRIDENT's gradient steps on a task's examples."""
    inner_rate: float = 0.0005
    """The size of those steps."""
    first_order: bool = False
    """Do not differentiate through those steps: cheaper, but a rougher gradient."""
    warm_start: float = 0.6
    """The fraction of TRIDENT's training that comes before MAML, and costs far less."""
    val_tasks: int = 200
    """Validation tasks, by which the best weights are chosen."""
    seed: int = 0
    """Fixes the first weights and the training tasks."""

    def __post_init__(self) -> None:
        require_choices(self)
        _require_task(self)
        require_range(self, "val_tasks", MIN_TASKS, MAX_TASKS)
        require_range(self, "size", 16, 256)
        require_range(self, "meta_batch", 1, 1000)
        require_range(self, "learning_rate", 0, 1)
        require_range(self, "inner_rate", 1e-9)
        require_range(self, "warm_start", 0, 1)

    @property
    def tasks_in_a_step(self) -> int:
        return self.meta_batch or max(CLASSES_IN_A_STEP // self.ways, 1)


@dataclass(frozen=True, kw_only=True)
class FewshotSettings(LearnerSettings):
    seconds: float | None = None
    """Total training time, without loading and validation. By default 600."""
    steps: int | None = None
    """Total steps, in place of --seconds."""
    device: str = "auto"
    """A PyTorch device, such as cpu or cuda:1."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seconds is not None and self.steps is not None:
            raise RaykilnError("Give --seconds or --steps, not both.")
        require_range(self, "seconds", 0.001)
        require_range(self, "steps", 1)


@dataclass(frozen=True, kw_only=True)
class FewshotEvalSettings:
    split: Literal["test", "val"] = "test"
    """The classes to draw tasks from."""
    tasks: int = 600
    """How many tasks to score."""
    ways: int | None = None
    """Classes in a task. By default as in training, as are the next three."""
    shots: int | None = None
    """Labelled examples of each class."""
    queries: int | None = None
    """Images of each class to label."""
    inner_steps: int | None = None
    """TRIDENT's gradient steps on a task's examples."""
    seed: int = 0
    """Fixes the tasks: every learner gets the same ones."""
    device: str = "auto"
    """A PyTorch device, such as cpu or cuda:1."""

    def __post_init__(self) -> None:
        require_choices(self)
        _require_task(self)
        require_range(self, "tasks", MIN_TASKS, MAX_TASKS)


def _require_task(settings: LearnerSettings | FewshotEvalSettings) -> None:
    require_range(settings, "ways", 2, MAX_WAYS)
    require_range(settings, "shots", 1, MAX_SHOTS)
    require_range(settings, "queries", 1, MAX_SHOTS)
    require_range(settings, "inner_steps", 1, MAX_INNER_STEPS)
    require_range(settings, "seed", 0, MAX_SEED)


@dataclass(frozen=True, kw_only=True)
class TridentRecipe:
    """TRIDENT's widths and loss weights, under the paper's names. Only a --cnfg file sets them."""

    zs: int = 64
    """Length of the semantic latent."""
    zl: int = 64
    """Length of the label latent."""
    wm_channels: int = 64
    """Width of AttFEX's first layer."""
    wn_channels: int = 32
    """Width of its second."""
    wt_ce: float = 100.0
    """Weight of the cross-entropy."""
    rec_wt: float = 0.01
    """Weight of the reconstruction error."""
    reconstr: Literal["std", "pp"] = "std"
    """Whether that error is summed over an image or averaged."""
    beta_s: float = 1.0
    """Weight of the semantic latent's KL divergence."""
    beta_l: float = 0.1
    """Weight of the label latent's."""
    klwt: bool = False
    """Scale both by zs over the number of values in an image."""
    inner_adapt_steps_test: int | None = None
    """Inner steps outside training, where they differ."""
    variant: Literal["standard", "omniglot", "mini-5-shot", "tiered-1-shot", "tiered-5-shot"] = (
        "standard"
    )
    """The paper's small changes of layers from one experiment to the next."""

    def __post_init__(self) -> None:
        require_choices(self)
        for width in ("zs", "zl", "wm_channels", "wn_channels"):
            require_range(self, width, 1, 4096)
        for weight in ("rec_wt", "beta_s", "beta_l"):
            require_range(self, weight, 0)
        require_range(self, "wt_ce", 1e-9)
        require_range(self, "inner_adapt_steps_test", 1, MAX_INNER_STEPS)
