"""Heads on arrays, against the loop and scikit-learn; and `fit_head`."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import tailwise
from tailwise import TailwiseError
from tailwise.data.examples import Embeddings
from tailwise.heads import fitting, softmax
from tailwise.heads.fitting import Trial
from tailwise.methods.base import Phase
from tailwise.methods.learner import Watch
from tailwise.networks.head import Head
from tailwise.workflows.steps import resolving
from tests.helpers import ON_CPU, colours


def blobs(sizes, seed=0, spread=1.0):
    labels = np.arange(len(sizes)).repeat(sizes)
    centres = np.random.default_rng(99).normal(size=(len(sizes), 12))
    return (centres[labels] + spread * np.random.default_rng(seed).normal(size=(len(labels), 12))).astype(
        np.float32
    ), labels


DATA = Embeddings.of(*blobs([90, 40, 12, 4]), "abcd")


def learner(**settings):
    return resolving.for_training("frozen", ON_CPU | settings).learner


def logits(network, data=DATA):
    return network(torch.from_numpy(data.values())).logits.detach().numpy()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"regularised_softmax": False, "schedule": "one-cycle"},
        {"class_balance": False, "momentum": 0},
        {"method": "balanced-softmax", "schedule": "steps", "warmup_epochs": 2},
        {"method": "ce"},
    ],
)
def test_steps_on_arrays_are_the_loops(settings):
    own = learner(epochs=8, batch_size=32, **settings)
    ours, loop = Watch(), Watch()
    expected = own.learn(Phase.first(own.settings, DATA, Head.fresh), loop).network
    np.testing.assert_allclose(logits(fitting.fit(own, DATA, ours).network), logits(expected), atol=2e-4)
    losses = [[record["loss"] for record in watch.checkpoint.history] for watch in (ours, loop)]
    np.testing.assert_allclose(*losses, rtol=1e-4)


def test_lbfgs_finds_scikit_learns_logistic_regression():
    own = learner(method="ce", weight_decay=0.02, epochs=300)
    network = fitting.fit(own, DATA).network
    inputs = softmax.inputs(DATA.values(), network.encoder).numpy()
    expected = LogisticRegression(C=1 / (0.02 * len(DATA)), fit_intercept=False, tol=1e-8, max_iter=999).fit(
        inputs, DATA.labels
    )
    assert own.settings.solver == "lbfgs"
    np.testing.assert_allclose(logits(network), expected.decision_function(inputs), atol=0.03)


@pytest.mark.parametrize("settings", [{}, {"method": "balanced-softmax", "epochs": 300}, {"method": "focal"}])
def test_a_fold_is_answered_as_if_alone_and_without_its_labels(settings):
    folds, asked = np.arange(len(DATA)) % 3, np.arange(len(DATA)) % 5 > 0
    learners = [learner(weight_decay=decay, **{"epochs": 5} | settings) for decay in (0.02, 0.2)]
    together = fitting.out_of_fold([Trial(one, folds, asked) for one in learners], DATA)
    assert np.abs(together[0] - together[1]).max() > 0.1
    shuffled = Embeddings.of(DATA.values(), np.where(folds == 0, DATA.labels[::-1], DATA.labels), "abcd")
    (alone,) = fitting.out_of_fold([Trial(learners[1], folds, asked & (folds == 0))], shuffled)
    np.testing.assert_allclose(together[1][folds[asked] == 0], alone, atol=0.01)


def test_where_an_epoch_cannot_hold_all_the_images_the_rare_class_loses_nothing(monkeypatch):
    data, (test, labels) = Embeddings.of(*blobs([6000, 3000, 8]), "abc"), blobs([300] * 3, 1)

    def recalls():
        given = logits(fitting.fit(learner(), data).network, Embeddings.of(test, labels, "abc")).argmax(1)
        return np.bincount(labels, given == labels) / 300

    whole = recalls()
    monkeypatch.setattr(softmax, "IN_MEMORY", 1000)
    assert (recalls() > whole - 0.04).all() and whole.min() > 0.7


@pytest.mark.parametrize(
    ("settings", "solver"),
    [
        ({}, "steps"),
        ({"method": "balanced-softmax"}, "lbfgs"),
        ({"method": "balanced-softmax", "learning_rate": 0.3}, "steps"),
        ({"method": "ce", "solver": "steps"}, "steps"),
        ({"method": "ce", "rebalance": "crt"}, "steps"),
    ],
)
def test_a_convex_head_is_solved_unless_steps_are_set_up(settings, solver):
    assert learner(**settings).settings.solver == solver


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("frozen", {"solver": "lbfgs"}),
        ("frozen", {"method": "ce", "solver": "lbfgs", "batch_size": 8}),
        ("frozen", {"method": "ncm", "epochs": 3}),
        ("frozen", {"crop": "none"}),
        ("frozen", {"skip_operations": "mirror"}),
        ("frozen", {"milestones": [0.5]}),
        ("auto", {"probe_size": 3}),
        ("auto", {"tau": 2}),
        ("adapt", {"cutout_size": 0.2}),
        ("adapt", {"momentum": 0.5}),
        ("adapt", {"head_settings": {"max_level": 2}}),
        ("cifar-lt", {"crop_area": 0.5}),
        ("cifar-lt", {"head_settings": {"epochs": 2}}),
    ],
)
def test_a_setting_that_can_do_nothing_is_refused(recipe, settings):
    with pytest.raises(TailwiseError, match=r"would do nothing|Leave out `solver`|with --recipe adapt"):
        tailwise.train("nowhere", recipe=recipe, **settings)


def test_fit_head_takes_the_road_that_train_does(frozen):
    images, labels = colours({"red": 30, "green": 20, "blue": 6})
    model, head = (
        (m := tailwise.train((images, labels), **frozen)),
        tailwise.fit_head(m.embed(images), labels, epochs=10),
    )
    new = colours({"red": 9, "blue": 9, "yellow": 4}, 1)[0]
    assert head.predict(model.embed(new)) == [answer.label for answer in model.predict(new)]
    np.testing.assert_allclose(head.predict_proba(model.embed(new)), model.predict_proba(new), atol=0.1)


def test_fit_head_scores_doubts_and_pickles_and_ignores_the_order(tmp_path, rng):
    digits = load_digits()
    values, labels = digits.data[:900], digits.target[:900].copy()
    labels[7] = 0
    head, order = tailwise.fit_head(values, labels), rng.permutation(900)
    accuracy = np.mean(np.array(head.predict(digits.data[900:], always_answer=True), int) == digits.target[900:])
    low, high = head.validation["intervals"]["accuracy"]
    assert accuracy > 0.88 and low < accuracy < high
    assert ("7", "0", "7") in [doubt[:3] for doubt in head.doubts[:3]]
    np.save(tmp_path / "x.npy", values[order].astype(np.float32))
    mapped = tailwise.fit_head(np.load(tmp_path / "x.npy", mmap_mode="r"), torch.from_numpy(labels[order]))
    assert np.array_equal(pickle.loads(pickle.dumps(head)).predict_proba(values), mapped.predict_proba(values))


def test_fit_head_keeps_groups_together(rng):
    groups = np.arange(40).repeat(6)
    values, labels = rng.normal(size=(40, 64))[groups] + 0.01 * rng.normal(size=(240, 64)), groups % 2
    assert tailwise.fit_head(values, labels, groups=groups, always_answer=True).validation["accuracy"] < 0.75


@pytest.mark.parametrize(
    ("values", "labels", "settings", "message"),
    [
        ([[1, 2], [3]], "ab", {}, "table of numbers"),
        (np.zeros((2, 2, 2)), "ab", {}, "table of numbers"),
        ([[1, 2], [3, np.nan]], "ab", {}, "Row 1"),
        (np.eye(3), "ab", {}, "3 embeddings but 2 labels"),
        (np.eye(2), "aa", {}, "one class"),
        (np.eye(2), "ab", {"backbone": "x"}, "would do nothing"),
    ],
)
def test_fit_head_refuses_what_it_cannot_fit(values, labels, settings, message):
    with pytest.raises(TailwiseError, match=message):
        tailwise.fit_head(values, list(labels), **settings)
