"""What leaves the house: an export, or a shared copy in a folder or on a mock of the hub."""

import base64
import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from huggingface_hub import ModelCard
from PIL import Image

import tailwise
from tailwise import TailwiseError
from tailwise.networks.backbones import origin
from tailwise.settings import recipes
from tailwise.training import choosing
from tests import mock_hub
from tests.helpers import ON_CPU, QUICK, colours, contents

DATA = colours({"red": 20, "green": 12, "blue": 9})
NEW = colours({"red": 3, "green": 3, "yellow": 3}, seed=1)[0]


@pytest.mark.parametrize("kind", ["adapt", "whole"])
def test_nothing_of_any_one_image_leaves(kind, backbones, tmp_path):
    images, labels = DATA
    (photos := tmp_path / "SECRET-folder").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(photos / f"SECRET-name-{number}.png")
    rows = {"path": [f"SECRET-name-{n}.png" for n in range(41)], "label": ["green", *labels[1:]]}
    pd.DataFrame(rows | {"SECRET-column": [f"SECRET-group-{n % 8}" for n in range(41)]}).to_csv(photos / "all.csv")
    settings = (
        QUICK if kind == "whole" else ON_CPU | {"recipe": kind, "backbone": backbones["transformers"], "epochs": 2}
    )
    model = tailwise.train(
        photos / "all.csv", tmp_path / "model", group_column="SECRET-column", **settings | {"validation": 0.3}
    )
    catalogue, records = model._trained.catalogue, model._trained.records
    thumbnails = [row["thumbnail"] for row in records.mistakes + records.doubts]
    marks = {
        "names": [b"SECRET", str(tmp_path).encode()],
        "pixels or embeddings": [values.tobytes()[:48] for values in catalogue.examples().values()],
        "hashes": [*catalogue.entries["content"], *catalogue.entries["pixels"]],
        "thumbnails": [spelt for text in thumbnails for spelt in (text.encode(), base64.b64decode(text))],
    }

    def found(folder):
        whole = b"".join(contents(folder).values())
        return {name for name, some in marks.items() if any(mark in whole for mark in some)}

    model.share(tmp_path / "out" / "shared")
    model.export(tmp_path / "out" / "model.onnx", precision="int8" if kind == "adapt" else "float32")
    assert found(tmp_path / "model") == marks.keys() and not found(tmp_path / "out")
    shared = tailwise.load(tmp_path / "out" / "shared")
    assert shared.predict(NEW, top_k=3) == model.predict(NEW, top_k=3) and shared.counts == model.counts
    assert shared.predict(NEW, prior="training") == model.predict(NEW, prior="training")
    assert shared.evaluate(colours({"red": 3}, seed=2)) == model.evaluate(colours({"red": 3}, seed=2))
    for attempt in (lambda: shared.extend(DATA), lambda: shared.edit(drop="red"), shared.review, shared.calibrate):
        with pytest.raises(TailwiseError, match=r"shared copy|Pass some labelled"):
            attempt()


def test_the_card_tells_of_classes_scores_and_the_licence(frozen, cli, tmp_path):
    backbone = shutil.copytree(frozen["backbone"], tmp_path / "backbone")
    (backbone / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    model = tailwise.train(DATA, **frozen | {"backbone": backbone}).extend(colours({"pink": 9}))
    model = model.edit(tmp_path / "model", rename={"red": "<b>|[a](b)"})
    assert cli("share", tmp_path / "model", "--out", tmp_path / "shared").status == 0
    card = ModelCard.load(tmp_path / "shared" / "README.md")
    low, high = model.metrics["validation"]["intervals"]["balanced_accuracy"]
    assert card.data.pipeline_tag == "image-classification" and "licence: cc-by-nc-4.0." in card.text
    assert f"({low:.1%} to {high:.1%})" in card.text and "| \\<b\\>\\|\\[a\\](b) | 20 " in card.text
    assert "--overwrite" in cli("share", tmp_path / "model", "--out", tmp_path / "shared").err
    assert "never changes" in cli("share", tmp_path / "model", "--out", tmp_path / "model", "--overwrite").err
    assert "not replaced" in cli("share", tmp_path / "model", "--out", backbone, "--overwrite").err
    assert "either" in cli("share", tmp_path / "model").err


def test_a_class_of_one_image_is_not_given_away(frozen, tmp_path):
    model = tailwise.train(colours({"red": 9, "green": 9, "blue": 1}), **frozen)
    with pytest.raises(TailwiseError, match=r"one image only of .*blue.*--drop"):
        model.share(tmp_path / "shared")
    assert tailwise.load(model.edit(drop="blue").share(tmp_path / "shared")).classes == ["green", "red"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with mock_hub.serving(monkeypatch, tmp_path / "hub-cache") as repositories:
        yield repositories


def test_a_repository_is_private_unless_asked_and_opens_by_name(hub, saved, photos, cli):
    assert tailwise.load(saved).share(repo="colours") == "me/colours"
    assert cli("share", saved, "--repo", "me/open", "--public").status == 0
    assert {name: repository.private for name, repository in hub.items()} == {"me/colours": True, "me/open": False}
    assert cli("predict", "me/colours", photos / "test").out == cli("predict", saved, photos / "test").out
    assert "exists and is public" in cli("share", saved, "--repo", "me/open", "--overwrite").err
    assert "--overwrite" in cli("share", saved, "--repo", "me/colours").err
    assert "no such folder, and it cannot be fetched" in cli("predict", "me/none", photos).err


def test_overwriting_a_repository_leaves_no_trace_of_the_old_model_and_all_that_is_not_ours(hub, frozen, tmp_path):
    model = tailwise.train(DATA, tmp_path / "model", **frozen)
    theirs = {"notes.txt": b"1", "weights-final.safetensors": b"2", "old/weights-0123456789abcdef.safetensors": b"3"}
    (repository := hub.setdefault("me/model", mock_hub.Repository())).commit(contents(tmp_path / "model") | theirs)
    for number in range(2):  # over the model's own folder, and then over a shared copy
        model = model.edit(forget=DATA[0][number : number + 1])
        model.share(repo="me/model", overwrite=True)
        manifest = json.loads(repository.files["model.json"])
        ours = {"README.md", "LICENSE-backbone.txt", "model.json", manifest["weights"], manifest["backbone"]}
        assert repository.files.keys() == ours | theirs.keys() and theirs.items() < repository.files.items()
        assert len(repository.commits) == 1 and set(repository.large.values()) <= repository.files.keys()
        theirs["metrics.json"] = b"{}"
        repository.commit(repository.files | theirs)
    assert tailwise.load("me/model").counts["red"] == 18


@pytest.mark.parametrize("name", ["README.md", "model.json"])
def test_a_file_that_is_not_ours_is_never_replaced(name, hub, saved, tmp_path):
    hub.setdefault("me/other", mock_hub.Repository()).commit(mine := {name: b'{"layers": 3}'})
    (out := tmp_path / "other").mkdir()
    (out / name).write_bytes(mine[name])
    for place in ({"repo": "me/other"}, {"out": out}):
        with pytest.raises(TailwiseError, match="not replaced"):
            tailwise.load(saved).share(**place, overwrite=True)
    assert hub["me/other"].files == contents(out) == mine


def test_a_path_is_never_a_repository_and_a_repository_can_be_pinned(hub, saved, photos, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tailwise.load(saved).share(repo="runs/birds")
    (first,) = hub["runs/birds"].commits
    hub["runs/birds"].commit(contents(Path(tailwise.load(saved).edit(drop="red").share("smaller"))))
    for path in ("./runs/birds", "runs/birds/", Path("runs/birds")):
        with pytest.raises(TailwiseError, match=r"no such folder\.$"):
            tailwise.load(path)
        with pytest.raises(TailwiseError, match="no folder"):
            tailwise.train(DATA, recipe="frozen", backbone=path)
    assert "no such folder." in cli("predict", "./runs/birds", photos).err
    assert re.search(r"warning: .*Hugging Face hub.*runs/birds@\w{40}", cli("predict", "runs/birds", photos).err)
    assert len(tailwise.load("runs/birds").classes) == 2
    assert len(tailwise.load(f"runs/birds@{first}").classes) == 3
    assert len(tailwise.load("runs/birds", revision=first).classes) == 3


def test_a_backbone_that_tailwise_chooses_is_pinned_and_any_can_be(hub, frozen, monkeypatch):
    repository = hub.setdefault("some/backbone", mock_hub.Repository())
    first = repository.commit(contents(frozen["backbone"]))
    repository.commit({"config.json": b"{}"})
    monkeypatch.setitem(origin.PINNED, "some/backbone", first)
    for name in ("some/backbone", f"some/backbone@{first}"):
        assert tailwise.train(DATA, **frozen | {"backbone": name})._trained.origin.revision == first
    with pytest.raises(TailwiseError, match=r"no model\.safetensors"):
        tailwise.train(DATA, **frozen | {"backbone": "some/backbone@main"})
    chosen = {recipes.read(name)["backbone"] for name in ("frozen", "adapt", "finetune")} | {choosing.SECOND_BACKBONE}
    assert chosen < origin.PINNED.keys()


def test_a_model_from_the_hubs_cache_of_links_can_be_saved(frozen, tmp_path):
    tailwise.train(DATA, **frozen).share(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    for path in (tmp_path / "blobs").iterdir():
        (snapshot / path.name).symlink_to(Path("../../blobs") / path.name)
    tailwise.load(snapshot).save(tmp_path / "mine")
    assert tailwise.load(tmp_path / "mine").predict(NEW) == tailwise.load(snapshot).predict(NEW)
