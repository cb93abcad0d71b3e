"""Label tables as people save them, and `inspect`."""

import json
import shutil

import pytest

from tailwise import TailwiseError
from tailwise.data.readers import read_splits
from tailwise.settings import Reading

CLEAN = {"images/007.jpg": "cat", "images/b.PNG": "cat", "images/é.webp": "big, old dog"}


@pytest.fixture
def read(tmp_path):
    (tmp_path / "images").mkdir()
    for name in CLEAN:
        (tmp_path / name).touch()

    def labels_by_path(text, split="all", encoding="utf-8", **reading):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        listing = read_splits(tmp_path / "labels.csv", Reading(**reading))[split]
        rows = zip(listing.source.fetch(listing.rows), listing.labels, strict=True)
        return {item.content.relative_to(tmp_path).as_posix(): listing.classes[label] for item, label in rows}

    return labels_by_path


@pytest.mark.parametrize(
    "text",
    [
        'path,label\nimages/007.jpg,cat\nimages/b.PNG,cat\nimages/é.webp,"big, old dog"',
        "\ufeffsep=;\r\nFile Name;Class\r\nimages\\007.jpg;cat\r\nimages\\B.png;cat\r\n;\r\n"
        "images\\é.webp;big, old dog\r\n",
        "My pets\t\t\n\nLABEL\tnote\timage_id\ncat\t\t7\n cat \tx\tb\nbig, old dog\t\te\u0301\n\t\t\n",
        'id,file,label\n1,C:\\me\\007.jpg,cat\n2,/home/me/images/b.PNG,Cat\n3,é.webp,"big, old dog"\n'
        "4,007.jpg,cat\n5,x,",
    ],
    ids=["script", "excel", "title-and-ids", "other-computer"],
)
def test_the_usual_forms_give_the_same_rows(text, read):
    assert read(text) == CLEAN


def test_columns_named_by_flags_and_labels_left_out(read):
    text = "shot,label,animal\n007,x,cat\nb,x,NOT SURE\n"
    flags = {"path_column": "shot", "label_column": "Animal", "ignore_labels": ["not sure"]}
    assert read(text, **flags) == {"images/007.jpg": "cat"}


def test_the_images_folder_may_be_the_one_that_the_rows_start_with(read, tmp_path):
    text = "path,label\nimages/007.jpg,cat\nImages\\b,dog\nothers/é.webp,dog\n"
    assert list(read(text, images=tmp_path / "images")) == ["images/007.jpg", "images/b.PNG", "images/others/é.webp"]


def test_a_split_column(read):
    assert read("path,label,split\n007,cat,Train\nb,dog,val\n", "validation") == {"images/b.PNG": "dog"}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("path,label\né,cat", {"encoding": "cp1252"}, "not UTF-8"),
        ("path,label\nb,cat", {"encoding": "utf-16"}, "not UTF-8"),
        ("shot,animal\nb,cat", {}, "--path-column"),
        (
            "path,label\nb,cat",
            {"group_column": "camera"},
            "no column 'camera'. Its columns are: 1 path \\(b\\); 2 label",
        ),
        ("path,label,label\nb,cat,dog", {}, "--label-column 2 or --label-column 3"),
        ("path,label\nb,big, old dog", {}, "line 2: there are more cells"),
        ('path,label\nb,"cat\n007,cat\n', {}, "quote missing"),
        ("path,label\nx,cat\ny,dog", {}, "--images FOLDER"),
        ("path,label,split\nb,cat,train\n007,cat,later", {}, "line 3: the split must be"),
        ("path,label\n", {}, "no labelled images"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(text, options, message, read):
    with pytest.raises(TailwiseError, match=message):
        read(text, **options)


def test_an_id_that_fits_two_files_is_refused(read, tmp_path):
    (tmp_path / "images" / "b.jpg").touch()
    with pytest.raises(TailwiseError, match="could mean"):
        read("path,label\nb,cat")


def test_too_many_classes_are_refused(read, monkeypatch):
    monkeypatch.setattr("tailwise.data.listing.MAX_CLASSES", 2)
    with pytest.raises(TailwiseError, match="3 classes; the limit is 2"):
        read("path,label\nb,x\n007,y\né,z")


def test_inspect_finds_every_oddity(cli, photos, tmp_path):
    shutil.copytree(photos / "train" / "red", tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "000.png", tmp_path / "copy.png")
    (tmp_path / "001.png").write_text("broken")
    rows = ["000,a,train", "001,a,train", "002,a,train", "003,b,train", "gone,b,train", "copy,a,test"]
    (tmp_path / "labels.csv").write_text("\n".join(["id,label,split", *rows]))
    found = json.loads(cli("inspect", tmp_path / "labels.csv", "--json").out)
    assert found["splits"]["train"] == {"images": 3, "imbalance": 2, "classes": {"a": 2, "b": 1}}
    assert found["missing"] == [str(tmp_path / "gone")]
    assert [file["path"] for file in found["unreadable"]] == [str(tmp_path / "001.png")]
    assert len(found["unlisted"]) == 20
    assert [sorted(copy["split"] for copy in group) for group in found["duplicates_across_splits"]] == [
        ["test", "train"]
    ]
    assert "Duplicates across splits: 1" in cli("inspect", tmp_path / "labels.csv").out
