"""One rule answers: scores are of what `predict` gives, and no class is lost in the last step."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import precision_recall_fscore_support

import tailwise
from tailwise import TailwiseError
from tailwise.metrics.scores import score
from tailwise.trust import balance, novelty
from tailwise.workflows.auto import heads
from tests.helpers import QUICK, colours, shades, write_folders


def blotches(counts, seed, spread=14):
    """Classes of one colour each, which overlap. From the seed 101 on, some images are chequered instead."""
    rng = np.random.default_rng(seed)
    labels = np.arange(len(counts)).repeat(counts)
    centres = np.random.default_rng(0).uniform(-35, 35, (len(counts), 3)) + np.array([200, 60, 60])
    images = rng.normal(centres[labels], spread)[:, None, None] + rng.integers(-9, 10, (len(labels), 8, 8, 3))
    images[(rng.random(len(labels)) < 0.15) & (seed > 100)] = np.kron(np.eye(2), np.full((4, 4), 255))[..., None]
    return images.clip(0, 255).astype(np.uint8), [f"class {label}" for label in labels]


def recalls(model, images, labels, **options):
    given = np.array([answer.label for answer in model.predict(images, **options)])
    return {name: np.mean(given[np.array(labels) == name] == name) for name in model.classes}


@pytest.mark.parametrize("has_point", [False, True])
@settings(max_examples=3, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(counts=st.lists(st.integers(1, 30), min_size=1, max_size=4), seed=st.integers(0, 99))
def test_each_recall_is_what_predict_gives(has_point, frozen, tmp_path, counts, seed):
    counts = [60, *counts]
    test = blotches([25] * len(counts), seed + 101)
    model = tailwise.train(blotches(counts, seed), test=test, **frozen)
    assert {name: row["recall"] for name, row in model.metrics["test"]["classes"].items()} == recalls(model, *test)
    assert model.metrics["test"]["turned_away"] > 0
    model = model.calibrate(recall={"class 0": 0.97}) if has_point else model
    model.export(tmp_path / "m.onnx", reveal_single_photos=True, overwrite=True)
    export = tailwise.load(tmp_path / "m.onnx")
    for one in (model, export):
        for options in ({}, {"always_answer": True}, *[{"prior": "training"}] * (one is model and not has_point)):
            rows = one.evaluate(test, **options)["classes"]
            assert {name: row["recall"] for name, row in rows.items()} == recalls(one, *test, **options)
    assert export.evaluate(test) == model.evaluate(test)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 3)), min_size=1))
def test_an_unknown_is_scored_as_scikit_learn_scores_a_label_outside_the_classes(pairs):
    labels, given = np.array(pairs).T
    table = precision_recall_fscore_support(labels, given, labels=range(4), zero_division=0)
    for row, *expected in zip(score(labels, given, "abcd", [1] * 4)["classes"].values(), *table, strict=True):
        assert [row[key] or 0 for key in ("precision", "recall", "f1", "support")] == pytest.approx(expected)


@pytest.mark.parametrize("rare", [1, 4, 30])
def test_a_rare_class_that_lies_far_out_keeps_its_images(rare, rng):
    def draw(common, defects):
        return np.append(stats.chi.rvs(30, size=common, random_state=rng), rng.lognormal(3.5, 0.4, defects))

    lost = []
    for _ in range(30):
        limit, wider = novelty.limits(draw(4000, rare), np.arange(2).repeat([4000, rare]))
        lost.append(np.mean(draw(0, 200) > wider.get(1, limit)))
        assert wider.get(0, limit) < 9 or rare == 30
    assert np.mean(lost) < 0.05


def test_no_small_class_opens_the_door_to_strangers_unless_it_is_one_itself(rng):
    labels, distances = (
        np.append(np.zeros(50, int), [1, 2, 3, 3]),
        np.append(rng.uniform(40, 60, 50), [80, 110, 109, 110]),
    )

    def limits(stranger):
        common, wider = novelty.limits(distances, labels, stranger)
        return [wider.get(label, common) for label in (1, 2, 3)]

    assert min(limits(np.inf)) > 100
    assert 80 < min(limits(100)) <= max(limits(100)[:2]) < 100 and limits(100)[2] > 110


def frames(count, seed, marked=False):
    """A fixed camera's frames. A marked one has a dark spot, of any strength."""
    rng = np.random.default_rng([seed, marked])
    images = np.random.default_rng(0).uniform(100, 200, (8, 8, 3)) + rng.normal(0, 1.5, (count, 8, 8, 3))
    images[:, 2:5, 2:5] -= marked * rng.uniform(15, 90, (count, 1, 1, 1))
    return list(images.astype(np.uint8))


def test_a_rare_defect_is_answered_and_found_and_survives_8_bits(wide, tmp_path):
    model = tailwise.train((frames(600, 0) + frames(3, 0, True), ["ok"] * 600 + ["spot"] * 3), **wide)
    test = frames(60, 1) + frames(60, 1, True), ["ok"] * 60 + ["spot"] * 60
    model.export(tmp_path / "m.onnx", precision="int8")
    for one in (model, tailwise.load(tmp_path / "m.onnx")):
        assert min(recalls(one, *test).values()) >= 0.95
    assert {match.path for match in model.find(test[0], label="spot", limit=60)} == {
        f"image {n}" for n in range(60, 120)
    }


@pytest.mark.parametrize("each", [2, 3, 8])
def test_unknown_works_on_a_few_photos_or_says_that_it_cannot(each, frozen, caplog):
    names = ["red", "green", "blue", "yellow", "cyan"]
    model = tailwise.train(colours(dict.fromkeys(names, each)), **frozen)
    assert model.predict(np.kron(np.eye(2), np.full((4, 4), 255)).astype(np.uint8))[0].unknown
    assert model.evaluate(colours(dict.fromkeys(names, 40), seed=1))["turned_away"] <= 0.05
    assert "cannot tell what is unknown" not in caplog.text
    tailwise.train(colours({"red": 2, "green": 2}), **frozen)
    assert "cannot tell what is unknown" in caplog.text


def test_the_correction_is_taken_back_only_where_tiny_classes_draw_in_the_others(rng):
    labels = np.zeros(1000, int)

    def share(lead, counts):
        logits = np.column_stack([rng.normal(lead, 1, 1000), np.zeros((1000, len(counts) - 1))])
        return balance.prior_share(logits, labels, np.array(counts))

    assert 0.9 < stats.norm.cdf(0.5 + share(0.5, [1000, 1]) * np.log(1000)) < 0.99
    assert share(3, [1000, 1]) == share(0.5, [1000, 50]) == share(0.5, [12, 4]) == 0


def test_classes_of_one_photo_do_not_wreck_a_large_one(frozen):
    model = tailwise.train(blotches([60] + [1] * 16, 0), **frozen | {"epochs": 40})
    test = blotches([200], 1)
    corrected, own = (model.evaluate(test, prior=prior)["accuracy"] for prior in ("uniform", None))
    assert corrected < 0.6 and own > 0.75


def test_the_forecast_says_both_where_it_cannot_tell_bursts_from_a_tight_class(closed, cli, rng, tmp_path):
    def shots(scenes):
        return (scenes + rng.normal(0, 6, scenes.shape)).clip(0, 255).astype(np.uint8)

    scenes, labels = rng.uniform(0, 255, (24, 1, 1, 3)).repeat(8, 1).repeat(8, 2), np.array(list("ab" * 12))
    photos = write_folders(tmp_path / "photos", shots(scenes.repeat(8, 0)), labels.repeat(8))
    model = tailwise.train(photos, tmp_path / "m", **closed | {"method": "ridge"})
    validation = model.metrics["validation"]
    again, new = (validation["forecasts"][kind]["balanced_accuracy"] for kind in ("like_these", "new_scenes"))
    low, high = validation["intervals"]["balanced_accuracy"]
    assert low < new < 0.7 < again <= high
    assert model.evaluate((shots(scenes.repeat(8, 0)), labels.repeat(8)))["accuracy"] == pytest.approx(again, abs=0.1)
    said = cli("calibrate", tmp_path / "m", "--out", tmp_path / "n").out
    assert f"{again:.1%} for more photos like these and {new:.1%} for new scenes" in said


def test_adapters_leave_out_images_for_both_forecasts(frozen):
    model = tailwise.train(shades(500, 0), **frozen | {"recipe": "adapt", "epochs": 1})
    entries, validation = model._trained.catalogue.samples, model.metrics["validation"]
    assert 30 < entries["is_sampled"].sum() < 45 and not (entries["is_sampled"] & entries["is_adapted"]).any()
    scored = sum(row["support"] for row in validation["classes"].values())
    assert scored == np.sum(~entries["is_adapted"])
    for kind, count in {
        "like_these": entries["is_sampled"].sum(),
        "new_scenes": scored - entries["is_sampled"].sum(),
    }.items():
        right = validation["forecasts"][kind]["accuracy"] * count
        assert right == pytest.approx(round(right)) and right < count


def test_a_test_interval_counts_groups_and_not_their_images(frozen, tmp_path):
    def table(name, images, labels):
        paths = sorted(write_folders(tmp_path / name, images, ["x"] * len(labels)).glob("x/*"))
        return pd.DataFrame({"path": paths, "label": labels, "site": np.arange(len(labels)) // 10})

    train = table("train", *colours({"red": 30, "green": 30}))
    images, labels = colours({"red": 100, "green": 100}, seed=1)
    test = table("test", images, ["green"] * 40 + labels[40:160] + ["red"] * 40)  # 8 sites of 20 are all wrong
    model = tailwise.train(train, test=test, group_column="site", **frozen | {"always_answer": True})
    model.export(tmp_path / "m.onnx")
    by_site, by_image = (list(stats.binomtest(12 * n, 20 * n).proportion_ci(method="wilson")) for n in (1, 10))
    for scores, expected in [
        (model.metrics["test"], by_site),
        (model.evaluate(test), by_site),
        (tailwise.load(tmp_path / "m.onnx").evaluate(test, group_column="site"), by_site),
        (model.evaluate(test.drop(columns="site")), by_image),
    ]:
        assert scores["intervals"]["accuracy"] == pytest.approx(expected, abs=0.01)


def test_the_chosen_head_is_not_scored_on_the_folds_that_chose_it(frozen, monkeypatch):
    """With labels that mean nothing, the best of many heads is above chance by luck alone."""
    many = [
        {"method": "ce", "seed": 0, "learning_rate": rate, "weight_decay": rate / 9}
        for rate in np.geomspace(1e-3, 2, 8)
    ]
    monkeypatch.setattr(heads, "candidates", lambda plan: many)
    flattery = []
    for seed in range(3):
        images = np.random.default_rng(seed).integers(0, 256, (110, 8, 8, 3), dtype=np.uint8)
        metrics = tailwise.train(
            (images, list("ab" * 55)), **frozen | {"recipe": "auto", "always_answer": True}
        ).metrics
        flattery.append(max(metrics["choice"]["heads"].values()) - metrics["validation"]["balanced_accuracy"])
    assert np.mean(flattery) > 0.01


def test_an_operating_point_is_never_lost_in_silence_and_the_advice_works(frozen):
    images, labels = shades(80, 0)
    model = tailwise.train((images, labels), **frozen).calibrate(recall={"crack": 0.95})
    whole = tailwise.train((images, labels), **QUICK).calibrate(shades(80, 1), recall={"crack": 0.95})
    for one, change in [
        (model, lambda one: one.edit(forget=images[1:40:2])),
        (model, lambda one: one.extend(colours({"blue": 9}), validation=0)),
        (whole, lambda one: one.extend(colours({"blue": 9}))),
    ]:
        with pytest.raises(TailwiseError, match=r"lose an operating point.*'crack'.*--recall CLASS 0"):
            change(one)
        assert "operating_points" not in change(one.calibrate(recall={"crack": 0})).metrics
    assert model.extend(colours({"blue": 9})).edit(drop="crack").classes == ["sound", "blue"]


def test_setting_a_recall_keeps_the_confidence_that_the_user_fitted(frozen):
    images, labels = shades(200, 1)
    own = tailwise.train(shades(200, 0), **frozen)
    fitted = own.calibrate((images, labels[:90][::-1] + labels[90:]))
    assert np.abs(fitted.predict_proba(images) - own.predict_proba(images)).max() > 0.1
    careful = fitted.calibrate(recall={"crack": 0.9})
    np.testing.assert_allclose(careful.predict_proba(images), fitted.predict_proba(images), atol=1e-6)
    more = careful.extend(colours({"blue": 9}))
    anew = own.extend(colours({"blue": 9})).calibrate((images, labels[:90][::-1] + labels[90:]))
    np.testing.assert_allclose(more.predict_proba(images), anew.predict_proba(images), atol=1e-5)


def test_an_export_suits_half_precision_and_tensorrt(frozen, tmp_path):
    tailwise.train(colours({"red": 20, "green": 20}), **frozen).export(tmp_path / "m.onnx")
    graph = onnx.load(tmp_path / "m.onnx")
    assert [node.op_type for node in graph.graph.node if "pixels" in node.input and node.op_type != "Shape"] == ["Cast"]
    hidden = json.loads({entry.key: entry.value for entry in graph.metadata_props}["hidden"])
    assert 0.1 * hidden > torch.finfo(torch.float16).smallest_normal
    assert hidden in [
        values.item() for w in graph.graph.initializer if (values := onnx.numpy_helper.to_array(w)).size == 1
    ]


@pytest.mark.parametrize("memory", [0, 1, 3])
def test_a_small_memory_costs_a_model_neither_its_rule_nor_its_export(memory, frozen, tmp_path):
    model = tailwise.train(colours({"red": 30, "green": 30, "blue": 12}), memory=memory, **frozen)
    strangers = colours({"yellow": 5, "pink": 5})[0]
    (renamed := model.edit(rename={"red": "rouge"})).export(tmp_path / "m.onnx")
    for one in (renamed, model.calibrate(recall={"red": 0}), tailwise.load(tmp_path / "m.onnx")):
        assert all(answer.unknown for answer in one.predict(strangers))
    assert model.edit(drop="blue").classes == ["green", "red"]
