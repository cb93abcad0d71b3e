"""Folders and reviews go stale, and what the user decided does not."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from PIL import Image

import tailwise
from tailwise import TailwiseError
from tailwise.trust.doubts import Doubt, stamp
from tests.helpers import ON_CPU, QUICK, colours, contents, write_folders

OLD = {"red": 12, "green": 9, "blue": 6, "pink": 4}
TEST = colours(dict.fromkeys(OLD, 3), seed=1)[0]


@pytest.fixture(params=["head", "network"])
def recipe(request, frozen):
    return frozen if request.param == "head" else QUICK


@pytest.fixture
def folder(tmp_path):
    return write_folders(tmp_path / "photos", *colours(OLD))


def labels_of(model):
    samples = model._trained.catalogue.samples
    return dict(zip(samples["name"], samples.label_names, strict=True))


def whole_review(model):
    """A row for every image, as `review` would list it."""
    catalogue = model._trained.catalogue
    samples, changes = catalogue.samples, len(catalogue.decisions.changes)
    rows = zip(samples["name"], samples.label_names, samples.ids, strict=True)
    return [Doubt(name, label, "", "doubtful label", 1, id=stamp(own, changes)) for name, label, own in rows]


@dataclass
class User:
    """What has been decided, in terms that owe nothing to the catalogue: a class is an object with a name."""

    class_of: dict = field(default_factory=dict)  # by an image's path. None for one that is out
    has_had: dict = field(default_factory=dict)
    merged: dict = field(default_factory=dict)
    name: dict = field(default_factory=dict)  # None for a class that is dropped

    def today(self, kind):
        return self.today(self.merged[kind]) if kind in self.merged else kind

    def give(self, path, kind):
        self.class_of[path] = kind
        self.has_had.setdefault(path, set()).add(kind)

    def kinds(self):
        return {path: self.today(kind) for path, kind in self.class_of.items() if kind and self.name[self.today(kind)]}

    def table(self, kinds=None):
        kinds = self.kinds() if kinds is None else kinds
        rows = [(path, self.name[kind], int(path[-7:-4]) % 9) for path, kind in kinds.items()]
        return pd.DataFrame(rows, columns=["path", "label", "camera"])


STEPS = ["add", "review", "rename", "swap", "merge", "drop", "forget", "group", *["stale folder", "stale review"] * 2]


@settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(random=st.randoms(use_true_random=True))
def test_any_history_ends_where_training_once_on_what_was_decided_does(random, frozen, tmp_path):
    images, labels = colours({"red": 12, "green": 10, "blue": 8, "pink": 6, "cyan": 4})
    unused = [str(path) for path in sorted(write_folders(tmp_path / "all", images, labels).glob("*/*"))]
    random.shuffle(unused)
    options, user = frozen | {"epochs": 3, "batch_size": 8, "group_column": "camera"}, User()
    for path in [unused.pop() for _ in range(24)]:
        kind = Path(path).parent.name
        user.name[kind] = kind
        user.give(path, kind)
    model, folders, reviews, swaps = tailwise.train(user.table(), **options), [], [], 0

    for number, step in enumerate(random.choices(STEPS, k=8)):
        kinds = user.kinds()
        folders.append((user.table(), kinds, dict(user.name), swaps))
        present, some = sorted(set(kinds.values())), random.sample(sorted(kinds), 2)
        first, second = random.sample(present, 2)
        if step == "add":
            added = {unused.pop(): random.choice(present) for _ in range(2)}
            model = model.extend(user.table(added), **ON_CPU)
            for path, kind in added.items():
                user.give(path, kind)
        elif step == "review":  # two people correct a copy each
            listed = whole_review(model)
            for path in some:
                had = set(map(user.today, user.has_had[path]))
                if (others := [kind for kind in present if kind not in had]) and len(present) > 3:
                    user.give(path, kind := random.choice(others))
                    reviews.append([d._replace(label=user.name[kind]) if path.endswith(d.path) else d for d in listed])
                    model = model.extend(reviews[-1], **ON_CPU)
        elif step == "rename":
            model, user.name[first] = model.edit(rename={user.name[first]: f"name {number}"}), f"name {number}"
        elif step == "swap":
            model, swaps = (
                model.edit(rename={user.name[first]: user.name[second], user.name[second]: user.name[first]}),
                swaps + 1,
            )
            user.name[first], user.name[second] = user.name[second], user.name[first]
        elif step == "merge" and len(present) > 3:
            model, user.merged[first] = model.edit(rename={user.name[first]: user.name[second]}), second
        elif step == "drop" and len(present) > 3:
            model, user.name[first] = model.edit(drop=user.name[first]), None
        elif step in ("forget", "group"):
            table = user.table()
            camera = table.camera[table.path == some[0]].item()
            gone = some if step == "forget" else list(table.path[table.camera == camera])
            if len({kind for path, kind in kinds.items() if path not in gone}) > 1:
                model = model.edit(forget=gone) if step == "forget" else model.edit(forget_group=camera)
                user.class_of |= dict.fromkeys(gone)
        elif step == "stale folder":
            table, then, names, swapped = random.choice(folders)
            if swapped == swaps and (kept := sorted({then[path] for path in then if user.class_of[path]})):
                user.give(path := unused.pop(), kind := random.choice(kept))  # a new photo, under the name of that time
                table = pd.concat([table, User(name=names).table({path: kind})])
            model = model.extend(table, **ON_CPU)
        elif step == "stale review" and reviews:
            model = model.extend(random.choice(reviews), **ON_CPU)
        if random.random() < 0.5:
            model.save(tmp_path / "model", overwrite=True)
            model = tailwise.load(tmp_path / "model", **ON_CPU)

    once = tailwise.train(user.table().sample(frac=1, random_state=0), **options)
    ours, theirs = (one._trained.catalogue.samples for one in (model, once))
    rows = [set(zip(one.ids, one.label_names, one["groups"], one["role"], strict=True)) for one in (ours, theirs)]
    assert rows[0] == rows[1] and len(ours) == len(theirs)
    for answer, expected in zip(model.predict(TEST, top_k=9), once.predict(TEST, top_k=9), strict=True):
        assert (answer.label, dict(answer.top)) == (expected.label, pytest.approx(dict(expected.top), abs=1e-5))


def test_the_old_folder_undoes_nothing_unless_it_is_to_be_relearnt(recipe, folder, tmp_path, cli):
    first = tailwise.train(folder, **recipe)
    corrected = first.extend(([folder / "red/000.png"], ["green"]), **ON_CPU)
    edited = corrected.edit(tmp_path / "m", rename={"blue": "navy"}, drop="pink", forget=folder / "red/001.png")
    write_folders(folder / "later", *colours({"blue": 2, "pink": 1}, seed=7))
    for path in folder.glob("later/*/*"):
        path.rename(folder / path.parent.name / f"new-{path.name}")
    shutil.rmtree(folder / "later")
    Image.open(folder / "red/001.png").save(folder / "red/again.bmp")
    result = cli("extend", tmp_path / "m", folder, "--out", tmp_path / "n")
    assert tailwise.load(tmp_path / "n").counts == edited.counts | {"navy": 8}
    for said in ("2 that you had it forget", "5 of classes that you dropped (pink)", "red/000.png as red", "--relearn"):
        assert said in result.err
    assert "8 images labelled 'blue' to be 'navy'" in result.err
    assert cli("extend", tmp_path / "n", folder, "--out", tmp_path / "o", "--relearn").status == 0
    relearnt = tailwise.load(tmp_path / "o")
    assert relearnt.counts == relearnt.extend(folder, **ON_CPU).counts == OLD | {"blue": 8, "pink": 5}


def test_a_forgotten_image_that_comes_again_is_neither_kept_nor_cached(frozen, folder, tmp_path):
    model = tailwise.train(folder, **frozen)
    vector = model._trained.catalogue.samples.select(model._trained.catalogue.samples["name"] == "red/000.png")
    traces = vector.examples().values().tobytes()[:32], vector.ids[0]
    others = colours(dict.fromkeys(OLD, 4), seed=2)
    given = [folder / "red/000.png", *others[0]], ["red", *others[1]]
    again = model.edit(forget=folder / "red/000.png").calibrate(given).extend(folder, tmp_path / "m", test=given)
    assert again.info()["measured"] == {"test": 16, "calibration": 16}
    held = b"".join([*contents(tmp_path / "m").values(), *contents(tmp_path / "cache").values()])
    assert not any(trace in held for trace in traces)


def test_the_digest_of_a_forgotten_image_differs_from_model_to_model(frozen, folder):
    model = tailwise.train(folder, **frozen)
    first, second = (model.edit(forget=folder / "red/000.png")._trained.catalogue.decisions.barred for _ in range(2))
    assert len(first) == 2 and not first.keys() & second.keys()


def test_a_renamed_class_keeps_its_operating_point_and_is_scored_under_its_old_name(frozen, folder):
    model = tailwise.train(folder, **frozen).calibrate(recall={"red": 0.8}).edit(rename={"red": "rouge"}).extend(folder)
    assert list(model.metrics["operating_points"]) == ["rouge"]
    scores = model.evaluate(colours({"red": 3}, seed=1))
    assert scores["classes"]["rouge"]["support"] == 3 and not scores["unknown_labels"]


def test_after_a_swap_the_known_images_tell_which_name_a_folder_means(frozen, folder, tmp_path):
    model = tailwise.train(folder, **frozen).edit(rename={"red": "green", "green": "red"})
    Image.fromarray(colours({"red": 1}, seed=7)[0][0]).save(folder / "red/new.png")
    assert labels_of(model.extend(folder))["red/new.png"] == "green"
    assert labels_of(model.extend(([folder / "red/new.png"], ["red"])))["red/new.png"] == "red"
    review = [doubt._replace(label="red") for doubt in whole_review(model) if doubt.path == "red/000.png"]
    assert labels_of(model.extend(review))["red/000.png"] == "red"


def test_an_image_of_a_dropped_class_may_come_back_in_another(frozen, folder):
    model = tailwise.train(folder, **frozen).edit(drop="pink", rename={"blue": "pink"})
    back = model.extend(([min(folder.glob("pink/*"))], ["red"]))
    assert back.counts == back.extend(folder).counts == {"pink": 6, "green": 9, "red": 13}


def test_a_class_outlives_its_last_image(frozen, folder, tmp_path):
    model = tailwise.train(folder, **frozen).edit(rename={"pink": "rose"})
    model.edit(tmp_path / "m", forget=folder / "pink")
    model = tailwise.load(tmp_path / "m")
    assert "rose" not in model.classes and model.info()["classes"][-1] == {
        "name": "rose",
        "images": 0,
        "description": None,
        "former_names": ["pink"],
        "recall": None,
    }
    assert model.extend(colours({"pink": 2}, seed=3)).counts["rose"] == 2


@pytest.fixture
def reviewed(frozen, tmp_path, cli):
    """A model with four wrong labels, whose photos are gone, and its review."""
    images, labels = colours({"red": 30, "green": 30, "blue": 20})
    labels[:2], labels[30:32] = ["green"] * 2, ["red"] * 2
    tailwise.train(photos := write_folders(tmp_path / "photos", images, labels), tmp_path / "m", **frozen)
    shutil.rmtree(photos)
    assert cli("review", tmp_path / "m", "--out", tmp_path / "review.csv").status == 0
    review = pd.read_csv(tmp_path / "review.csv", dtype=str, keep_default_na=False)
    assert set(review.path[:4]) == {"green/000.png", "green/001.png", "red/030.png", "red/031.png"}
    return tailwise.load(tmp_path / "m"), review


def corrected(review, *rows):
    return review.assign(label=review.label.mask(review.index.isin(rows), review.suggestion))


@pytest.mark.parametrize("columns", [slice(None), slice(5)], ids=["whole", "without ids"])
def test_two_corrected_copies_of_a_review_add_up(reviewed, columns):
    model, review = reviewed[0], reviewed[1].iloc[:, columns]
    first, second = corrected(review, 0, 1), corrected(review, 2, 3)
    expected = labels_of(model.extend(corrected(review, 0, 1, 2, 3)))
    assert expected != labels_of(model) == labels_of(model.extend(review))
    assert labels_of(model.extend(first).extend(second).extend(review)) == expected
    assert labels_of(model.extend(pd.concat([first, second]))) == expected
    edited = model.extend(first).edit(rename={"red": "rouge"}, forget=review.path[0]).extend(second)
    assert labels_of(edited) == {p: {"red": "rouge"}.get(c, c) for p, c in expected.items() if p != review.path[0]}


@pytest.mark.parametrize("word", ["yes", "X", " TRUE", "1", "✓"])
def test_a_confirmed_label_leaves_the_review_for_good(word, reviewed, tmp_path):
    model, review = reviewed
    review.assign(confirmed=[word, "no", *[""] * (len(review) - 2)]).to_csv(tmp_path / "done.csv", sep=";", index=False)
    confirmed = model.extend(tmp_path / "done.csv", tmp_path / "n")
    assert confirmed.counts == model.counts and confirmed.info()["changes"][-1]["kind"] == "confirm"
    for later in (confirmed, tailwise.load(tmp_path / "n").extend(review).edit(drop="blue")):
        listed = [doubt.path for doubt in later.review()]
        assert review.path[0] not in listed and review.path[1] in listed


def test_what_a_review_cannot_mean_is_refused(reviewed, frozen):
    model, review = reviewed
    with pytest.raises(TailwiseError, match="'confirmed' has 'maybe'"):
        model.extend(review.assign(confirmed="maybe"))
    with pytest.raises(TailwiseError, match="labelled both"):
        model.extend(pd.concat([corrected(review, 0), review[:1].assign(label="blue")]))
    with pytest.raises(TailwiseError, match="another model's review"):
        tailwise.train(colours({"red": 5, "green": 5}, seed=9), **frozen).extend(review)


def test_a_settled_conflict_stays_settled(recipe, folder):
    shutil.copy(folder / "red/000.png", folder / "blue/twin.png")
    model = tailwise.train(folder, **recipe)
    conflicts = [doubt for doubt in model.review() if doubt.reason == "conflict"]
    settled = model.extend([doubt._replace(confirmed=doubt.label == "red") for doubt in conflicts], **ON_CPU)
    assert settled.counts == settled.extend(folder, **ON_CPU).extend(conflicts, **ON_CPU).counts == OLD


def test_a_box_and_a_set_of_labels_are_saved_and_the_box_is_part_of_the_id(frozen, tmp_path):
    model = tailwise.train(colours(OLD), **frozen)
    catalogue = model._trained.catalogue
    samples = catalogue.samples.marked([0], box=(0, 0, 0.5, 1), label_set=frozenset(["red", "pink"]), role=1)
    model._trained = model._trained.with_catalogue(type(catalogue)(samples))
    model.save(tmp_path / "m")
    read = tailwise.load(tmp_path / "m")._trained.catalogue.samples
    assert read["label_set"][0] == {"red", "pink"} and read["box"][0].tolist() == [0, 0, 0.5, 1]
    assert np.flatnonzero(read.ids != catalogue.samples.ids).tolist() == [0]
