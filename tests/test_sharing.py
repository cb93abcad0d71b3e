"""What leaves the house: an export, or a shared copy in a folder or on a mock of the hub."""

import base64
import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from huggingface_hub import ModelCard
from PIL import Image

import tailwise
from tailwise import TailwiseError
from tailwise.encoders.words import WITH_TEXT
from tailwise.networks.backbones import origin
from tailwise.settings import recipes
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
    catalogue, records = model._trained.catalogue.samples, model._trained.records
    thumbnails = [row["thumbnail"] for row in records.mistakes + records.doubts]
    marks = {
        "names": [b"SECRET", str(tmp_path).encode()],
        "pixels or embeddings": [values.tobytes()[:48] for values in catalogue.examples().values()]
        + [pixels.tobytes() for pixels in model._trained.catalogue.specimens.values()],
        "hashes": [*catalogue["content"], *catalogue["pixels"]],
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


@pytest.mark.parametrize("copies", [0, 1])
def test_a_class_of_one_picture_is_not_shared(copies, frozen, rng, tmp_path):
    picture = Image.fromarray(rng.integers(0, 256, (9, 9, 3), dtype=np.uint8)).resize((48, 48))
    images = [*DATA[0], picture, *[picture.resize((40, 40))] * copies]
    model = tailwise.train((images, DATA[1] + ["mine"] * (1 + copies)), **frozen)
    assert model.counts["mine"] == 1 + copies
    with pytest.raises(TailwiseError, match=r"one image only of mine.*--drop"):
        model.share(tmp_path / "shared")
    with pytest.raises(TailwiseError, match="one image only of mine"):
        model.export(tmp_path / "m.onnx")
    assert tailwise.load(model.edit(drop="mine").share(tmp_path / "shared")).classes == ["blue", "green", "red"]


def recovered(file):
    """Every embedding that algebra makes of an export's tables: their rows, scaled or un-whitened, and uncentred."""
    tables = [onnx.numpy_helper.to_array(table).astype(float) for table in onnx.load(file).graph.initializer]
    rows = [part for table in tables if table.ndim == 2 for part in (table, table.T) if part.shape[1] == 16]
    undoings = [np.linalg.pinv(part) for part in rows if len(part) == 16] + [
        n * np.eye(16) for n in np.geomspace(0.01, 99)
    ]
    centres = [table for table in tables if table.shape == (16,)]
    return np.vstack(
        [part @ undo + centre for part in rows if len(part) < 16 for undo in undoings for centre in centres]
    )


def test_an_images_embedding_can_be_recovered_from_an_export_only_if_the_user_allows_it(frozen, rng, tmp_path):
    images, labels = colours({"red": 20, "green": 12, "blue": 1})
    model, file = tailwise.train((images, labels), **frozen), tmp_path / "m.onnx"
    embeddings = model.embed(images)

    def misses():
        return np.linalg.norm(recovered(file) - embeddings[:, None], axis=2).min(1) / np.linalg.norm(embeddings, axis=1)

    for always_answer in (False, True):
        with pytest.raises(TailwiseError, match=r"one image only of blue.*--reveal-single-photos"):
            model.export(file, always_answer=always_answer)
    model.export(file, reveal_single_photos=True)
    assert misses()[-1] < 1e-4  # so the algebra is right
    model.extend(colours({"blue": 2}, seed=1)).export(file, overwrite=True)
    assert misses().min() > 5e-3  # as near as the images of a class are to each other


def test_a_copy_and_an_export_have_the_backbones_licence_and_nothing_of_its_past(frozen, tmp_path):
    backbone = shutil.copytree(frozen["backbone"], tmp_path / "backbone")
    past = {"_name_or_path": "/home/SECRET", "id2label": {"0": "SECRET"}, "label2id": {"SECRET": 0}}
    (backbone / "config.json").write_text(json.dumps(json.loads((backbone / "config.json").read_text()) | past))
    (backbone / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    (backbone / "NOTICE").write_text("Copyright of its makers")
    model = tailwise.train(DATA, tmp_path / "model", **frozen | {"backbone": backbone})
    shared = tailwise.load(tailwise.load(tmp_path / "model").share(out := tmp_path / "out"))
    shared.export(out / "m.onnx")
    assert b"SECRET" not in b"".join(contents(out).values()) and shared.predict(NEW) == model.predict(NEW)
    assert ModelCard.load(out / "README.md").data.license == "apache-2.0"
    for name in ("LICENSE-backbone.txt", "m.onnx"):
        assert re.search(rb"END OF TERMS AND CONDITIONS.*Copyright of its makers", contents(out)[name], re.S)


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


def test_a_copy_is_not_put_beside_another_models_training_data(saved, tmp_path):
    shutil.copytree(saved, tmp_path / "stream" / "phase-01")
    with pytest.raises(TailwiseError, match="training data"):
        tailwise.load(saved).share(tmp_path / "stream", overwrite=True)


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
    chosen = {recipes.read(name)["backbone"] for name in ("frozen", "adapt", "finetune")} | {WITH_TEXT}
    assert chosen < origin.PINNED.keys()


def test_a_model_from_the_hubs_cache_of_links_can_be_saved(frozen, tmp_path):
    tailwise.train(DATA, **frozen).share(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    for path in (tmp_path / "blobs").iterdir():
        (snapshot / path.name).symlink_to(Path("../../blobs") / path.name)
    tailwise.load(snapshot).save(tmp_path / "mine")
    assert tailwise.load(tmp_path / "mine").predict(NEW) == tailwise.load(snapshot).predict(NEW)
