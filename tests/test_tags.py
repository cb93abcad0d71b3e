"""Several labels an image: reading them, learning them, and every command on such a model."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score

import tailwise
from tailwise import TailwiseError
from tailwise.data.examples import Embeddings
from tailwise.data.tags import UNASKED
from tailwise.heads.sigmoids import Problem
from tailwise.metrics import tags
from tailwise.networks.head import Standardiser
from tailwise.trust import cutoffs
from tests.helpers import ON_CPU, QUICK, apart, contents, interrupted

LIGHTS = {"red": 0.5, "green": 0.35, "blue": 0.15}


def lit(root, count, seed):
    """A table of pictures, in each of which any of three lights are on."""
    rng, rows = np.random.default_rng(seed), []
    root.mkdir()
    for number in range(count):
        is_on = rng.random(3) < list(LIGHTS.values())
        pixels = 60 + 130 * is_on + rng.integers(-40, 41, (8, 8, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(path := root / f"{number:03}.png")
        rows.append({"path": str(path), "labels": "|".join(sorted(np.array(list(LIGHTS))[is_on]))})
    return pd.DataFrame(rows)


def has(table, name):
    return table.labels.str.contains(name)


@pytest.fixture(scope="module")
def made(tmp_path_factory, backbones):
    root = tmp_path_factory.mktemp("lit")
    train, test = lit(root / "train", 120, 0), lit(root / "test", 60, 1)
    test.to_csv(root / "test.csv", index=False)
    settings = ON_CPU | {"recipe": "frozen", "backbone": backbones["transformers"]}
    with apart(root):
        tailwise.train(train, root / "model", test=test, **settings)
    return root, train, test, settings


@pytest.fixture
def model(made):
    return tailwise.load(made[0] / "model")


@given(st.integers(0, 1000))
def test_the_scores_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    states, scores = rng.integers(-1, 2, (40, 3)), rng.integers(0, 6, (40, 3)) / 5
    states[:2] = [[1], [0]]
    weights = np.vstack([np.ones(40), rng.integers(1, 4, 40)])
    found = tags.measures(states, tags.Given(scores, scores > 0.5, np.zeros(40, bool)), weights)
    for row, label in np.ndindex(2, 3):
        asked = states[:, label] != UNASKED
        truth, own, weight = states[asked, label], scores[asked, label], weights[row, asked]
        assert found["average_precision"][row, label] == pytest.approx(
            average_precision_score(truth, own, sample_weight=weight)
        )
        assert found["f1"][row, label] == pytest.approx(f1_score(truth, own > 0.5, sample_weight=weight))


def test_each_head_is_scikit_learns_balanced_one_on_the_images_that_were_asked(rng):
    vectors = rng.normal(size=(300, 6)).astype(np.float32)
    states = (vectors[:, :2] + rng.normal(size=(300, 2)) > [0, 1.5]).astype(np.int8)
    states[::3, 1], held = UNASKED, np.arange(300) < 50
    data = Embeddings.of(vectors, np.zeros(300, int), [""])
    problem = Problem(data, states, standardiser := Standardiser.fitted(data))
    logits = problem.logits(problem.solved([held], 0.05, 200)[0])
    inputs = standardiser(torch.from_numpy(vectors)).numpy()
    for label in (0, 1):
        rows = ~held & (states[:, label] != UNASKED)
        other = LogisticRegression(C=1 / (0.05 * rows.sum()), class_weight="balanced", tol=1e-8)
        assert logits[:, label] == pytest.approx(
            other.fit(inputs[rows], states[rows, label]).decision_function(inputs), abs=0.03
        )


def test_a_name_that_fits_helps_a_label_of_two_images_and_one_that_does_not_costs_little(rng):
    vectors, states = (
        rng.normal(size=(2000, 64)).astype(np.float32),
        (np.arange(2000) % 50 == 0)[:, None].astype(np.int8),
    )
    vectors[:, 0] += 3 * states[:, 0]
    data, held = Embeddings.of(vectors, np.zeros(2000, int), [""]), np.arange(2000) >= 100

    def score(words):
        problem = Problem(data, states, Standardiser.fitted(data), words)
        return average_precision_score(states[held], problem.logits(problem.solved([held], 0.01, 100)[0])[held])

    assert score(np.eye(64)[:1]) > score(None) + 0.2 and score(np.eye(64)[1:2]) > score(None) - 0.03


def test_probabilities_are_calibrated_and_rare_labels_share_a_cutoff(rng):
    def held(count, share):
        is_positive = rng.random(count) < share
        return cutoffs.Held(4 * rng.normal(2 * is_positive - 1.0), is_positive, np.zeros(count, bool))

    common, *rare = cutoffs.rules(
        [held(20_000, 0.1), *(held(300, 0.015) for _ in range(4))], [0.1, 0.01, 0.02, 0.01, 0.01]
    )
    assert (common.slope, common.offset) == pytest.approx((0.5, np.log(1 / 9)), abs=0.08)  # by Bayes' rule
    assert len({rule.cutoff for rule in rare}) == 1 and rare[1].offset - rare[0].offset == pytest.approx(0.70, abs=0.01)


def test_it_learns_them_and_scores_what_predict_gives(made, model):
    test, found = made[2], model.predict(list(made[2].path))
    assert model.has_several_labels and model.counts == {name: has(made[1], name).sum() for name in sorted(LIGHTS)}
    assert np.mean([one.label for one in found] == test.labels) > 0.9
    assert all(one.label == "|".join(one.labels) for one in found if not one.unknown)
    scores, probabilities = model.evaluate(test), model.predict_proba(list(test.path))
    for column, name in enumerate(model.classes):
        own = scores["classes"][name]
        assert own["f1"] == pytest.approx(f1_score(has(test, name), [name in one.labels for one in found]))
        assert own["average_precision"] == pytest.approx(
            average_precision_score(has(test, name), probabilities[:, column])
        )
    assert scores["macro_f1"] == model.metrics["test"]["macro_f1"]
    assert model.evaluate(made[1])["mean_average_precision"] is None
    assert has(
        test.set_index("path").loc[[one.path for one in model.find(list(test.path), label="blue", limit=4)]], "blue"
    ).all()


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_the_export_answers_alike(precision, made, model, tmp_path):
    model.export(tmp_path / "m.onnx", precision=precision)
    export, paths = tailwise.load(tmp_path / "m.onnx"), list(made[2].path)
    assert [one.label for one in export.predict(paths)] == [one.label for one in model.predict(paths)]
    assert export.evaluate(made[2])["macro_f1"] == pytest.approx(model.metrics["test"]["macro_f1"])
    assert not tailwise.compare(model, export, made[2])["is_worse"]


@pytest.mark.parametrize("are_new", [False, True])
def test_a_label_added_later_was_not_asked_of_the_old_images_and_moves_no_other(are_new, made):
    _, train, test, settings = made
    old, third = train[:80], train[80:] if are_new else train[:40]
    first = tailwise.train(old, ignore_labels="green", test=test, **settings)
    second = first.extend(
        pd.DataFrame({"path": third.path, "green": has(third, "green").astype(int)}), ignore_labels=[]
    )
    assert second.classes == ["blue", "red", "green"] and second.counts["green"] == has(third, "green").sum()
    before, after = (one.predict_proba(list(test.path)) for one in (first, second))
    assert after[:, :2] == pytest.approx(before, abs=1e-5)
    assert second.metrics["validation"]["classes"]["green"]["asked"] == 40
    assert average_precision_score(has(test, "green"), after[:, 2]) > 0.95
    assert not tailwise.compare(first, second, test)["is_worse"]


def test_a_review_finds_wrong_labels_and_corrections_outlast_the_old_table(made):
    _, train, _, settings = made
    wrong = train.copy()
    rows = [*wrong.index[wrong.labels == "red"][:1], *wrong.index[wrong.labels == ""][:1]]
    wrong.loc[rows, "labels"] = ["", "green|red"]
    model = tailwise.train(wrong, **settings)
    doubts = model.review(limit=2)
    assert {(one.label, one.suggestion) for one in doubts} == {("", "red"), ("green|red", "")}
    mended = model.extend([one._replace(label=one.suggestion) for one in doubts])
    right = {name: has(train, name).sum() for name in sorted(LIGHTS)}
    assert mended.counts == right == mended.extend(wrong).counts == mended.extend(doubts).counts
    assert not {one.path for one in doubts} & {one.path for one in mended.review()}
    assert mended.extend(wrong, relearn=True).counts == model.counts == model.extend(doubts).counts
    assert doubts[0].path not in [one.path for one in model.extend([doubts[0]._replace(confirmed=True)]).review()]


def test_a_label_that_a_review_brings_is_not_denied_by_its_untouched_rows(made):
    wrong = made[1].copy()
    wrong.loc[wrong.index[wrong.labels == "red"][:6], "labels"] = ""
    model = tailwise.train(wrong, **made[3])
    first, second, *rest = model.review()
    extended = model.extend([first._replace(label="dim"), second._replace(confirmed=True), *rest], new_class="dim")
    assert rest and np.sum(extended._trained.catalogue.samples.states[:, -1] != UNASKED) == 2


def test_edits_last(made, model, tmp_path):
    train, gone = made[1], list(made[1].path[has(made[1], "red")][:3])
    model.edit(tmp_path / "m", rename={"red": "warm"}, drop="blue", forget=gone)
    edited, left = tailwise.load(tmp_path / "m"), train[~train.path.isin(gone)]
    assert (
        edited.counts
        == {"green": has(left, "green").sum(), "warm": has(left, "red").sum()}
        == edited.extend(train).counts
    )
    assert edited.metrics["test"]["classes"]["warm"]["support"] == has(made[2], "red").sum()
    assert edited.evaluate(made[2])["unknown_labels"] == {"blue": has(made[2], "blue").sum()}
    assert model.edit(rename={"green": "red"}).counts["red"] == has(train, "green|red").sum()
    assert not tailwise.compare(model, edited, made[2])["is_worse"]


def test_compare_names_the_label_that_got_worse(made, model):
    _, train, test, _ = made
    found = tailwise.compare(model, model.extend(train[["path"]].assign(red=1 - has(train, "red"))), test)
    assert found["is_worse"] and [name for name, one in found["classes"].items() if one["is_worse"]] == ["red"]


def test_a_recall_is_reached_and_kept(made):
    _, train, _, settings = made
    noisy = train.copy()
    noisy.loc[noisy.index[noisy.labels == ""][:6], "labels"] = "green"
    model = tailwise.train(noisy, **settings)
    careful = model.calibrate(recall={"green": 0.93})
    point = careful.metrics["operating_points"]["green"]
    assert point["before"]["recall"] < 0.93 <= point["after"]["recall"]
    assert careful.edit(rename={"green": "lime"}).metrics["operating_points"]["lime"]["after"]["recall"] >= 0.93
    assert "calibration" in model.calibrate(made[2]).metrics
    with pytest.raises(TailwiseError, match="needs 161 of its images"):
        model.calibrate(recall={"blue": 0.99})


def test_adapters_learn_them_and_resume(made, tmp_path):
    _, train, test, settings = made
    settings = settings | {"recipe": "adapt", "epochs": 3, "test": test}
    whole = tailwise.train(train, **settings)
    assert (
        whole.history[-1]["loss"] < whole.history[0]["loss"] and whole.metrics["test"]["mean_average_precision"] > 0.95
    )
    assert whole.metrics["validation"]["images"] < 40
    with interrupted(1):
        tailwise.train(train, tmp_path / "m", **settings)
    resumed = tailwise.train(train, tmp_path / "m", resume=True, **settings)
    assert resumed.predict_proba(list(test.path)) == pytest.approx(whole.predict_proba(list(test.path)), abs=1e-4)
    before = contents(tmp_path / "m")
    tailwise.train(train, tmp_path / "m", resume=True, **settings)
    assert contents(tmp_path / "m") == before


def test_auto_tries_adapters_by_average_precision(made, tmp_path, monkeypatch):
    monkeypatch.setattr("tailwise.workflows.auto.choosing._NOTHING_TO_GAIN", 2)
    monkeypatch.setattr("tailwise.workflows.auto.trial._MOST_EPOCHS", 1)
    model = tailwise.train(lit(tmp_path / "more", 160, 2), **made[3] | {"recipe": "auto"})
    choice = model.metrics["choice"]
    assert (
        len(choice["trial"]) == 2
        and min(choice["trial"].values()) > 0.9
        and "Mean average precision" in choice["reasons"][0]
    )


def test_names_and_descriptions_count(made, tower):
    model = tailwise.train(made[1], **made[3] | {"backbone": tower}).extend(describe={"red": "a pink light"})
    assert set(model._trained.catalogue.texts) == {"pink light", "green", "blue"}
    assert model.evaluate(made[2])["mean_average_precision"] > 0.95
    with pytest.raises(TailwiseError, match="'yellow' needs some images"):
        model.extend(describe={"yellow": "a yellow light"})


def test_what_is_for_one_label_says_so(made, model, saved, tmp_path):
    _, train, _, settings = made
    for attempt, message in {
        lambda: tailwise.train(train, **QUICK): "whole network take one label",
        lambda: tailwise.train(train, method="ce", **settings): "no use for method",
        lambda: tailwise.stream(train, tmp_path / "s", tasks=2, **settings): "take one label an image",
        lambda: tailwise.load(saved).extend(train): "has several labels an image",
        lambda: tailwise.load(saved).evaluate(train): "has several labels an image",
        lambda: model.count(list(train.path)): "for one label",
        lambda: model.predict(train.path[0], prior="training"): "Leave out --prior",
        lambda: tailwise.train(train.assign(labels=train.labels + "|lit"), **settings): "'lit' needs images that",
    }.items():
        with pytest.raises(TailwiseError, match=message):
            attempt()


def test_without_a_memory_it_keeps_nothing(made, tmp_path):
    tailwise.train(made[1], tmp_path / "m", memory=0, **made[3])
    model = tailwise.load(tmp_path / "m")
    assert not model._trained.catalogue.samples.is_stored.any() and model.evaluate(made[2])["macro_f1"] > 0.9
    with pytest.raises(TailwiseError, match="memory=0"):
        model.extend(made[2])


@pytest.mark.pages
def test_the_commands(cli, made, tmp_path):
    model, test = made[0] / "model", made[0] / "test.csv"
    assert "mean average precision" in cli("evaluate", model, test).out
    assert set(json.loads(cli("evaluate", model, test, "--json").out)["classes"]) == set(LIGHTS)
    assert "green|red" in cli("predict", model, test).out
    assert cli("review", model, "--out", tmp_path / "r.csv").status == 0
    assert cli("edit", model, "--rename", "red", "<b>", "--out", tmp_path / "m").status == 0
    page = (tmp_path / "m" / "report.html").read_text(encoding="utf-8")
    assert "mean average precision" in page and "&lt;b&gt;" in page
    assert "macro F1" in cli("compare", model, tmp_path / "m", test).out
    assert cli("find", model, test, "--unfamiliar").status == cli("info", model).status == 0
    assert cli("share", model, "--out", tmp_path / "copy").status == 0
    assert cli("predict", tmp_path / "copy", test).out == cli("predict", model, test).out
