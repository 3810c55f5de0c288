import copy
from dataclasses import replace

import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import cross_entropy

from raykiln.fewshot.learner import Batch
from raykiln.fewshot.maml import Trident
from raykiln.fewshot.networks import AttFEX
from raykiln.fewshot.protonet import ProtoNet
from raykiln.fewshot.trident import TridentModel
from raykiln.settings.fewshot import LearnerSettings, TridentRecipe

SETTINGS = LearnerSettings(ways=3, queries=2, images="drawings", warm_start=0, inner_rate=0.002)
EXAMPLES, QUERIES = torch.arange(3), torch.tensor([[2, 0, 1, 1, 0, 2]])


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return Batch(torch.rand(1, 9, 1, 16, 16, dtype=torch.float64) * 255, EXAMPLES, 3)


def trident(recipe=None, **changes):
    return Trident(replace(SETTINGS, **changes), recipe or TridentRecipe(), 1, 16).double()


def test_the_papers_model_has_the_papers_size():
    settings = LearnerSettings(queries=10, images="photos", attfex="positional")
    model = TridentModel(settings, TridentRecipe(), 3, 84)
    assert sum(weight.numel() for weight in model.parameters()) == 410_760


@pytest.mark.parametrize("variant", ["omniglot", "mini-5-shot", "tiered-1-shot", "tiered-5-shot"])
def test_every_weight_of_a_variant_is_used(batch, variant):
    model = trident(TridentRecipe(variant=variant), images="photos").model
    logits, rest = model(batch.inputs[0] / 255, EXAMPLES, slice(3, None), torch.Generator())
    (cross_entropy(logits, QUERIES[0]) + rest).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_attfex_is_the_papers_convolutions(batch):
    attfex, features = AttFEX(7, (6, 5), 0.2, 1.0), torch.randn(7, 4, 9)
    first, second, last = (weight[..., None] for weight in attfex.parameters())
    conv, act = torch.nn.functional.conv1d, torch.nn.LeakyReLU(0.2)
    q, k, v = conv(act(conv(act(conv(features.transpose(0, 1), first)), second)), last).unbind(1)
    expected = torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None])[0]
    torch.testing.assert_close(attfex(features), expected)


@pytest.mark.parametrize(("reconstr", "klwt"), [("std", False), ("pp", True)])
def test_the_loss_is_reconstruction_and_two_divergences(batch, reconstr, klwt):
    recipe = TridentRecipe(rec_wt=0.3, beta_l=2, beta_s=5, reconstr=reconstr, klwt=klwt)
    model, seen, images = trident(recipe).model, {}, batch.inputs[0] / 255
    for name in ("semantic_head", "label_head", "decoder"):
        getattr(model, name).register_forward_hook(lambda *a, name=name: seen.update({name: a[2]}))
    loss = model(images, EXAMPLES, slice(3, None), torch.Generator())[1]

    def divergence(head):
        mean, log_variance = head.chunk(2, 1)
        return kl_divergence(Normal(mean, log_variance.exp().sqrt()), Normal(0, 1)).sum(1).mean()

    error = torch.nn.functional.mse_loss(seen["decoder"], images[3:]) * (1 if klwt else 256)
    kl = 2 * divergence(seen["label_head"]) + 5 * divergence(seen["semantic_head"])
    torch.testing.assert_close(loss, 0.3 * error + kl * (64 / 256 if klwt else 1))


@pytest.mark.parametrize("attfex", ["pooled", "off", "positional"])
def test_permuting_queries_only_permutes_predictions(batch, attfex):
    learner, order = trident(attfex=attfex, inner_steps=2), torch.tensor([4, 2, 5, 0, 1, 3])
    permuted = replace(batch, inputs=batch.inputs[:, torch.cat([EXAMPLES, 3 + order])])
    with torch.no_grad():
        change = (learner.logits(permuted) - learner.logits(batch)[:, order]).abs().max()
    assert change > 1e-5 if attfex == "positional" else change < 1e-10


def test_a_prototypical_query_is_judged_alone_by_distance(batch):
    learner = ProtoNet(1, 16).double().eval()
    features = learner.prepare(batch.inputs[0])
    torch.testing.assert_close(learner.prepare(batch.inputs[0, 8:]), features[8:])
    logits = learner.logits(Batch(features[None], torch.tensor([0, 0, 1]), 2))[0]
    distances = torch.cdist(features[3:], torch.stack([features[:2].mean(0), features[2]]))
    expected = -distances.square() * learner.log_sharpness.exp()
    torch.testing.assert_close(logits.log_softmax(1), expected.log_softmax(1))


def test_the_meta_gradient_matches_finite_differences(batch):
    learner = trident(inner_steps=2)
    weights = list(learner.parameters())
    direction = [torch.randn_like(weight) for weight in weights]

    def loss_after(nudge):
        with torch.no_grad():
            for weight, change in zip(weights, direction, strict=True):
                weight += nudge * change
        return learner.loss(batch, QUERIES, torch.Generator().manual_seed(0), joined=False)

    gradient = torch.autograd.grad(loss_after(0), weights)
    negative_slope = sum(
        (each * change).sum() for each, change in zip(gradient, direction, strict=True)
    )
    measured = (loss_after(1e-9) - loss_after(-2e-9)) / 2e-9
    torch.testing.assert_close(negative_slope, measured, rtol=1e-6, atol=0)


def test_first_order_is_the_gradient_after_plain_sgd(batch):
    learner, images = trident(first_order=True), batch.inputs[0] / 255
    twin = copy.deepcopy(learner.model)
    sgd = torch.optim.SGD(twin.parameters(), SETTINGS.inner_rate)
    for rows, labels in ((slice(0, 3), EXAMPLES), (slice(3, None), QUERIES[0])):
        sgd.step()
        sgd.zero_grad()
        logits, rest = twin(images, EXAMPLES, rows, None)
        (100 * cross_entropy(logits, labels) + rest).backward()
    learner.loss(batch, QUERIES, None, joined=False).backward()
    for ours, theirs in zip(learner.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)


def test_the_warm_start_trains_the_classifier_that_maml_begins_with(batch):
    # With no other loss, the inner step moves the output layer alone.
    learner = trident(TridentRecipe(rec_wt=0, beta_l=0, beta_s=0), warm_start=0.5)
    warm, full = (learner.loss(batch, QUERIES, None, joined) for joined in (True, False))
    torch.testing.assert_close(warm, full)
