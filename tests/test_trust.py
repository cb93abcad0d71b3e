"""Folds, intervals, unknown images, operating points, `review` and `find`."""

import io
import tracemalloc

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from sklearn.covariance import LedoitWolf
from sklearn.datasets import load_digits

import tailwise
from tailwise import TailwiseError
from tailwise.data.examples import Examples
from tailwise.metrics.intervals import interval, range_of_test
from tailwise.trust import folds, novelty, thresholds
from tests.helpers import QUICK, colours, examples, shades, write_folders

DATA = colours({"red": 40, "green": 30, "blue": 5})
STRANGE = np.kron(np.eye(2), np.full((4, 4), 255)).astype(np.uint8)


def scenes(count, rng, size=48):
    """Smooth pictures, each unlike the others."""
    coarse = rng.integers(0, 256, (count, 9, 9, 3), dtype=np.uint8)
    return [Image.fromarray(pixels).resize((size, size), Image.Resampling.BICUBIC) for pixels in coarse]


def resaved(picture):
    picture.resize((40, 40)).save(file := io.BytesIO(), "jpeg", quality=70)
    return file.getvalue()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1, max_size=60))
def test_folds_keep_clusters_whole_and_leave_every_class_something_to_learn(images):
    labels, clusters = np.array(images).T
    dealt = folds.deal(labels, clusters, 0)
    assert all(len(set(dealt[clusters == cluster])) == 1 for cluster in clusters)
    assert all(set(labels[dealt != fold]) == set(labels) for fold in range(folds.FOLDS))
    assert np.array_equal(dealt, folds.deal(7 - labels, 20 - clusters, 0))


@pytest.mark.parametrize("recipe", ["frozen", "scratch"])
def test_a_resaved_copy_of_each_picture_is_never_on_the_other_side(recipe, closed, rng):
    pictures, labels = scenes(60, rng), list("ab" * 30)
    options = closed | {"method": "ridge"} if recipe == "frozen" else QUICK | {"validation": 0.3}
    model = tailwise.train((pictures + list(map(resaved, pictures)), labels * 2), **options)
    if recipe == "frozen":  # the labels are arbitrary, and this head could learn them all by heart
        assert model.metrics["validation"]["balanced_accuracy"] < 0.7
    else:
        status = model._trained.catalogue.samples["role"]
        assert status.any() and np.array_equal(status[:60], status[60:])


def test_different_people_writing_one_digit_are_not_copies():
    digits = load_digits()
    assert not tailwise.inspect(((digits.images * 15).astype(np.uint8), digits.target))["duplicates_within_splits"]


def test_inspect_finds_resaved_copies_and_their_conflicts(rng):
    pictures = scenes(30, rng)
    found = tailwise.inspect(([*pictures, resaved(pictures[3]), resaved(pictures[4])], ["a"] * 31 + ["b"]))
    named = [[copy["path"] for copy in group] for group in found["duplicates_within_splits"]]
    assert named == [["image 3", "image 30"], ["image 4", "image 31"]]
    assert found["conflicting_labels"] == found["duplicates_within_splits"][1:]


@pytest.mark.parametrize("hits", [0, 7, 40])
def test_a_plain_interval_is_wilsons(hits):
    expected = stats.binomtest(hits, 40).proportion_ci(method="wilson")
    assert interval(np.arange(40) < hits, np.zeros(40), np.arange(40)) == pytest.approx(list(expected), abs=0.005)


@pytest.mark.parametrize("burst", [1, 5])
def test_intervals_cover_the_truth_95_times_in_100(burst, rng):
    sizes, recalls = [60, 20, 6, 3], np.array([0.9, 0.8, 0.6, 0.7])
    labels = np.arange(4).repeat(sizes)
    spans = [
        interval(
            (rng.random(len(labels)) < recalls[labels]).repeat(burst),
            labels.repeat(burst),
            np.arange(len(labels)).repeat(burst),
        )
        for _ in range(400)
    ]
    assert 0.9 < np.mean([low <= recalls.mean() <= high for low, high in spans]) < 0.995


def test_the_range_for_a_test_holds_its_score_95_times_in_100(rng):
    spans = (
        range_of_test(rng.random(800) < 0.8, np.zeros(800), np.arange(800), np.arange(800), 200) for _ in range(600)
    )
    assert 0.92 < np.mean([low <= np.mean(rng.random(200) < 0.8) <= high for low, high in spans]) < 0.98


def test_the_distance_is_scikit_learns_mahalanobis(rng):
    labels = np.arange(3).repeat(40)
    vectors = (rng.normal(size=(120, 6)) @ rng.normal(size=(6, 6)) + 4 * labels[:, None]).astype(np.float32)
    means = np.stack([vectors[labels == label].mean(0) for label in range(3)])
    fitted = LedoitWolf(assume_centered=True).fit(vectors - means[labels])
    expected = np.min([fitted.mahalanobis(vectors - mean) for mean in means], 0) ** 0.5
    ours = novelty.fit(Examples.of(vectors, labels, "abc"), labels >= 0)(torch.from_numpy(vectors))
    np.testing.assert_allclose(ours, expected * np.sqrt(np.trace(fitted.covariance_) / 6), rtol=1e-4)


@pytest.mark.parametrize(("count", "most"), [(12, 0.05), (100, 0.025), (3000, 0.005)])
def test_the_limit_turns_few_like_images_away_however_few_set_it(count, most, rng):
    draws = (stats.chi.rvs(20, size=count, random_state=rng) for _ in range(50))
    assert np.mean([stats.chi.sf(novelty.limits(drawn, np.zeros(count, int))[0], 20) for drawn in draws]) < most


@pytest.fixture
def model(frozen):
    return tailwise.train(DATA, **frozen)


def test_a_strange_image_is_unknown_unless_an_answer_is_demanded(model):
    fresh = colours({"red": 20, "green": 20}, seed=1)
    assert [p.label for p in model.predict(fresh[0])] == fresh[1]
    (strange,), (forced,) = model.predict(STRANGE), model.predict(STRANGE, always_answer=True)
    assert (strange.label, strange.unknown, forced.unknown) == ("unknown", True, False)
    assert forced.label == strange.top[0][0]
    labelled = [STRANGE, *fresh[0][:3]], [forced.label, *fresh[1][:3]]
    for always_answer, expected in [(False, (0.75, 0.25)), (True, (1, 0))]:
        scores = model.evaluate(labelled, always_answer=always_answer)
        assert (scores["accuracy"], scores["turned_away"]) == expected


def test_a_class_named_unknown_stays_distinguishable(model):
    labels = [p.label for p in model.edit(rename={"red": "unknown"}).predict([DATA[0][0], STRANGE])]
    assert labels == ["unknown", "(unknown)"]


def test_boosts_reach_each_recall_on_new_images_and_no_further(rng):
    def draw(count):
        labels = rng.integers(0, 4, count)
        return rng.normal(size=(count, 4)) + 3 * np.eye(4)[labels], labels

    boosts = thresholds.boosts(*draw(4000), {0: 0.98, 1: 0.96, 2: 0.3}, np.zeros(4000, bool))
    logits, labels = draw(40000)
    chosen = (logits + np.array([*boosts.values(), 0])).argmax(1)
    assert [np.mean(chosen[labels == label] == label) for label in (0, 1)] == pytest.approx([0.985, 0.965], abs=0.01)
    assert boosts[2] == 0
    is_lost = np.arange(40000) < 1200
    chosen = (logits + thresholds.boosts(logits, labels, {0: 0.95}, is_lost)[0] * np.eye(4)[0]).argmax(1)
    assert np.mean(((chosen == 0) & ~is_lost)[labels == 0]) == pytest.approx(0.952, abs=0.002)
    with pytest.raises(TailwiseError, match="together"):
        thresholds.boosts(logits, labels, dict.fromkeys(range(4), 0.99), labels < 0)


@pytest.mark.pages
def test_an_operating_point_is_saved_exported_and_kept(cli, frozen, tmp_path):
    tailwise.train(shades(200, 0), tmp_path / "m", **frozen)
    result = cli("calibrate", tmp_path / "m", "--out", tmp_path / "careful", "--recall", "Crack", "95%")
    model, test = tailwise.load(tmp_path / "careful"), shades(400, 1)
    point = model.metrics["operating_points"]["crack"]
    assert point["before"]["recall"] < 0.9 and point["after"]["precision"] < point["before"]["precision"]
    assert f"{point['after']['precision']:.1%}" in result.out
    for kept in (model, model.extend(colours({"blue": 9})), model.calibrate(shades(200, 2))):
        assert kept.evaluate(test)["classes"]["crack"]["recall"] > 0.92
    assert "rift" in model.edit(rename={"crack": "rift"})._trained.calibration.operating_points
    assert "operating_points" not in model.calibrate(recall={"crack": 0}).metrics

    model.export(tmp_path / "m.onnx")
    paths = sorted(write_folders(tmp_path / "test", [STRANGE, *test[0][:40]], ["x"] * 41).glob("*/*"))
    exec(*examples("shipping.md"), documented := {})
    exported, expected = (
        documented["classify"](onnxruntime.InferenceSession(tmp_path / "m.onnx"), paths),
        model.predict(paths),
    )
    assert exported == [(p.label, pytest.approx(p.confidence, abs=1e-4)) for p in expected]
    assert expected[0].unknown and min(p.confidence for p in expected) < 0.5


@pytest.mark.parametrize(
    ("data", "recall", "message"),
    [
        (None, {"blue": 0.9}, "needs 16 of its images to check it on, and there are 5"),
        (None, {"blew": 0.5}, "Unknown class"),
        (None, {"red": 95}, "below 1"),
        (DATA, {}, "has learnt all"),
        (colours({"red": 3}, seed=1), {}, "ten images or more"),
    ],
)
def test_a_calibration_that_cannot_hold_is_refused(data, recall, message, model, tmp_path):
    with pytest.raises(TailwiseError, match=message):
        model.calibrate(data, tmp_path / "out", recall=recall)
    assert not (tmp_path / "out").exists()


def test_calibrating_on_harder_images_lowers_the_confidence(model):
    images, labels = colours({"red": 20, "green": 12, "blue": 8}, seed=1)
    labels[:8] = ["green"] * 8
    assert np.mean([p.confidence for p in model.calibrate((images, labels)).predict(images)]) == pytest.approx(
        0.8, abs=0.1
    )
    assert np.mean([p.confidence for p in model.predict(images)]) > 0.9


def test_a_review_finds_the_planted_labels_and_its_file_corrects_them(cli, frozen, tmp_path):
    labels = [{"red": "=red"}.get(label, label) for label in DATA[1]]
    labels[3], labels[50] = "green", "=red"
    photos = write_folders(tmp_path / "photos", [*DATA[0], STRANGE], [*labels, "green"])
    tailwise.train(photos, tmp_path / "m", **frozen)
    photos.rename(tmp_path / "gone")
    review = pd.read_csv(io.StringIO(cli("review", tmp_path / "m").out))
    assert list(review) == ["path", "label", "suggestion", "reason", "score", "confirmed", "id"]
    assert set(review.path[:2]) == {"green/003.png", "'=red/050.png"} and "blue" not in set(review.label)
    assert review.reason[review.path == "green/075.png"].tolist() == ["outlier"]
    review.assign(label=review.suggestion)[:2].to_excel(tmp_path / "review.xlsx")
    assert cli("extend", tmp_path / "m", tmp_path / "review.xlsx", "--out", tmp_path / "n").status == 0
    corrected = tailwise.load(tmp_path / "n").edit(forget="green/075.png")
    assert corrected.counts == {"=red": 40, "green": 30, "blue": 5}
    assert corrected.metrics["validation"]["accuracy"] == 1


def test_find_ranks_by_class_likeness_and_unfamiliarity(cli, model, tmp_path):
    images = [*colours({"red": 9, "blue": 2, "green": 9}, seed=1)[0], STRANGE]
    pile = write_folders(tmp_path / "pile", images, ["x"] * 21) / "x"
    (pile / "broken.png").touch()
    model.save(tmp_path / "m")

    def found(*flags):
        return [path[-7:-4] for path in pd.read_csv(io.StringIO(cli("find", tmp_path / "m", pile, *flags).out)).path]

    assert sorted(found("--class", "blue", "--limit=2")) == ["009", "010"]
    assert found("--like", pile / "010.png", "--limit=2") == ["010", "009"]
    assert found("--unfamiliar")[0] == "020"
    assert "exactly one" in cli("find", tmp_path / "m", pile).err


def test_finding_takes_no_more_memory_for_more_images(model):
    def peak(count):
        tracemalloc.start()
        model.find((DATA[0][0] for _ in range(count)), label="red", limit=3)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(10)
    assert peak(8000) < 2 * peak(1000)  # how much of the next block is decoded at the peak is luck
