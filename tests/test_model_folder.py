import json
import shutil

import pytest

import tailwise
from tailwise import TailwiseError
from tests.helpers import QUICK, assert_same_model, colours, contents


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "moved")


def edit_manifest(folder, **changes):
    (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | changes))


def test_a_moved_model_works_and_names_no_path(folder, saved, photos):
    assert tailwise.load(folder).evaluate(photos) == tailwise.load(saved).metrics["test"]
    assert not any(str(saved.parent.parent).encode() in content for content in contents(folder).values())


@pytest.mark.pages
def test_saving_again_gives_the_same_files(saved, tmp_path):
    tailwise.load(saved).save(tmp_path / saved.name)
    assert contents(tmp_path / saved.name) == contents(saved)


@pytest.mark.pages
def test_nothing_is_overwritten_unless_asked_and_then_only_our_own_files(folder):
    (folder / "notes.txt").write_text("mine")
    data, before = colours({"pink": 3, "cyan": 3}), contents(folder)
    with pytest.raises(TailwiseError, match="--overwrite"):
        tailwise.train(data, folder, **QUICK)
    assert contents(folder) == before
    assert_same_model(tailwise.train(data, folder, overwrite=True, **QUICK), tailwise.load(folder))
    tailwise.train(data, folder.with_name("fresh"), **QUICK)
    assert len(contents(folder)) == len(contents(folder.with_name("fresh"))) + 1
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("pattern", ["model.json", "weights-*", "shard-*", "samples-*"])
def test_a_truncated_file_is_named(pattern, folder):
    path = next(folder.glob(pattern))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(TailwiseError, match=f"damaged.*{path.name}"):
        tailwise.load(folder).edit(drop="red")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 999}, "format 999.*Upgrade"),
        ({"classes": []}, "damaged"),
        ({"weights": "../elsewhere.safetensors"}, "no valid 'weights'"),
        ({"architecture": {"head": "round"}}, "head"),
    ],
)
def test_a_wrong_manifest_is_refused(changes, message, folder):
    edit_manifest(folder, **changes)
    with pytest.raises(TailwiseError, match=message):
        tailwise.load(folder)
