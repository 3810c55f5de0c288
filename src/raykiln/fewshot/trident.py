"""TRIDENT's model and loss (Singh and Jamali-Rad, 2023), for one task."""

from typing import NamedTuple

import torch
from torch import nn

from raykiln.fewshot import networks
from raykiln.fewshot.learner import class_means
from raykiln.settings.fewshot import LearnerSettings, TridentRecipe

CLASSIFIER_WIDTH = 32
FIRST_LOG_VARIANCE = -4.0


class Layout(NamedTuple):
    """The channels of each stage of the three networks, and the encoders' kinds of block."""

    semantic: list[int]
    label: list[int]
    decoder: list[int]
    semantic_block: networks.Block
    label_block: networks.Block


PAPER = Layout([32] * 4, [32] * 4, [32] * 4, "pool-last", "pool-last")
PAPER_OMNIGLOT = Layout([64] * 4, [64] * 4, [64] * 4, "strided", "strided")
# Narrow wherever the pixels are many, since those layers are most of the work.
DRAWINGS = Layout([4, 8, 16, 16], [16, 32, 64, 64], [16, 8, 4, 2], "strided", "pool-first")


def _sample(head: torch.Tensor, noise: torch.Generator | None) -> tuple[torch.Tensor, torch.Tensor]:
    """From means and log variances (n, 2 Z): latents, and their KL from the unit normal (n,)."""
    mean, log_variance = head.chunk(2, dim=-1)
    divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(-1) / 2
    if noise is None:
        return mean, divergence
    normal = torch.randn(mean.shape, generator=noise, device=mean.device, dtype=mean.dtype)
    return mean + normal * (log_variance / 2).exp(), divergence


class TridentModel(nn.Module):
    def __init__(
        self, settings: LearnerSettings, recipe: TridentRecipe, colours: int, size: int
    ) -> None:
        super().__init__()
        self.recipe = recipe
        self.ways = settings.ways
        self.form = settings.attfex
        self.examples = self.ways * settings.shots
        self.queries = self.ways * settings.queries
        variant = recipe.variant
        negative_slope = 0.0 if variant in ("omniglot", "tiered-1-shot") else 0.2
        layout = DRAWINGS if settings.images == "drawings" else PAPER
        layout = PAPER_OMNIGLOT if variant == "omniglot" else layout
        sides = networks.stage_sides(size, layout.label_block)
        pixels = sides[-1] ** 2

        semantic = [colours, *layout.semantic]
        label = [colours, *layout.label]
        self.semantic_encoder = networks.encoder(semantic, layout.semantic_block, negative_slope)
        self.semantic_head = nn.Linear(semantic[-1] * pixels, 2 * recipe.zs)
        self.label_encoder = networks.encoder(label, layout.label_block, negative_slope)
        self.label_head = nn.Linear(label[-1] * pixels + recipe.zs, 2 * recipe.zl)
        self.hidden = nn.Sequential(
            nn.Linear(recipe.zl, CLASSIFIER_WIDTH), nn.LeakyReLU(negative_slope)
        )
        self.output = nn.Linear(CLASSIFIER_WIDTH, self.ways)
        self.decoder = networks.decoder(
            recipe.zs + recipe.zl,
            [*layout.decoder, colours],
            sides[::-1],
            negative_slope,
            normalised=variant in ("mini-5-shot", "tiered-1-shot"),
        )
        if self.form != "off":
            self.attfex = networks.AttFEX(
                self.ways + 1 if self.form == "pooled" else self.examples + self.queries,
                (recipe.wm_channels, recipe.wn_channels),
                negative_slope,
                last_negative_slope=0.2 if variant.endswith("5-shot") else 1.0,
            )
        if settings.warm_start:
            self._initialise_for_warm_start(settings.inner_rate * recipe.wt_ce / self.ways)

    @torch.no_grad()
    def _initialise_for_warm_start(self, inner_step: float) -> None:
        """An output layer of zeros, and features that reach it at full strength and unblurred."""
        for weight in self.output.parameters():
            weight.zero_()
        # The first logits are `inner_step` times products of hidden features.
        nn.init.kaiming_normal_(self.hidden.get_parameter("0.weight")).mul_(
            (0.08 / inner_step) ** 0.5
        )
        mean_weight, variance_weight = self.label_head.weight.chunk(2)
        nn.init.kaiming_normal_(mean_weight)
        mean_weight[:, -self.recipe.zs :] = 0
        variance_weight.zero_()
        self.label_head.bias[self.recipe.zl :] = FIRST_LOG_VARIANCE
        if self.form != "off":
            self.attfex.initialise_near_one()

    def forward(
        self,
        images: torch.Tensor,
        example_labels: torch.Tensor,
        rows: slice,
        noise: torch.Generator | None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits of images[rows], and their mean loss but for its cross-entropy."""
        hidden, loss = self.encode(images, example_labels, rows, noise)
        return self.output(hidden), loss

    def encode(
        self,
        images: torch.Tensor,
        example_labels: torch.Tensor,
        rows: slice,
        noise: torch.Generator | None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """As `forward`, but stops short of the output layer.

        `images` (n, C, H, W) is the whole task. Without `noise`, latents are their means.
        """
        # The examples always share the batch norm, so that a lone query has sound statistics.
        semantics = self.semantic_encoder(images[: rows.stop])[rows].flatten(1)
        semantic, semantic_kl = _sample(self.semantic_head(semantics), noise)
        features = self._label_features(images, example_labels)[rows]
        label, label_kl = _sample(self.label_head(torch.cat([features, semantic], 1)), noise)

        recipe = self.recipe
        values = images[0].numel()
        rebuilt = self.decoder(torch.cat([semantic, label], 1))
        error = (rebuilt - images[rows]).square().sum((1, 2, 3))
        error_weight = recipe.rec_wt / (values if recipe.reconstr == "pp" else 1)
        kl = recipe.beta_l * label_kl + recipe.beta_s * semantic_kl
        kl_weight = recipe.zs / values if recipe.klwt else 1
        return self.hidden(label), (error_weight * error + kl_weight * kl).mean()

    def _label_features(self, images: torch.Tensor, example_labels: torch.Tensor) -> torch.Tensor:
        maps = self.label_encoder(images)
        features = maps.flatten(1)
        if self.form == "off":
            return features
        # A joined task has more images than there are slots, so its first classes make the mask.
        examples, queries = features.tensor_split([len(example_labels)])
        if self.form == "pooled":
            means = class_means(examples, example_labels, self.ways)
            slots = torch.cat([means, queries.mean(0, keepdim=True)])
        else:
            slots = torch.cat([examples[: self.examples], queries[: self.queries]])
        return features * self.attfex(slots.unflatten(1, (maps.shape[1], -1))).flatten()
