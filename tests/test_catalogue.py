"""`extend` knows what it has seen, and `edit` ends where training once on what is left would."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tailwise
from tailwise.data.examples import Embeddings
from tests.helpers import ON_CPU, QUICK, colours, contents, weights, write_folders

OLD = {"red": 12, "green": 9, "blue": 6}
TEST = colours(dict.fromkeys([*OLD, "pink"], 3), seed=1)[0]


@pytest.fixture(params=["head", "network"])
def recipe(request, frozen):
    return frozen if request.param == "head" else QUICK | {"epochs": 6}


@pytest.fixture
def folder(tmp_path):
    return write_folders(tmp_path / "photos", *colours(OLD))


def answers(model):
    return [(p.label, dict(p.top)) for p in model.predict(TEST, top_k=99)]


def test_the_old_folder_with_one_more_class_adds_just_that_class(recipe, folder, tmp_path):
    first = tailwise.train(folder, tmp_path / "m", **recipe | {"validation": 0.2})
    write_folders(folder, *colours({"pink": 5}))
    Image.open(path := next(folder.glob("red/*"))).save(path.with_suffix(".bmp"))  # the same pixels in another file
    path.unlink()
    second = tailwise.load(tmp_path / "m").extend(folder, **ON_CPU)
    assert second.counts == first.counts | {"pink": 5 if recipe.get("backbone") else 4}
    change = second.metrics["extension"]
    assert change["old_scored_on"] in ("cross-validation", "validation") and change["before"]["old"] is not None
    assert second.extend(folder, **ON_CPU).counts == second.counts


@pytest.mark.parametrize("method", ["naive", "gradient-reweighting"])
def test_forgetting_shows_without_any_old_image(method, frozen):
    first = tailwise.train(colours(OLD), **frozen)
    change = first.extend(colours({"pink": 30, "yellow": 30}), method=method, epochs=40, **ON_CPU).metrics["extension"]
    assert change["before"] == {"old": 1, "new": 0}
    assert change["after"]["old"] == 1 if method != "naive" else change["after"]["old"] < 0.8


def test_a_known_image_under_a_new_label_is_a_correction(recipe, folder):
    first = tailwise.train(folder, **recipe)
    moved = next(folder.glob("red/*"))
    assert first.extend(([moved], ["blue"]), **ON_CPU).counts == OLD | {"red": 11, "blue": 7}
    assert first.extend((sorted(folder.glob("green/*")), ["lime"] * 9), new_class="lime", **ON_CPU).classes == [
        "blue",
        "red",
        "lime",
    ]


def test_an_image_under_two_labels_waits_for_a_correction(recipe, folder, tmp_path, cli):
    shutil.copy(folder / "red" / "000.png", folder / "blue" / "twin.png")
    shutil.copy(folder / "red" / "001.png", folder / "red" / "again.png")
    assert tailwise.train(folder, tmp_path / "m", **recipe).counts == OLD | {"red": 11}
    shutil.rmtree(folder)
    assert cli("review", tmp_path / "m", "--out", tmp_path / "review.csv").status == 0
    review = pd.read_csv(tmp_path / "review.csv")
    assert set(review.path[review.reason == "conflict"]) == {"red/000.png", "blue/twin.png"}
    assert tailwise.load(tmp_path / "m").extend(tmp_path / "review.csv").counts == OLD | {"red": 11}
    review.assign(label=review.label.mask(review.reason == "conflict", "red")).to_csv(tmp_path / "review.csv", sep=";")
    assert tailwise.load(tmp_path / "m").extend(tmp_path / "review.csv").counts == OLD


def test_test_images_that_were_learnt_are_counted_and_not_scored(recipe, folder, tmp_path):
    test = write_folders(tmp_path / "test", *colours({"red": 2, "blue": 2}, seed=1))
    shutil.copy(folder / "red" / "005.png", test / "red" / "leak.png")
    model = tailwise.train(folder, test=test, **recipe)
    for scores in (model.metrics["test"], model.evaluate(test)):
        assert (scores["already_learnt"], scores["classes"]["red"]["support"]) == (1, 2)
    assert model.evaluate(test, keep_copies=True)["classes"]["red"]["support"] == 3
    nothing = model.evaluate(folder)
    assert (nothing["accuracy"], nothing["balanced_accuracy"], nothing["already_learnt"]) == (None, None, 27)
    with pytest.raises(tailwise.TailwiseError, match="all learnt"):
        tailwise.stream(folder, test=folder, tasks=1, **recipe)
    assert model.evaluate(folder, keep_copies=True)["scored_learnt_images"]
    assert "test" not in tailwise.train(folder, test=folder, **recipe).metrics


@pytest.mark.parametrize("method", ["ce", "ride", "podnet", "icarl", "bic"])
@pytest.mark.usefixtures("shallow")
def test_a_whole_network_is_edited_in_its_head_and_says_what_it_cannot_forget(method, caplog):
    model = tailwise.train(colours(OLD | {"pink": 6}), method=method, **QUICK)
    edited = model.edit(drop="pink", rename={"red": "blue", "blue": "red"})
    assert "cannot unlearn" in caplog.text
    for (_, old), (_, new) in zip(answers(model), answers(edited), strict=True):
        kept = np.array([old[name] for name in ("red", "green", "blue")])
        assert [new[name] for name in ("blue", "green", "red")] == pytest.approx(kept / kept.sum(), abs=1e-4)
    merged = model.edit(rename={"red": "warm", "pink": "warm"})
    assert merged.counts == {"blue": 6, "green": 9, "warm": 18}
    assert weights(merged.extend(colours({"cyan": 3}))).isfinite().all()


def test_merged_classes_of_a_whole_network_are_both_recognised(saved):
    merged = tailwise.load(saved).edit(rename={"red": "both", "blue": "both"})
    assert [p.label for p in merged.predict(TEST[:9])] == ["both"] * 3 + ["green"] * 3 + ["both"] * 3


@pytest.mark.pages
def test_forgetting_leaves_nothing_in_the_folder_or_the_cache(recipe, folder, tmp_path, cli):
    secret = folder / "red" / "secret-name.png"
    Image.fromarray(colours({"blue": 1}, seed=9)[0][0]).save(secret)  # mislabelled, so the report shows it
    paths = sorted(folder.glob("*/*"))
    groups = ["secret-patient" if path == secret else number for number, path in enumerate(paths)]
    table = pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths], "patient": groups})
    trained = tailwise.train(table, tmp_path / "m", group_column="patient", **recipe)._trained
    row = trained.catalogue.samples.select(trained.catalogue.samples.in_groups(["secret-patient"]))
    traces = [b"secret-", row.examples().values().tobytes(), row.ids[0], row["whole"][0], row["pixels"][0]]
    traces += [doubt["thumbnail"].encode() for doubt in trained.records.doubts if "secret" in doubt["path"]]
    traces += [pixels.tobytes() for key, pixels in trained.catalogue.specimens.items() if key in traces]
    assert len(traces) == 5 + 2 * isinstance(row.store, Embeddings)
    assert all(trace in b"".join(contents(tmp_path / "m").values()) for trace in traces)
    for out, flags in {"a": ["--forget", secret], "b": ["--forget-group", "secret-patient"]}.items():
        assert cli("edit", tmp_path / "m", "--out", tmp_path / out, *flags).status == 0
        assert not any(trace in content for trace in traces for content in contents(tmp_path / out).values())
        assert tailwise.load(tmp_path / out).counts == OLD
    if isinstance(row.store, Embeddings):
        assert traces[1] not in b"".join(contents(tmp_path / "cache").values())
        assert "learnt all" in cli("evaluate", tmp_path / "m", folder).err
        assert traces[1] in b"".join(contents(tmp_path / "cache").values())
        assert json.loads(cli("cache", "--clear", secret, "--json").out)["cleared"] == 1
        assert traces[1] not in b"".join(contents(tmp_path / "cache").values())
        assert json.loads(cli("cache", "--clear", folder, "--json").out)["cleared"] == 27
        (tmp_path / "cache" / "features" / "mine.txt").write_text("mine")
        assert not any(tailwise.cache(clear=True)["bytes"].values())
        assert contents(tmp_path / "cache") == {"features/mine.txt": b"mine"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "nothing to edit"),
        ("--drop gren", "Did you mean 'green'"),
        ("--rename rde x", "Did you mean 'red'"),
        ("--drop red --drop blue", "two or more"),
        ("--rename red blue --rename green blue", "two or more"),
        ("--rename red x --drop red", "Choose one"),
        ("--forget-group 3", "records no groups"),
        ("--forget {other}", "learnt none of those"),
        ("--forget gone.png", "Cannot read gone.png"),
    ],
)
def test_a_bad_edit_changes_nothing(flags, message, cli, saved, tmp_path):
    other = write_folders(tmp_path / "other", *colours({"red": 1}, seed=8))
    before, result = (
        contents(saved),
        cli("edit", saved, "--out", tmp_path / "out", *flags.format(other=other).split()),
    )
    assert result.status == 1 and message in result.err
    assert contents(saved) == before and not (tmp_path / "out").exists()


def test_embeddings_of_two_encoders_do_not_mix():
    first, second = (Embeddings(("a",), np.zeros(1, int), np.arange(1), (np.ones((1, 2)),), name) for name in "xy")
    with pytest.raises(ValueError, match="two encoders"):
        first.joined(second)


def test_a_streams_phases_share_one_backbone_and_each_works_alone(frozen, tmp_path):
    tailwise.stream(colours(OLD), tmp_path / "stream", tasks=1, base=2, **frozen)
    first, second = sorted((tmp_path / "stream").glob("*/backbone-*"))
    assert first.samefile(second)
    alone, expected = shutil.copytree(second.parent, tmp_path / "alone"), answers(tailwise.load(second.parent))
    shutil.rmtree(tmp_path / "stream")
    assert answers(tailwise.load(alone)) == expected


def test_a_picture_that_came_in_two_groups_goes_with_either(frozen, folder):
    paths = [*sorted(folder.glob("*/*")), shutil.copy(folder / "red" / "000.png", folder / "red" / "z.png")]
    table = pd.DataFrame({"path": paths, "label": [p.parent.name for p in paths], "who": [*range(27), "P"]})
    assert tailwise.train(table, group_column="who", **frozen).edit(forget_group="P").counts == OLD | {"red": 11}


def test_a_group_stays_on_its_side_of_the_hold_out_in_later_phases(folder):
    write_folders(folder / "later", *colours(OLD, seed=5))
    first, later = (
        pd.DataFrame({"path": paths, "label": [p.parent.name for p in paths], "who": np.arange(27) % modulus})
        for paths, modulus in ((sorted(folder.glob("*/*.png")), 6), (sorted(folder.glob("later/*/*")), 9))
    )
    entries = (
        tailwise.train(first, group_column="who", validation=0.3, **QUICK).extend(later)._trained.catalogue.samples
    )
    sides = [entries.groups_of(entries["role"] == status) for status in (0, 1)]
    assert sides[1] and not sides[0] & sides[1]


@pytest.mark.parametrize("method", ["lwf", "icarl", "gradient-reweighting"])
def test_nothing_new_changes_nothing(method, frozen, folder):
    model = tailwise.train(folder, method=method, memory=2, **frozen)
    again = model.extend(folder, **ON_CPU)
    assert again.counts == OLD and len(again._trained.catalogue.samples.memory) == 6


def test_half_of_a_conflict_settles_nothing_and_its_names_can_be_forgotten(frozen, folder, tmp_path):
    shutil.copy(folder / "red" / "000.png", folder / "green" / "twin.png")
    model = tailwise.train(folder, **frozen)
    half = [doubt for doubt in model.review() if doubt.path == "green/twin.png"]
    assert model.extend(half, keep_copies=True).counts == OLD | {"red": 11}
    (tmp_path / "a.csv").write_text("path\nred/001.png")
    shutil.rmtree(folder)
    assert model.edit(forget=tmp_path / "a.csv").counts == OLD | {"red": 10}


def test_what_the_user_calibrated_outlasts_later_changes(frozen, folder):
    images, labels = colours(dict.fromkeys(OLD, 10), seed=4)
    model = tailwise.train(folder, **frozen).calibrate((images // 2, labels), recall={"red": 0.5})
    for later in (model.extend(folder), model.edit(forget=folder / "red/000.png"), model.edit(rename={"blue": "navy"})):
        assert sum(p.unknown for p in later.predict(images // 2)) < 3
        assert later.metrics["operating_points"]["red"]["target"] == 0.5


def test_classes_that_lie_far_apart_still_give_a_hold_out(frozen):
    scores = tailwise.train(colours(dict.fromkeys(OLD, 60)), refit=False, **frozen).metrics["validation"]
    assert all(row["support"] for row in scores["classes"].values())
