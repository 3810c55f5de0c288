"""The prototypical network (Snell et al., 2017): a query takes the nearest class mean's label."""

import torch
from torch import nn

from raykiln.fewshot import networks
from raykiln.fewshot.learner import Batch, Learner, class_means

WIDTHS = (32, 64, 64, 64)


class ProtoNet(Learner):
    joined_fraction = 1.0

    def __init__(self, colours: int, size: int) -> None:
        super().__init__()
        blocks = networks.encoder([colours, *WIDTHS], "pool-first", 0.0, nn.BatchNorm2d)
        self.encoder = nn.Sequential(*list(blocks)[:-1], nn.Flatten())
        # Squared distances grow with the features' number, and would saturate the softmax.
        features = WIDTHS[-1] * networks.stage_sides(size, "pool-first")[-1] ** 2
        self.log_sharpness = nn.Parameter(torch.tensor(8 / features).log())

    def loss(
        self, batch: Batch, query_labels: torch.Tensor, noise: torch.Generator, joined: bool
    ) -> torch.Tensor:
        features = self.prepare(batch.inputs.flatten(0, 1)).unflatten(0, batch.inputs.shape[:2])
        logits = self.logits(Batch(features, batch.example_labels, batch.ways))
        return nn.functional.cross_entropy(logits.flatten(0, 1), query_labels.flatten())

    def prepare(self, images: torch.Tensor) -> torch.Tensor:
        return self.encoder(images / 255)

    def logits(self, batch: Batch) -> torch.Tensor:
        examples, queries = batch.inputs.tensor_split([batch.examples], dim=1)
        prototypes = class_means(examples, batch.example_labels, batch.ways)
        # Minus the squared distance, less the query's own norm, which no softmax sees.
        similarity = 2 * queries @ prototypes.mT - prototypes.square().sum(-1)[:, None]
        return similarity * self.log_sharpness.exp()
