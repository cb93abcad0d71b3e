"""Which columns and folders are labels and splits: the right reading, or a refusal whose advice works."""

import json

import pandas as pd
import pytest

from tailwise import TailwiseError
from tailwise.data.readers import read_splits
from tailwise.settings import Reading
from tests.helpers import QUICK_FLAGS, advice, pairs, touch

PETS = {"a.jpg": "cat", "b.jpg": "cat", "c.jpg": "dog", "d.jpg": "dog"}
HELD = {"train": {"a.jpg": "cat", "c.jpg": "dog"}, "test": {"b.jpg": "cat", "d.jpg": "dog"}}


@pytest.fixture
def table(tmp_path):
    touch(tmp_path, *PETS)

    def write(header, row, *extras, name="labels.csv"):
        rows = [row.format(*cells) for cells in zip(PETS, PETS.values(), *map(list, extras), strict=True)]
        (tmp_path / name).write_text("\n".join([header, *rows]), encoding="utf-8")
        return tmp_path / name, tmp_path

    return write


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,class,species", "{0},{2},{1}"),
        ("filename,species,class", "{0},{1},{2}"),
        ("filename,category,sub_category", "{0},{2},{1}"),
        ("path,grader,verdict", "{0},{2},{1}"),
        ("path,animal", "{0},{1}"),
        ("path,the animal's kind", "{0},{1}"),
        ("", "{0}, {2}, {1}"),
        ("", "{0}  {2}.0   {1}"),
        ("", "{0} {2} {1}"),
        ("", "{0} {1} x{2}"),
        ("", "{0}\t{1}\t{2}"),
    ],
)
def test_where_two_columns_could_be_the_labels_the_advice_reaches_the_right_one(header, row, table):
    data = table(header, row, "0101")
    assert {"all": PETS} in [pairs(*data, **flag) for flag in advice(*data)]


def test_a_refusal_shows_the_columns_with_samples(table):
    with pytest.raises(TailwiseError, match=r"1 path \(a.jpg, b.jpg, c.jpg\); 2 grader \(x, y\).*column grader"):
        pairs(*table("path,grader", "{0},{2}", "xyxy"))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("path,class_name,class_id", "{0},{1},{3}"),
        ("path,label,type,predicted_label,label_source", "{0},{1},{2},{2},{2}"),
        ("id,image,mask,label", "{2},{0},d.jpg,{1}"),
        ("path,label,status", "{0},{1},valid"),
        ("path,label,fold", "{0},{1},{2}"),
        ("path,cat,dog", "{0},{4},{3}"),
        ("path label", "{0} {1}"),
        ("My photos, 2024\n\nimage;label", "{0};{1}"),
        ("", "{1},{0}"),
    ],
)
def test_other_columns_do_no_harm(header, row, table):
    assert pairs(*table(header, row, "0101", "0011", "1100")) == {"all": PETS}


def test_a_listed_label_may_have_spaces(table):
    found = pairs(*table("", "{0} {2}", ["cat", "cat", "big dog", "small old dog"]))["all"]
    assert list(found.values()) == ["cat", "cat", "big dog", "small old dog"]
    data = table("", "{0} {2} {1}", ["big", "small"] * 2)
    assert "small dog" in [pairs(*data, **flag)["all"]["d.jpg"] for flag in advice(*data)]


@pytest.mark.parametrize(
    ("heading", "learnt", "held"),
    [
        ("data set", "train", "test"),
        ("Usage", "Training", "PublicTest"),
        ("x", "TRAIN ", "hold-out"),
        ("type", "train_set", "testset"),
        ("part", "tr", "te"),
        ("conjunto", "entrenamiento", "prueba"),
        ("用途", "训练集", "测试集"),
        ("note", "", "test"),
        ("purpose", "used for training", "kept for testing"),
        ("is_test", "False", "True"),
        ("is_training_image", "1", "0"),
    ],
)
def test_test_rows_are_held_back_however_they_are_marked(heading, learnt, held, table):
    data = table(f"path,label,{heading}", "{0},{1},{2}", [learnt, held] * 2)
    assert pairs(*data) == HELD
    assert pairs(*data, split_column=3) == HELD
    assert pairs(*data, split_column="none") == {"all": PETS}


def test_splits_without_a_header_and_by_fastais_flag(table):
    assert pairs(*table("", "{0} {1} {2}", ["train", "test"] * 2)) == HELD
    assert pairs(*table("fname,label,is_valid", "{0},{1},{2}", "0101"))["validation"] == HELD["test"]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [("split", "0102"), ("source", ["web", "test", "web", "shop"]), ("valid", "1110"), ("set", ["train", "query"] * 2)],
)
def test_marks_that_cannot_be_understood_need_the_users_word(heading, cells, table):
    data = table(f"path,label,{heading}", "{0},{1},{2}", cells)
    assert {"split_column": "none"} in advice(*data)
    assert pairs(*data, split_column="none") == {"all": PETS}


def test_an_image_in_two_splits_is_held_back(tmp_path):
    touch(tmp_path, *PETS)
    (tmp_path / "a.csv").write_text("path,label,split\na.jpg,cat,train\nb.jpg,cat,train\nb.jpg,cat,test")
    assert pairs(tmp_path / "a.csv", tmp_path) == {"train": {"a.jpg": "cat"}, "test": {"b.jpg": "cat"}}


def test_the_folders_of_a_tables_images_mark_splits_too(tmp_path):
    touch(tmp_path, "set/train/a.jpg", "set/test/b.jpg")
    (tmp_path / "a.csv").write_text("id,label\na,cat\nb,dog")
    assert list(pairs(tmp_path / "a.csv", tmp_path)) == ["train", "test"]
    (tmp_path / "a.csv").write_text("id,label\na,train\nb,test")
    assert list(pairs(tmp_path / "a.csv", tmp_path, label_column="label")) == ["all"]


def test_a_one_hot_table_with_a_total_or_a_stray_cell(table):
    path, root = table("filename,cat,dog", "{0},{2}.0e0,{3}", "1100", "0011")
    path.write_text(path.read_text() + "\nTotal,2,2")
    assert pairs(path, root) == {"all": PETS}
    with pytest.raises(TailwiseError, match=r"line 3: the columns look one-hot, but 'dog' has '\?'"):
        pairs(*table("filename,cat,dog", "{0},{2},{3}", "1100", "0?11"))


def test_label_studios_export(tmp_path):
    touch(tmp_path, *PETS, "1.jpg")
    rows = [{"image": f"/data/upload/1/00ff00ff-{path}", "id": 1, "choice": label} for path, label in PETS.items()]
    (tmp_path / "export.json").write_text(json.dumps([*rows, {"image": "/data/upload/1/1.jpg", "id": 5}], indent=1))
    assert pairs(tmp_path / "export.json", tmp_path) == {"all": PETS}
    rows[1]["choice"] = {"choices": ["cat", "dog"]}
    (tmp_path / "export.json").write_text(json.dumps(rows))
    assert read_splits(tmp_path / "export.json", Reading())["all"].label_sizes == {"cat": 2, "dog": 3}


def test_a_workbooks_sheets_may_be_splits(tmp_path):
    touch(tmp_path, *PETS)

    def save(names):
        with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
            pd.DataFrame({"about": ["our pets"], "by": ["us"]}).to_excel(book, sheet_name="Notes")
            for name, rows in zip(names, HELD.values(), strict=True):
                pd.DataFrame({"file": list(rows), "class": list(rows.values())}).to_excel(book, sheet_name=name)
        return tmp_path / "a.xlsx", tmp_path

    assert pairs(*save(["Training", "Test"])) == HELD
    with pytest.raises(TailwiseError, match="several tables: 'May', 'June'"):
        pairs(*save(["May", "June"]))


@pytest.mark.parametrize("corner", [0, 2])
def test_a_cell_that_is_merged_downwards_belongs_to_each_of_its_rows(corner, tmp_path):
    touch(tmp_path, *PETS)
    rows = sorted((split, label, file) for split, labels in HELD.items() for file, label in labels.items())
    frame = pd.DataFrame(rows, columns=["split", "class", "file"]).set_index(["split", "class", "file"])
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        frame.to_excel(book, startrow=corner, startcol=corner)
        sheet = book.sheets["Sheet1"]
        assert sheet.merged_cells.ranges
        sheet.merge_cells("K2:K40")  # empty, and beyond the table
        if corner:
            sheet["C1"] = "Our pets"
            sheet.merge_cells("C1:E2")
    assert pairs(tmp_path / "a.xlsx", tmp_path) == HELD


def test_an_opendocument_sheet_is_read_unless_it_merges_rows(tmp_path):
    touch(tmp_path, *PETS)
    frame = pd.DataFrame(PETS.items(), columns=["file", "class"]).set_index(["class", "file"])
    frame.to_excel(tmp_path / "plain.ods", engine="odf", merge_cells=False)
    frame.to_excel(tmp_path / "merged.ods", engine="odf")
    assert pairs(tmp_path / "plain.ods", tmp_path) == {"all": PETS}
    with pytest.raises(TailwiseError, match=r"merged over rows\. Save it as \.xlsx"):
        pairs(tmp_path / "merged.ods", tmp_path)


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods", "a.json", "a.jsonl", "a.parquet", "a.csv"])
@pytest.mark.parametrize("content", [b"", b"[1, 2]", b'{"a": ', b"PK\x03\x04\x00", b"a,b\n"])
def test_a_file_that_is_no_table_is_refused(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TailwiseError, match=name):
        pairs(tmp_path / name, tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_classes.csv", "filename, bus, train\n1.jpg, 1, 0\n2.jpg, 0, 1\n"),
        ("metadata.jsonl", '{"file_name": "1.jpg", "label": "bus"}\n{"file_name": "2.jpg", "label": "train"}\n'),
        ("labels.txt", "1.jpg bus\n2.jpg train\n"),
    ],
)
def test_flat_splits_with_a_table_in_each(name, text, tmp_path):
    folders = {"train": "train", "validation": "valid", "test": "test"}
    (tmp_path / "README.dataset.txt").write_text("# Vehicles\nProvided by a user\n")
    for folder in folders.values():
        touch(tmp_path / folder, "1.jpg", "2.jpg")
        (tmp_path / folder / name).write_text(text)
    expected = {split: {f"{folder}/1.jpg": "bus", f"{folder}/2.jpg": "train"} for split, folder in folders.items()}
    assert pairs(tmp_path, tmp_path) == expected


def classes(root, **reading):
    return {split: sorted(set(found.values())) for split, found in pairs(root, root, **reading).items()}


@pytest.mark.parametrize(
    "layout",
    [
        "train/{} test/{}",
        "Training Set/{} Testing Set/{}",
        "seg_train/seg_train/{} seg_test/seg_test/{}",
        "pets_train/{} pets_test/{}",
        "archive/v2/train/{} archive/v2/holdout/{}",
        "{}/train {}/test",
        "{} test/{}",
        "train/{}/images test/{}/images",
        "train/{} test1/{} test2/{} unlabelled",
    ],
)
def test_split_folders_wherever_they_lie(layout, tmp_path):
    folders = layout.replace(" Set", "\0Set").split()
    touch(tmp_path, *(f"{folder.format(pet)}/1.jpg".replace("\0", " ") for folder in folders for pet in ("cat", "dog")))
    assert classes(tmp_path) == {"train": ["cat", "dog"], "test": ["cat", "dog"]}
    assert not any("test" in path.lower() or "holdout" in path for path in pairs(tmp_path, tmp_path)["train"])


@pytest.mark.parametrize(
    "names", [["bus", "train"], ["invalid", "valid"], ["bullet train", "test tube"], ["en", "te", "tr"]]
)
def test_classes_may_sound_like_splits(names, tmp_path):
    touch(tmp_path, *(f"{name}/1.jpg" for name in names))
    assert classes(tmp_path) == {"all": names}


@pytest.mark.parametrize(
    ("folders", "readings"),
    [
        ("Fruit/Apple Fruit/Pear Bread", ["Bread Fruit", "Apple Bread Pear"]),
        ("Fruit/Apple Fruit/Pear", ["Fruit", "Apple Pear"]),
        ("north/cat north/dog south/cat", ["north south", "cat dog"]),
        ("cat dog test", ["cat dog test", "cat dog"]),
        ("train valid test", ["test train valid"]),
    ],
)
def test_where_folders_allow_two_readings_a_flag_reaches_each(folders, readings, tmp_path):
    touch(tmp_path, *(f"{folder}/1.jpg" for folder in folders.split()))
    assert [classes(tmp_path, **flag)["all"] for flag in advice(tmp_path, tmp_path)] == list(map(str.split, readings))


def test_a_table_that_contradicts_the_folders_is_not_passed_over(tmp_path):
    touch(tmp_path, "north/1.jpg", "north/2.jpg", "south/3.jpg")
    for harmless in ("path,label\n1.jpg,0\n2.jpg,0\n3.jpg,1", "path,date\n1.jpg,May\n2.jpg,June"):
        (tmp_path / "labels.csv").write_text(harmless)
        assert classes(tmp_path) == {"all": ["north", "south"]}
    for rival in ("path,label\n1.jpg,cat\n2.jpg,dog\n3.jpg,cat", "path,split\n1.jpg,train\n2.jpg,test"):
        (tmp_path / "labels.csv").write_text(rival)
        assert [classes(tmp_path, **flag) for flag in advice(tmp_path, tmp_path)] == [{"all": ["north", "south"]}]


def test_every_command_says_what_it_read_and_scores_no_learnt_row(cli, photos, tmp_path):
    rows = [f"{path},{path.parent.name},{path.parts[-3]}" for path in sorted(photos.glob("*/*/*"))]
    (data := tmp_path / "a.csv").write_text("\n".join(["path,label,data set", *rows]))
    line = "(images in 'path', labels in 'label', splits in 'data set'): 40 train, 15 test images, 3 classes."
    model = tmp_path / "model"
    for command in (
        ["inspect", data],
        ["train", data, "--out", model, *QUICK_FLAGS],
        ["evaluate", model, data],
        ["extend", model, data, "--out", tmp_path / "second"],
        ["stream", data, "--out", tmp_path / "stream", "--tasks=1", *QUICK_FLAGS],
    ):
        assert f"Read {data} as a table {line}" in cli(*command).err
    assert json.loads((model / "metrics.json").read_text())["training_images"] == 40
    assert f"Read {data} as a table (images in 'path'): 55 images." in cli("predict", model, data).err


@pytest.mark.parametrize("folder", ["test_hard", "val-clean"])
@pytest.mark.parametrize(
    "text", ["path,label\ntrain/a.jpg,cat\n{}/b.jpg,cat", "path,label,in_train\ntrain/a.jpg,cat,1\n{}/b.jpg,cat,1"]
)
def test_a_held_out_folder_holds_unless_the_table_deals_anew(folder, text, tmp_path):
    touch(tmp_path, "train/a.jpg", f"{folder}/b.jpg")
    (tmp_path / "train.csv").write_text(text.format(folder))
    assert (
        pairs(tmp_path / "train.csv", tmp_path)["train"] == pairs(tmp_path, tmp_path)["train"] == {"train/a.jpg": "cat"}
    )


def test_a_training_row_takes_no_test_image_of_its_name(tmp_path):
    touch(tmp_path, "train/1.jpg", "test/2.jpg")
    (tmp_path / "train.csv").write_text("id,label\n1,cat\n2,dog")
    (tmp_path / "test.csv").write_text("id\n2")
    assert pairs(tmp_path, tmp_path) == {"train": {"train/1.jpg": "cat"}}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test.csv", "path,label\ncat/1.jpg,cat"),
        ("meta/test.txt", "cat/1"),
        ("train_test_split.txt", "71 0\n72 1"),
        ("s.csv", "path,is_test\ncat/1.jpg,1\ndog/2.jpg,0"),
    ],
)
def test_a_list_of_test_images_beside_class_folders_is_not_passed_over(name, text, tmp_path):
    touch(tmp_path, "images/cat/1.jpg", "images/dog/2.jpg", name)
    (tmp_path / name).write_text(text)
    assert advice(tmp_path, tmp_path) == [{"label_depth": "1"}]


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.txt", "a cat\nb cat\nc dog\nd dog"), ("a.json", json.dumps(PETS))],
)
def test_ids_without_a_header_and_a_json_object(name, text, table, tmp_path):
    (tmp_path / name).write_text(text)
    assert pairs(tmp_path / name, tmp_path) == {"all": PETS}


def test_a_roboflow_split_of_one_class(table):
    assert set(pairs(*table("filename, cat", "{0}, 1", name="_classes.csv"))["all"].values()) == {"cat"}
