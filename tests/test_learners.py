"""Each long-tailed learner and each way of rebalancing, against its formula."""

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.special import expit, ive, softmax
from scipy.stats import beta, kstest

from tailwise.augment.mixing import mixup
from tailwise.engine.batches import batches
from tailwise.engine.epochs import Epochs
from tailwise.engine.feed import Feed
from tailwise.engine.hardware import Hardware
from tailwise.engine.schedule import learning_rate
from tailwise.engine.stage import Batch
from tailwise.methods.m2m import translate
from tailwise.methods.proco import contrastive_logits
from tailwise.methods.rebalance import rebalanced
from tests.formulas import (
    COUNTS,
    IMAGES,
    LABELS,
    ONE_HOT,
    ROWS,
    array,
    bce,
    ce,
    disturb,
    effective,
    finish,
    loss,
    outputs,
    unit,
)
from tests.helpers import later_phase


def first_stage(name, **settings):
    stage = next(rebalanced(*later_phase(name, **settings)))
    return stage, *outputs(disturb(stage.network))


def shares(stage, epoch, rng):
    drawn = np.concatenate([stage.sampler(stage.data, epoch, rng) for _ in range(200)])
    return np.bincount(stage.data.labels[drawn]) / len(drawn)


def test_oversampling(rng):
    assert shares(first_stage("oversample")[0], 0, rng) == approx([1 / 7] * 7, abs=0.015)


def test_focal():
    stage, _, z = first_stage("focal", focal_gamma=2)
    assert loss(stage) == approx(((1 - softmax(z, 1)[ROWS, LABELS]) ** 2 * ce(z)).mean(), rel=1e-4)


@pytest.mark.parametrize("form", ["softmax", "sigmoid", "focal"])
def test_class_balanced(form):
    stage, _, z = first_stage("class-balanced", **{} if form == "focal" else {"form": form})
    binary = bce(expit(z), ONE_HOT)
    each = {"softmax": ce(z), "sigmoid": binary.sum(1), "focal": (abs(ONE_HOT - expit(z)) * binary).sum(1)}[form]
    assert loss(stage) == approx((effective(0.9)[LABELS] * each).mean(), rel=1e-4)


@pytest.mark.parametrize("mix", ["cmo", "remix"])
def test_a_mixed_and_weighted_loss_divides_by_the_weights_for_cmo_and_by_the_images_for_remix(mix, rng):
    stage, epoch = first_stage("ce-drw", mix=mix, batch_size=8)[0], 160
    stage.objective.start_epoch(epoch)
    order = rng.integers(len(stage.data), size=64)
    made = batches(stage, Feed(stage.data, torch.device("cpu")), order, None, epoch, rng)
    batch = next(batch for batch in made if (batch.share < 1).any() and (batch.partners != batch.labels).any())
    _, z = outputs(stage.network, batch.images)
    expected = 0
    for labels, share in (batch.labels.numpy(), array(batch.share)), (batch.partners.numpy(), 1 - array(batch.share)):
        weights = effective(0.9999)[labels]
        expected += (share * weights * ce(z, labels)).sum() / (weights.sum() if mix == "cmo" else 8)
    assert stage.objective(stage.network, batch, None).item() == approx(expected, rel=1e-4)


def test_influence_balanced():
    stage, h, z = first_stage("ib")
    weights = (1 / COUNTS) / (1 / COUNTS).mean()
    influence = abs(softmax(z, 1) - ONE_HOT).sum(1) * abs(h).sum(1)
    assert loss(stage, 99) == approx(ce(z).mean(), rel=1e-4)
    assert loss(stage, 100) == approx((weights[LABELS] * ce(z) * 1000 / (influence + 0.001)).mean(), rel=1e-4)
    assert [learning_rate(stage.settings, epoch) for epoch in (99, 100, 160, 180)] == approx([0.1, 1e-3, 1e-5, 1e-7])


def test_eqlv2_over_three_steps():
    stage, _, z = first_stage("eqlv2")
    positive, negative, ratio = 0, 0, np.full(7, 100)
    for _ in range(3):
        b = expit(12 * (ratio - 0.8))
        a = 1 + 4 * (1 - b)
        assert loss(stage) == approx((np.where(ONE_HOT, a, b) * bce(expit(z), ONE_HOT)).sum() / 8, rel=1e-4)
        positive += a * (ONE_HOT * (1 - expit(z))).sum(0)
        negative += b * ((1 - ONE_HOT) * expit(z)).sum(0)
        ratio = positive / (negative + 1e-10)


@pytest.mark.parametrize("epoch", [160, 161])
def test_ride(epoch):
    stage, h, z = first_stage("ride")
    rows = array(stage.network.head.weight)
    experts = [30 * unit(h[:, 48 * k : 48 * (k + 1)]) @ unit(rows[:, k]).T for k in range(3)]
    weights, t = np.ones(8), np.ones(7)
    if epoch > 160:
        weights, t = effective(0.9999)[LABELS], 0.05 * 7 * COUNTS / COUNTS.sum() + 0.95
    t, margins = t / t.max(), 30 * 0.5 * (1 / COUNTS) ** 0.25
    q = softmax(np.mean(experts, 0) / t, 1)
    expected = sum(
        np.average(ce(own - margins * ONE_HOT), weights=weights)
        - 0.45 * t.mean() ** 2 * (q * np.log(q / softmax(own / t, 1))).sum() / 8
        for own in experts
    )
    np.testing.assert_allclose(z, np.mean(experts, 0), atol=1e-4)
    assert loss(stage, epoch) == approx(expected, rel=1e-5)
    votes = np.argmax(experts, 2)
    assert stage.network.recognised(IMAGES).tolist() == [a if a == b == c else -1 for a, b, c in votes.T]


def test_bcl(rng):
    stage, _, z = first_stage("bcl")
    views, objective = stage.views(IMAGES, rng), stage.objective.eval()
    anchors = array(torch.cat([objective.embed(stage.network(views[:, view]).features) for view in (0, 1)]))
    keys = unit(np.concatenate([anchors, array(objective.embed_rows(stage.network.head.weight))]))
    labels, terms = [*LABELS, *LABELS, *range(7)], []
    for i in range(16):
        s, others = keys @ keys[i] / 0.1, [k for k in range(23) if k != i]
        denominator = sum(np.exp(s[k]) / (labels.count(labels[k]) - (labels[k] == labels[i])) for k in others)
        terms.append(np.log(denominator) - np.mean([s[k] for k in others if labels[k] == labels[i]]))
    expected = 2 * ce(z + np.log(COUNTS / COUNTS.sum())).mean() + 0.6 * np.mean(terms)
    assert loss(stage, views=views) == approx(expected, rel=1e-4)
    assert not torch.equal(views[:, 0], views[:, 1])


def m2m_stage(**settings):
    stages = rebalanced(*later_phase("m2m", **settings))
    judge, stage = disturb(next(stages).network), next(stages)
    assert stage.teacher is judge
    disturb(stage.network)
    return stage


def test_m2m_draws_slots_and_sources_by_class_size(rng):
    stage, sizes = m2m_stage(), COUNTS[LABELS]
    draws = [stage.objective.draw(torch.from_numpy(LABELS)) for _ in range(1500)]
    sources, wanted, _ = (torch.stack(part).numpy() for part in zip(*draws, strict=True))
    chances = 1 - 0.999 ** np.maximum(0, sizes - 1)  # for the last slot, whose class has one image
    assert wanted.mean(0) == approx(1 - sizes / 24, abs=0.04)
    assert np.bincount(sources[:, 7], minlength=8) / 1500 == approx(chances / chances.sum(), abs=0.04)
    assert shares(stage, 159, rng) == approx(COUNTS / COUNTS.sum())
    assert shares(stage, 160, rng) == approx([1 / 7] * 7, abs=0.015)


def test_m2m_translates_along_the_gradient():
    """For linear networks that gradient is known, and here it keeps its direction."""

    def linear(rows):
        return lambda images: type("Output", (), {"logits": images.flatten(1) / 255 @ rows.T})

    judge, network = torch.zeros(2, 12), torch.zeros(2, 12)
    judge[1, :4], network[0, :4] = 1, -3
    moved = translate(
        torch.full((1, 3, 2, 2), 0.2), torch.tensor([0]), torch.tensor([1]), linear(network), linear(judge)
    )
    assert moved.flatten().tolist() == approx([0.2 + 10 * 0.1 / 2] * 4 + [0.2] * 8)


@pytest.mark.parametrize(("confidence", "replaced"), [(0, [0, 1, 2, 6, 7]), (1, [])])
def test_m2m_keeps_only_what_the_judge_accepts(confidence, replaced):
    stage = m2m_stage(m2m_confidence=confidence)
    stage.objective.counts[4] = 1e9  # so that every smaller class's slot is translated, and none left to chance
    edited = stage.objective.edited(stage.network, Batch(IMAGES, torch.from_numpy(LABELS)), stage.teacher)
    assert np.flatnonzero((edited != IMAGES).flatten(1).any(1)).tolist() == replaced


@pytest.mark.parametrize("kind", ["logit-adjust", "tau-norm"])
def test_rebalancing_without_training(kind):
    stages = rebalanced(*later_phase("ce", rebalance=kind, tau=0.7))
    h, z = outputs(disturb(next(stages).network))
    network = finish(stages)
    rows = array(network.head.weight)
    expected = {
        "logit-adjust": z - 0.7 * np.log(COUNTS / COUNTS.sum()),
        "tau-norm": h @ rows.T / np.linalg.norm(rows, axis=1) ** 0.7,
    }
    np.testing.assert_allclose(array(network.scores(IMAGES)), expected[kind], atol=1e-4)


@pytest.mark.parametrize(
    ("method", "kind", "epochs", "learnt", "statistics_move"),
    [
        ("ce", "crt", 8, {"head.weight", "head.bias"}, True),
        ("ce", "lws", 4, {"rule.scale"}, True),
        ("replay", "lws", 30, {"rule.scale", "head.weight", "head.bias"}, False),
    ],
)
def test_what_a_second_stage_learns(method, kind, epochs, learnt, statistics_move, rng):
    stages = rebalanced(*later_phase(method, rebalance=kind, epochs=160))
    first = disturb(next(stages).network).head.weight.clone()
    stage = next(stages)
    before = {name: value.clone() for name, value in stage.network.state_dict().items()}
    Epochs(stage, Hardware(torch.device("cpu")), None).train(0, rng, lambda share: None)
    moved = {name for name, value in stage.network.state_dict().items() if not torch.equal(value, before[name])}
    assert moved & set(dict(stage.network.named_parameters())) == learnt
    assert (moved > learnt, stage.settings.epochs) == (statistics_move, epochs)
    assert torch.equal(stage.network.head.weight[:4], first[:4]) == (kind == "lws")
    assert shares(stage, 0, rng) == approx([1 / 7] * 7, abs=0.015)


def log_expectation(points, means):
    """By SciPy's Bessel functions."""
    length = np.linalg.norm(means, axis=1)
    kappa = np.minimum(1e5, 128 * length / np.maximum(1 - length**2, 1e-12))
    moved = np.linalg.norm(kappa[:, None] * unit(means) + points[:, None] / 0.1, axis=2)
    g = [np.log(ive(63, k)) + k - 63 * np.log(k) for k in (moved, kappa)]
    return g[0] - g[1]


def test_procos_logits_are_the_bessel_functions(rng):
    directions = unit(rng.normal(size=(6, 128)))
    means, points = directions * np.array([[0.05], [0.3], [0.6], [0.9], [0.999], [1]]), unit(directions + 0.05)
    ours = contrastive_logits(*(torch.from_numpy(part).float() for part in (points, means)), 0.1)
    np.testing.assert_allclose(ours, log_expectation(points, means), atol=1e-3)


def test_proco_keeps_the_last_epoch_and_this_one(rng):
    stage = first_stage("proco")[0]
    objective, prior, seen = stage.objective.eval(), np.log(COUNTS / COUNTS.sum()), []
    for epoch in range(3):
        objective.start_epoch(epoch)
        views = stage.views(IMAGES, rng)
        expected, seen = ce(array(stage.network.eval()(IMAGES).logits) + prior).mean(), seen[-2:]
        for view in views.unbind(1):
            seen.append(points := unit(array(objective.project(stage.network(view).features))))
            means = np.array([np.mean([part[c == LABELS] for part in seen], (0, 1)) for c in (0, 1, 3, 4, 5, 6)])
            expected += (
                ce(log_expectation(points, np.insert(means, 2, array(objective.unseen[2]), 0)) + prior).mean() / 2
            )
        assert objective(stage.network, Batch(IMAGES, torch.tensor(LABELS), views=views), None).item() == approx(
            expected, abs=2e-3
        )
    assert len(stage.sampler(stage.data, 0, rng)) == 32  # of 44, in batches of 16


def test_balpoe(rng):
    stage, h, z = first_stage("balpoe")
    rows, prior = array(stage.network.head.weight), np.log(COUNTS / COUNTS.sum())
    experts = [30 * unit(h[:, 64 * k : 64 * (k + 1)]) @ unit(rows[:, k]).T for k in range(3)]
    np.testing.assert_allclose(z, np.mean(experts, 0), atol=1e-4)
    assert loss(stage) == approx(np.mean([ce(own + k * prior) for k, own in enumerate(experts)]), rel=1e-5)
    assert sum(value.numel() for value in stage.network.encoder.parameters()) + 3 * 6400 == approx(1.36e6, abs=5e3)
    assert stage.network.recognised(IMAGES).tolist() == z.argmax(1).tolist() and stage.settings.mix == "mixup"


def test_mixup_blends_each_batch_by_one_share(rng):
    labels = np.arange(4000) % 200
    images, partners, share = mixup(torch.tensor(labels, dtype=torch.uint8).view(-1, 1, 1, 1), labels, 4, rng)
    np.testing.assert_allclose(images.flatten(), share * labels + (1 - share) * partners, atol=0.51)
    assert (np.sort(partners.reshape(-1, 4)).ravel() == labels).all() and not np.ptp(share.reshape(-1, 4), 1).any()
    assert kstest(share[::4], beta(0.4, 0.4).cdf).pvalue > 0.01
