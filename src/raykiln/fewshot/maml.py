"""TRIDENT as a learner: MAML (Finn et al., 2017) adapts all of its weights to each task."""

import torch
from torch import nn
from torch.func import functional_call, grad, vmap

from raykiln.errors import RaykilnError
from raykiln.fewshot.learner import Batch, Learner, class_means
from raykiln.fewshot.trident import TridentModel
from raykiln.settings.fewshot import LearnerSettings, TridentRecipe

Weights = dict[str, torch.Tensor]

_EXAMPLES_PER_QUERY = 5


class Trident(Learner):
    def __init__(
        self, settings: LearnerSettings, recipe: TridentRecipe, colours: int, size: int
    ) -> None:
        super().__init__()
        self.settings = settings
        self.recipe = recipe
        self.model = TridentModel(settings, recipe, colours, size)
        self.joined_fraction = settings.warm_start
        self.test_steps = recipe.inner_adapt_steps_test or settings.inner_steps

    def loss(
        self, batch: Batch, query_labels: torch.Tensor, noise: torch.Generator, joined: bool
    ) -> torch.Tensor:
        if joined:
            return self._warm_loss(batch, query_labels[0], noise)

        def task_loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            weights = self._adapt(images, batch, self.settings.inner_steps, noise)
            return self._loss(weights, images, batch, slice(batch.examples, None), labels, noise)

        return vmap(task_loss, randomness="different")(batch.inputs / 255, query_labels).mean()

    def logits(self, batch: Batch) -> torch.Tensor:
        def task_logits(images: torch.Tensor) -> torch.Tensor:
            weights = self._adapt(images, batch, self.test_steps, None)
            arguments = (images, batch.example_labels, slice(batch.examples, None), None)
            return functional_call(self.model, weights, arguments)[0][:, : batch.ways]

        return vmap(task_logits)(batch.inputs / 255)

    def queries_in_a_task(self, examples: int) -> int:
        if self.settings.attfex == "positional":
            return self.model.queries
        # A user's images may all be of one class, and many such would skew the batch norm.
        return max(examples // _EXAMPLES_PER_QUERY, 1)

    def require_task(self, ways: int, examples: list[int], queries: int) -> None:
        trained = self.settings
        if ways > trained.ways:
            raise RaykilnError(
                f"This TRIDENT run tells at most {trained.ways} classes apart, not {ways}. "
                f"Train one with --ways {ways}, or with --learner protonet, which takes any number."
            )
        shape = ([trained.shots] * trained.ways, trained.ways * trained.queries)
        if trained.attfex == "positional" and (examples, queries) != shape:
            raise RaykilnError(
                f"A run with --attfex positional takes only tasks like those it trained on: "
                f"{trained.ways} classes with {trained.shots} examples and {trained.queries} "
                f"queries each. This has {ways} classes, {sum(examples)} examples in all and "
                f"{queries} queries."
            )

    def _warm_loss(
        self, batch: Batch, query_labels: torch.Tensor, noise: torch.Generator
    ) -> torch.Tensor:
        """The loss if only the output layer adapted, by one step from zero.

        That step leaves each class's mean feature in its row of the layer, so there is no need
        for a second pass, a second derivative or a limit on the number of classes.
        """
        images = batch.inputs[0] / 255
        hidden, rest = self.model.encode(images, batch.example_labels, slice(None), noise)
        examples, queries = hidden.tensor_split([batch.examples])
        step = self.settings.inner_rate * self.recipe.wt_ce / self.settings.ways
        logits = step * queries @ class_means(examples, batch.example_labels, batch.ways).T
        return self.recipe.wt_ce * nn.functional.cross_entropy(logits, query_labels) + rest

    def _adapt(
        self, images: torch.Tensor, batch: Batch, steps: int, noise: torch.Generator | None
    ) -> Weights:
        """The weights after gradient steps on a task's examples. Its queries are unlabelled."""
        weights: Weights = dict(self.model.named_parameters())
        rows = slice(0, batch.examples)
        for _ in range(steps):
            # `grad` ignores the grad mode outside it, which only decides if it is itself traced.
            with torch.set_grad_enabled(torch.is_grad_enabled() and not self.settings.first_order):
                gradients = grad(self._loss)(
                    weights, images, batch, rows, batch.example_labels, noise
                )
            weights = {
                name: weight.add(gradients[name], alpha=-self.settings.inner_rate)
                for name, weight in weights.items()
            }
        return weights

    def _loss(
        self,
        weights: Weights,
        images: torch.Tensor,
        batch: Batch,
        rows: slice,
        labels: torch.Tensor,
        noise: torch.Generator | None,
    ) -> torch.Tensor:
        arguments = (images, batch.example_labels, rows, noise)
        logits, rest = functional_call(self.model, weights, arguments)
        errors = nn.functional.cross_entropy(logits[:, : batch.ways], labels, reduction="none")
        # Each class counts the same, however many examples a user gives of it.
        return self.recipe.wt_ce * class_means(errors[:, None], labels, batch.ways).mean() + rest
