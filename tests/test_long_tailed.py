"""The long-tailed losses, the network and the schedule, against the papers' figures and formulas."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tailwise
from tailwise.engine.schedule import learning_rate
from tailwise.engine.stage import Batch
from tailwise.losses import BalancedSoftmaxLoss, LDAMLoss, effective_number_weights
from tailwise.networks.classifier import Classifier
from tailwise.networks.outputs import CosineHead
from tailwise.settings import Architecture
from tailwise.workflows.steps import resolving
from tests.helpers import QUICK, colours, weights

COUNTS = [160, 10, 1]
LOGITS, LABELS = torch.tensor([[2.0, -1, 0.5], [0, 1, 3], [1, 1, -2], [4, 0, 0]]), torch.tensor([0, 1, 2, 0])


def test_balanced_softmax_weights_each_exponential_by_its_count():
    expected = [
        -math.log(COUNTS[label] * math.exp(row[label]) / sum(n * math.exp(z) for n, z in zip(COUNTS, row, strict=True)))
        for row, label in zip(LOGITS.tolist(), LABELS, strict=True)
    ]
    assert BalancedSoftmaxLoss(COUNTS, reduction="none")(LOGITS, LABELS).tolist() == pytest.approx(expected, abs=1e-5)


def test_ldam_takes_a_margin_from_the_true_class():
    margins = 30 * 0.5 * torch.tensor([160**-0.25, 10**-0.25, 1])
    expected = F.cross_entropy(LOGITS - F.one_hot(LABELS) * margins, LABELS)
    torch.testing.assert_close(LDAMLoss(COUNTS)(LOGITS, LABELS), expected)


def test_effective_numbers():
    # With β = 1/2 the effective numbers of 1, 2 and 3 images are 1, 1.5 and 1.75.
    inverse = np.array([1, 1 / 1.5, 1 / 1.75, 0])
    np.testing.assert_allclose(effective_number_weights([1, 2, 3, 0], 0.5), 4 * inverse / inverse.sum(), rtol=1e-6)


def test_a_weighted_batch_is_reduced_as_pytorch_does():
    class_weights = effective_number_weights(COUNTS)
    ours = Batch(None, LABELS).mean(lambda labels: F.cross_entropy(LOGITS, labels, reduction="none"), class_weights)
    torch.testing.assert_close(ours, F.cross_entropy(LOGITS, LABELS, class_weights))


@pytest.mark.parametrize("method", ["ce", "ldam"])
def test_deferred_reweighting_starts_after_four_fifths(method):
    data, settings = colours({"red": 12, "green": 2}), QUICK | {"epochs": 5, "rate_drop": 1}
    plain, deferred = (tailwise.train(data, method=name, **settings) for name in (method, f"{method}-drw"))
    same = [
        a["loss"] == pytest.approx(b["loss"], rel=1e-3) for a, b in zip(plain.history, deferred.history, strict=True)
    ]
    assert same == [True, True, True, True, False]
    assert not torch.equal(weights(plain), weights(deferred))


def test_resnet32_has_the_published_size():
    assert sum(value.numel() for value in Classifier(Architecture(), 100).parameters()) == 470_004


def test_the_cosine_head_gives_thirty_times_the_cosine():
    head, features = CosineHead(5, 3), torch.randn(4, 5)
    torch.testing.assert_close(head(features), 30 * F.cosine_similarity(features[:, None], head.weight[None], dim=2))


@pytest.mark.parametrize(
    ("recipe", "epochs", "rates"),
    [
        ("cifar-lt", 200, {0: 0.02, 4: 0.1, 159: 0.1, 160: 1e-3, 179: 1e-3, 180: 1e-5}),
        ("cifar-lt", 20, {0: 0.02, 15: 0.1, 16: 1e-3, 18: 1e-5}),
        ("cifar-lt", 8, {0: 0.05, 1: 0.1, 6: 1e-3}),
        ("cifar-lt", 1, {0: 0.1}),
        ("cifar-lt-cb", 200, {159: 0.1, 160: 0.01, 180: 0.001}),
        ("cifar-incremental", 160, {0: 0.1, 79: 0.1, 80: 0.01, 120: 0.001}),
        ("cifar-incremental", 16, {7: 0.1, 8: 0.01, 12: 0.001}),
    ],
)
def test_the_recipes_follow_the_published_schedules(recipe, epochs, rates):
    settings = resolving.for_training(recipe, {"epochs": epochs}).settings
    assert {epoch: learning_rate(settings, epoch) for epoch in rates} == pytest.approx(rates)
