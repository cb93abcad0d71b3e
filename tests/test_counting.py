"""Counting the classes in a batch, and finding a class that the model lacks."""

import json

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit

import tailwise
from tailwise import TailwiseError
from tailwise.catalogue.answers import Answers
from tailwise.catalogue.samples import Samples, table_of
from tailwise.trust import shares
from tests.helpers import colours, shades, write_folders


def drawn(rng, sizes):
    """Logits that are too sharp and favour the last class, of classes that overlap."""
    labels = np.arange(len(sizes)).repeat(sizes)
    points = rng.normal(1.5 * np.eye(len(sizes))[labels])
    return labels, (3 * points + 2 * np.eye(len(sizes))[-1]).astype(np.float32)


def held(labels, logits):
    rows, classes = np.arange(len(labels)), tuple(map(str, range(logits.shape[1])))
    sets = np.array([frozenset([classes[label]]) for label in labels])
    return Answers(Samples(classes, table_of(len(rows), label_set=sets), None), rows, logits, 0.0 * rows, rows)


def test_the_share_is_that_of_the_greatest_likelihood(rng):
    logits = drawn(rng, [900, 100])[1]
    odds = (logits[:, 1] - 2 - logits[:, 0]) / 2  # the true log of the likelihood ratio

    def loss(share):
        return -np.log(share * expit(odds) + (1 - share) * expit(-odds)).sum()

    found = shares.estimate(held(*drawn(rng, [12_000, 12_000])), np.zeros(2), logits)[0]
    assert found[1] == pytest.approx(minimize_scalar(loss, bounds=(0, 1), method="bounded").x, abs=0.01)


def test_it_errs_less_than_counting_labels_and_its_intervals_cover(rng):
    errors, covered = [], []
    for _ in range(20):
        sizes = rng.multinomial(400, rng.dirichlet([0.5] * 4))
        logits = drawn(rng, sizes)[1]
        found, ends = shares.estimate(held(*drawn(rng, [400, 200, 80, 30])), np.zeros(4), logits)
        errors.append([np.abs(one - sizes).sum() for one in (400 * found, np.bincount(logits.argmax(1), minlength=4))])
        covered += list((np.floor(400 * ends[:, 0]) <= sizes) & (sizes <= np.ceil(400 * ends[:, 1])))
    assert np.divide(*np.mean(errors, 0)) < 0.4 and np.mean(covered) >= 0.85


def test_the_command_counts_a_class_that_is_absent_as_absent(cli, frozen, tmp_path):
    tailwise.train(shades(400, 0), tmp_path / "model", **frozen)
    images, labels = shades(600, 1)
    batch = write_folders(tmp_path / "batch", images[::2], labels[::2])
    (batch / "broken.png").write_bytes(b"no image")
    result = cli("count", tmp_path / "model", batch, "--json")
    found = json.loads(result.out)
    crack = found["classes"]["crack"]
    assert crack["labelled"] > 50 and crack["count"] < 25 and crack["interval"][0] == 0
    assert (found["images"], found["unreadable"], found["is_unlike_training"]) == (300, 1, False)
    assert sum(one["count"] for one in found["classes"].values()) + found["unknown"] == pytest.approx(300, abs=0.2)
    assert "broken.png" in result.err and "90% interval" in cli("count", tmp_path / "model", batch).out


def test_a_large_batch_is_sampled_and_one_from_another_camera_is_told(frozen, monkeypatch, caplog):
    model = tailwise.train(colours({"red": 60, "green": 60}), **frozen)
    monkeypatch.setattr(shares, "_MOST_ROWS", 128)
    images = colours({"red": 900, "green": 100}, seed=1)[0]
    found = model.count(images)
    assert found["images"] == 1000 and found["classes"]["green"]["count"] == pytest.approx(100, abs=15)
    assert not found["is_unlike_training"] and "look unlike" not in caplog.text
    assert model.count(images[:50] // 2 + np.uint8([0, 0, 60]))["is_unlike_training"]
    assert "look unlike" in caplog.text


def test_a_model_without_answers_is_told_how_to_get_some(frozen):
    model, images = tailwise.train(colours({"red": 20, "green": 20}), validation=0, **frozen), colours({"red": 5}, 2)[0]
    with pytest.raises(TailwiseError, match="tailwise calibrate MODEL DATA"):
        model.count(images)
    assert model.calibrate(colours({"red": 9, "green": 9}, seed=1)).count(images)["classes"]["green"]["count"] < 1


def test_unfamiliar_images_come_first_and_in_their_groups(frozen, caplog):
    known = dict.fromkeys(["red", "green", "blue", "cyan"], 30)
    images, labels = colours(known | {"yellow": 12, "pink": 7}, seed=1)
    caplog.set_level("INFO", "tailwise")
    found = tailwise.train(colours(known), **frozen).find(images, unfamiliar=True, limit=40)
    kinds = [(labels[int(match.path.split()[1])], match.group) for match in found]
    assert sorted(kinds[:19]) == [("pink", 2)] * 7 + [("yellow", 1)] * 12
    assert found[18].score > 1 > found[-1].score and found[-1].group is None
    assert "Group 1: 12 images look alike and fit no class" in caplog.text
