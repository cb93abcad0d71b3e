"""What was measured stays from one version to the next, and `info` and `compare` tell the versions apart."""

import json
import shutil

import numpy as np
import pytest
from scipy import stats

import tailwise
from tailwise import TailwiseError
from tailwise.metrics import paired
from tests.helpers import ON_CPU, QUICK, colours, contents, shades, write_folders

DATA = colours({"red": 30, "green": 20, "blue": 10})


def planted(counts, seed):
    """The first image is labelled wrongly."""
    images, labels = colours(counts, seed)
    return images, ["green", *labels[1:]]


TEST = planted({"red": 12, "green": 12, "blue": 12, "pink": 12}, 1)


def test_every_later_version_is_scored_on_the_test_images_that_are_gone(frozen, tmp_path):
    test = write_folders(tmp_path / "test", *TEST)
    tailwise.train(DATA, tmp_path / "0", test=test, **frozen)
    elsewhere = test.rename(tmp_path / "elsewhere")
    changes = [
        lambda model, out: model.extend(colours({"pink": 8}), out),
        lambda model, out: model.edit(out, rename={"red": "rouge"}),
        lambda model, out: model.calibrate(out=out, recall={"green": 0.9}),
        lambda model, out: model.edit(out, drop="blue"),
    ]
    for number, change in enumerate(changes):
        model = change(tailwise.load(tmp_path / str(number)), tmp_path / str(number + 1))
        assert model.metrics["test"] | {"unknown_labels": {}} == model.evaluate(elsewhere) | {"unknown_labels": {}}
        assert model.metrics["test"]["classes"]["pink"]["support"] == 12


def test_new_test_images_join_the_old(frozen):
    model = tailwise.train(DATA, test=colours({"red": 4, "green": 4}, 1), **frozen)
    more = model.extend(colours({"pink": 8}), test=colours({"green": 5, "pink": 3}, 1)).metrics["test"]["classes"]
    assert {name: row["support"] for name, row in more.items()} == {"blue": 0, "green": 5, "red": 4, "pink": 3}


def test_a_validation_split_serves_until_a_class_comes_without_one(frozen, tmp_path):
    write_folders(tmp_path / "data/train", *DATA)
    write_folders(tmp_path / "data/val", *colours({"red": 4, "green": 4}, 1))
    model = tailwise.train(tmp_path / "data", **frozen).edit(forget=DATA[0][:1]).extend(colours({"red": 3}, 2))
    assert model.metrics["validation"]["classes"]["red"]["support"] == 4 and "refit" not in model.metrics
    assert model.extend(colours({"pink": 6})).metrics["validation"]["classes"]["pink"]["support"] == 6


def test_every_later_version_is_calibrated_on_the_same_images(frozen, tmp_path):
    given, more = shades(200, 1), shades(60, 2)
    first = tailwise.train(shades(60, 0), **frozen)
    first.calibrate(given, tmp_path / "m", recall={"crack": 0.9})
    later = tailwise.load(tmp_path / "m").extend(more).edit(forget=more[0][:9])
    anew = first.extend(more).edit(forget=more[0][:9]).calibrate(given, recall={"crack": 0.9})
    assert (
        later.predict(given[0]) == anew.predict(given[0]) and later.metrics["calibration"] == anew.metrics["validation"]
    )
    assert later.metrics["operating_points"]["crack"]["after"]["support"] == 100


@pytest.mark.pages
@pytest.mark.parametrize("kind", ["head", "network"])
def test_the_report_keeps_its_pictures_and_mistakes(kind, frozen, tmp_path):
    photos = write_folders(tmp_path / "photos/train", *planted({"red": 30, "green": 20, "blue": 10}, 0)).parent
    write_folders(photos / "test", *planted({"red": 9, "green": 9, "blue": 9}, 1))
    model = tailwise.train(photos, **(frozen if kind == "head" else QUICK | {"epochs": 12}))
    shutil.rmtree(photos)
    records = model._trained.records
    shown = [row["thumbnail"] for row in (*records.mistakes, *records.doubts) if "green/000.png" in str(row)]
    assert len(shown) == 1 + (kind == "head") and all(shown)
    changes = [
        lambda model, out: model.edit(out, rename={"red": "rouge"}),
        lambda model, out: model.calibrate(colours({"red": 9, "green": 9}, 3), out),
        lambda model, out: model.edit(out, drop="blue"),
        lambda model, out: model.extend(colours({"pink": 8}), out),
    ]
    for number, change in enumerate(changes if kind == "head" else changes[:3]):
        change(model, out := tmp_path / str(number))
        page, model = (out / "report.html").read_text(encoding="utf-8"), tailwise.load(out, **ON_CPU)
        assert all(picture in page for picture in shown) and "taken for rouge" in page, number


def test_without_a_memory_nothing_of_the_test_images_is_kept(frozen):
    catalogue = tailwise.train(DATA, test=TEST, memory=0, **frozen)._trained.catalogue
    assert not (catalogue.measured or catalogue.answers or catalogue.specimens or catalogue.samples.is_stored.any())


def test_info_tells_the_history_and_a_shared_copy_has_none(frozen, tmp_path, cli):
    first = tailwise.train(DATA, tmp_path / "first", test=TEST, **frozen)
    second = first.extend(([DATA[0][0], *colours({"pink": 3})[0]], ["green", *["pink"] * 3]), tmp_path / "second")
    second.edit(tmp_path / "third", rename={"red": "[b]rouge"}, drop="blue", forget=DATA[0][1:3])
    about = json.loads(cli("info", tmp_path / "third", "--json").out)
    assert about == tailwise.load(tmp_path / "third").info()
    assert about["parent"] == {"id": second.info()["id"], "name": "second"} and first.info()["parent"] is None
    assert [(one["version"], one["kind"], one["images"], one["classes"]) for one in about["changes"]] == [
        (1, "add", 60, ["blue", "green", "red"]),
        (2, "add", 3, ["pink"]),
        (2, "relabel", 1, []),
        (3, "drop", 10, ["blue"]),
        (3, "forget", 2, []),
        (3, "rename", 29, ["red"]),
    ]
    assert about["created"] <= about["changed"] and about["measured"] == {"test": 36}
    assert "red to [b]rouge" in cli("info", tmp_path / "third").out
    tailwise.load(tmp_path / "third").share(tmp_path / "shared")
    assert b"blue" not in contents(tmp_path / "shared")["model.json"]
    assert (
        "shared copy" in cli("info", tmp_path / "shared").out
        and not tailwise.load(tmp_path / "shared").info()["changes"]
    )


@pytest.mark.parametrize("count", [3, 50])
def test_without_any_change_the_interval_is_as_wide_as_wilsons(count):
    upper = stats.binomtest(0, count).proportion_ci(method="wilson").high
    assert paired.of_share(np.zeros(count)) == pytest.approx([-upper, upper], abs=1e-4)


@pytest.mark.parametrize("broken", range(12))
def test_the_interval_leaves_out_nought_exactly_where_mcnemars_test_does(broken):
    changes = np.array([1] * 2 + [-1] * broken + [0] * 20)
    assert (paired.of_share(changes)[1] < 0) == ((broken - 2) / np.sqrt(broken + 2) > 1.96)


@pytest.mark.parametrize("burst", [1, 4])
def test_paired_intervals_cover_the_true_change(burst, rng):
    strata, covered = np.arange(3).repeat(np.array([60, 30, 10]) * burst), []
    for _ in range(300):
        changes, clusters = rng.choice([-1, 0, 1], 100, p=[0.15, 0.8, 0.05]).repeat(burst), np.arange(100).repeat(burst)
        ends = paired.of_share(changes, clusters), paired.of_mean(changes, strata, clusters)
        covered.append([low <= -0.1 <= high for low, high in ends])
    assert (np.mean(covered, 0) > 0.92).all() and (np.mean(covered, 0) < 0.995).all()


def test_compare_stops_a_release_that_loses_the_rare_class(frozen, tmp_path, cli):
    test = write_folders(tmp_path / "test", *colours({"red": 40, "green": 40, "blue": 5}, 1))
    shutil.copy(write_folders(tmp_path / "photos", *DATA) / "red/000.png", test / "red/learnt.png")
    old = tailwise.train(tmp_path / "photos", tmp_path / "old", **frozen)
    wrong = colours({"blue": 200}, 2)[0], ["green"] * 200
    new = old.extend(wrong).edit(forget=DATA[0][52:]).calibrate(out=tmp_path / "new", recall={"green": 0.99})
    old.export(tmp_path / "old.onnx")
    result = cli("compare", tmp_path / "old", tmp_path / "new", test, "--json")
    found = json.loads(result.out)
    assert result.status == 1 and found["classes"]["blue"]["is_worse"] and not found["classes"]["red"]["is_worse"]
    for side, model in {"old": old, "new": new}.items():
        scores = model.evaluate(test)
        assert found["balanced_accuracy"][side] == pytest.approx(scores["balanced_accuracy"])
        assert {c: one[side] for c, one in found["classes"].items()} == {
            c: one["recall"] for c, one in scores["classes"].items()
        }
    assert {"path": "blue/080.png", "label": "blue", "old": "blue", "new": "green"} in found["broken"]
    assert found["already_learnt"] == 1
    back = tailwise.compare(tmp_path / "new", tmp_path / "old.onnx", test)
    assert len(back["fixed"]) == len(found["broken"]) and not back["is_worse"]
    assert "NEW is clearly worse" in cli("compare", tmp_path / "old.onnx", tmp_path / "new", test).out
    assert cli("compare", tmp_path / "old", tmp_path / "old.onnx", test).status == 0
    assert "is left to compare" in cli("compare", tmp_path / "old", tmp_path / "new", tmp_path / "photos").err


def test_compare_follows_the_decisions_between_the_two(frozen):
    old = tailwise.train(DATA, **frozen)
    new = old.extend(colours({"pink": 9})).edit(rename={"red": "rouge"}, drop="blue")
    found = tailwise.compare(old, new, colours({"red": 9, "green": 9, "blue": 9, "pink": 9}, 1))
    assert (set(found["classes"]), found["new_classes"], found["is_worse"]) == ({"rouge", "green"}, {"pink": 1}, False)
    unrelated = tailwise.train(colours({"red": 9, "green": 9}), **frozen)
    assert tailwise.compare(old, unrelated, colours({"red": 9, "blue": 9}, 1))["classes"]["blue"]["is_worse"]
    with pytest.raises(TailwiseError, match="None of the labels"):
        tailwise.compare(old, new, colours({"cyan": 2}))
