"""What leaves the house: an export, or a shared copy in a folder or on a mock of the hub."""

import base64
import fnmatch
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import ModelCard
from PIL import Image

import tailwise
from tailwise import TailwiseError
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
    """Repositories as folders. The mocks have the signatures of the real client."""
    from unittest import mock

    from huggingface_hub import HfApi, snapshot_download

    root, is_private = tmp_path / "hub", {}

    def create_repo(repo_id, *, private, exist_ok):
        repo_id = repo_id if "/" in repo_id else f"me/{repo_id}"
        (root / repo_id).mkdir(parents=True, exist_ok=exist_ok)
        is_private.setdefault(repo_id, private)
        return SimpleNamespace(repo_id=repo_id)

    def model_info(repo_id):
        names = [SimpleNamespace(rfilename=path.name) for path in (root / repo_id).iterdir()]
        return SimpleNamespace(private=is_private[repo_id], siblings=names)

    def upload_folder(*, repo_id, folder_path, delete_patterns, commit_message):
        for path in [path for pattern in delete_patterns for path in (root / repo_id).glob(pattern)]:
            path.unlink()
        shutil.copytree(folder_path, root / repo_id, dirs_exist_ok=True)

    def download(repo_id, *, allow_patterns):
        def unwanted(folder, names):
            return [name for name in names if not any(fnmatch.fnmatch(name, pattern) for pattern in allow_patterns)]

        return str(shutil.copytree(root / repo_id, tmp_path / "fetched", ignore=unwanted, dirs_exist_ok=True))

    api = mock.create_autospec(HfApi)
    for function in (create_repo, model_info, upload_folder):
        getattr(api.return_value, function.__name__).side_effect = function
    monkeypatch.setattr("tailwise.store.sharing.HfApi", api)
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", mock.create_autospec(snapshot_download, side_effect=download)
    )
    return root, is_private


def test_a_repository_is_private_unless_asked_and_opens_by_name(hub, saved, photos, cli):
    (root, is_private), model = hub, tailwise.load(saved)
    assert model.share(repo="colours") == "me/colours"
    assert cli("share", saved, "--repo", "me/open", "--public").status == 0
    assert is_private == {"me/colours": True, "me/open": False}
    assert cli("predict", "me/colours", photos / "test").out == cli("predict", saved, photos / "test").out
    assert "exists and is public" in cli("share", saved, "--repo", "me/open", "--overwrite").err
    assert "--overwrite" in cli("share", saved, "--repo", "me/colours").err
    model.edit(drop="red").share(repo="me/colours", overwrite=True)
    manifest = json.loads((root / "me/colours/model.json").read_text())
    assert set(contents(root / "me/colours")) == {"README.md", "model.json", manifest["weights"]}
    assert "no such folder, and it cannot be fetched" in cli("predict", Path("me/none"), photos).err
    assert np.shape(tailwise.load("me/colours").predict_proba(NEW)) == (9, 2)


def test_a_model_from_the_hubs_cache_of_links_can_be_saved(frozen, tmp_path):
    tailwise.train(DATA, **frozen).share(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    for path in (tmp_path / "blobs").iterdir():
        (snapshot / path.name).symlink_to(Path("../../blobs") / path.name)
    tailwise.load(snapshot).save(tmp_path / "mine")
    assert tailwise.load(tmp_path / "mine").predict(NEW) == tailwise.load(snapshot).predict(NEW)
