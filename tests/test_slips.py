"""A slip of the user's is refused, or understood, and never changes a model in silence."""

import io
import pickle
import shlex
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tailwise
from tailwise import TailwiseError
from tailwise.data import typos, unreadable
from tailwise.encoders.fixed import Fixed
from tests.helpers import QUICK, colours, write_folders

DATA = colours({"red": 20, "green": 12})


@pytest.mark.parametrize(
    ("typed", "meant", "is_slip"),
    [
        *((*pair.split("/"), True) for pair in ["cercospera/cercospora", "cercosopra/Cercospora", "rsut/rust"]),
        *((*pair.split("/"), True) for pair in ["t_shirt/T-Shirt", "Hats/Hat", "scrach/scratch", "cafe/cafes"]),
        *((*pair.split("/"), False) for pair in ["SKU-4472/SKU-4471", "grade B/grade A", "type II/type I", "cat/car"]),
        *((*pair.split("/"), False) for pair in ["Shirt/T-Shirt", "boat/coat", "a/A", "11/1", "unripe/ripe"]),
        *((*pair.split("/"), False) for pair in ["undamaged/damaged", "macrocyte/microcyte", "hypertonic/hypotonic"]),
        ("cercosp0ra", "cercospora", True),
    ],
)
def test_a_slip_is_told_from_a_code_and_from_another_word(typed, meant, is_slip):
    assert typos.is_slip(typed, meant) == is_slip


@given(st.text("abcdefgh", min_size=6, max_size=14), st.data())
def test_any_one_slip_in_a_long_word_is_seen(word, data):
    at = data.draw(st.integers(0, len(word) - 2))
    for middle in (word[at], "z" + word[at + 1], "z" + word[at : at + 2], word[at + 1] + word[at]):
        typed = word[:at] + middle + word[at + 2 :]
        assert typed == word or typos.likely(typed, ["other", word]) == word


def test_a_mistyped_correction_is_refused_and_the_advice_works(cli, frozen, tmp_path):
    tailwise.train(write_folders(tmp_path / "photos", *DATA), tmp_path / "m", **frozen)
    review = tmp_path / "review.csv"
    for label, hint in [("grene", "Did you mean 'green'?"), ("dark wine", "corrected labels alone. Correct")]:
        review.write_text(f"path,label,suggestion,reason\nred/000.png,{label},,\n")
        refusal = cli("extend", tmp_path / "m", review, "--out", tmp_path / label)
        assert refusal.status == 1 and hint in refusal.err and not (tmp_path / label).exists()
        flags = shlex.split(refusal.err.rpartition(" pass ")[2].strip(".\n"))
        assert cli("extend", tmp_path / "m", review, "--out", tmp_path / label, *flags).status == 0
        assert tailwise.load(tmp_path / label).counts == {"green": 12, "red": 19, label: 1}


def test_one_mistyped_row_of_a_first_table_is_refused(frozen):
    labels = ["cercospora"] * 20 + ["cercospera"] + ["rust"] * 11
    with pytest.raises(TailwiseError, match="Did you mean 'cercospora'"):
        tailwise.train((DATA[0], labels), **frozen)
    assert len(tailwise.train((DATA[0], labels), new_class="cercospera", **frozen).classes) == 3
    assert len(tailwise.train((DATA[0], ["Shirt"] * 31 + ["Skirt"]), **frozen).classes) == 2


def test_a_new_name_needs_photos_of_its_own_and_many_if_it_is_near_a_known_one(frozen):
    model, pink = tailwise.train(DATA, **frozen), colours({"pink": 50})[0]
    for images, labels in [
        (pink[:3], ["greem"] * 3),
        (DATA[0][:20], ["wine"] * 20),
        ([*DATA[0][:20], pink[0]], ["greem"] * 21),
        (pink, ["pink"] * 49 + ["pnik"]),
    ]:
        with pytest.raises(TailwiseError, match=f"--new-class {labels[-1]}"):
            model.extend((images, labels))
    with pytest.raises(TailwiseError, match="Did you mean 'green'"):
        model.edit(rename={"red": "gren"})
    with pytest.raises(TailwiseError, match="nothing arrives"):
        model.extend((pink[:3], ["pink"] * 3), new_class="scarf")
    assert model.edit(rename={"red": "gren"}, new_class="gren").classes == ["green", "gren"]
    assert model.edit(rename={"green": "greens"}).classes == ["greens", "red"]
    assert model.extend((pink, ["greem"] * 50)).counts["greem"] == 50


@pytest.mark.parametrize(
    ("counts", "lost", "is_serious"),
    [
        ([500, 500], [499, 499], True),
        ([4000, 4], [0, 2], True),
        ([4000, 1], [0, 1], True),
        ([4000, 40], [0, 9], True),
        ([500, 500], [60, 60], True),
        ([4000, 4], [30, 1], False),
        ([24, 12], [2, 2], False),
    ],
)
def test_a_loss_is_serious_where_it_changes_a_class(counts, lost, is_serious):
    assert unreadable.are_serious(np.array(counts), np.array(lost)).any() == is_serious


@pytest.mark.parametrize("recipe", ["frozen", "whole"])
@pytest.mark.parametrize("kept", [0, 60])
def test_a_class_that_cannot_be_read_stops_the_work(recipe, kept, frozen, tmp_path):
    photos = write_folders(tmp_path / "photos", *colours({"red": 20, "green": 12, "blue": 3}))
    for path in photos.glob("blue/*"):
        path.write_bytes(path.read_bytes()[:kept])
    settings = frozen if recipe == "frozen" else QUICK
    with mock.patch.object(Fixed, "embedder", autospec=True, side_effect=Fixed.embedder) as embedder:
        with pytest.raises(TailwiseError, match=r"3 of 3 of 'blue'.*--skip-unreadable"):
            tailwise.train(photos, **settings)
        assert kept or not embedder.called
    model = tailwise.train(photos, skip_unreadable=True, **settings)
    assert model.classes == ["green", "red"]
    with pytest.raises(TailwiseError, match="--skip-unreadable"):
        model.extend(photos)


def test_an_open_file_or_its_bytes_is_one_image(saved, photos):
    model, path = tailwise.load(saved), min(photos.glob("test/red/*"))
    (expected,) = model.predict(path)
    with path.open("rb") as file:
        assert model.predict(file) == model.predict([file]) == [expected]
    for content in (io.BytesIO(path.read_bytes()), bytearray(path.read_bytes()), memoryview(path.read_bytes())):
        assert [answer.top for answer in model.predict(content)] == [expected.top]
    assert model.evaluate(([io.BytesIO(path.read_bytes())], [expected.label]))["accuracy"] == 1
    assert [answer.error for answer in model.predict(["", " "])] == ["no image is named"] * 2
    for wrong, message in [(io.StringIO("a"), "as text"), (file, "closed"), ({"path": path}, "dictionary")]:
        with pytest.raises(TailwiseError, match=message):
            model.predict(wrong)


def test_the_classifier_takes_a_lone_path_for_one_image_and_opens_no_folder(frozen, photos):
    classifier = tailwise.Classifier(backbone=frozen["backbone"], settings={"epochs": 10}).fit(*DATA)
    with mock.patch("tailwise.data.readers.unlabelled.is_image", side_effect=AssertionError):
        assert classifier.predict(str(min(photos.glob("test/red/*")))).tolist() == ["red"]
        with pytest.raises(TailwiseError, match="Cannot read"):
            classifier.predict([photos])


def test_a_model_and_its_export_can_be_pickled_after_any_use(wide, tmp_path):
    model = tailwise.train(DATA, **wide, precision="int8")
    model.export(tmp_path / "m.onnx")
    for one in (model, tailwise.load(tmp_path / "m.onnx")):
        assert one.predict(DATA[0]) == pickle.loads(pickle.dumps(one)).predict(DATA[0])


def test_a_file_is_written_in_the_form_that_its_name_says(cli, frozen, tmp_path, monkeypatch):
    labels = ["007", *["=red"] * 19, *["007"] * 12]
    tailwise.train(write_folders(tmp_path / "photos", DATA[0], labels), model := tmp_path / "m", **frozen)
    for name in ("review.xlsx", "review.tsv"):
        assert cli("review", model, "--out", tmp_path / name).status == 0
    assert pd.read_csv(tmp_path / "review.tsv", sep="\t").path[0] == "007/000.png"
    sheet = (book := openpyxl.load_workbook(tmp_path / "review.xlsx")).active
    assert [(cell.value, cell.data_type) for cell in sheet[2][1:3]] == [("007", "s"), ("=red", "s")]
    sheet["B2"].value, sheet["B2"].data_type = "=red", "s"
    book.save(tmp_path / "review.xlsx")
    assert cli("extend", model, tmp_path / "review.xlsx", "--out", tmp_path / "n").status == 0
    assert tailwise.load(tmp_path / "n").counts == {"007": 12, "=red": 20}

    monkeypatch.setattr("tailwise.cli.spreadsheet._SHEET_ROWS", 20)
    assert cli("predict", model, tmp_path / "photos", "--out", tmp_path / "all.xlsx").status == 0
    assert [len(rows) for rows in pd.read_excel(tmp_path / "all.xlsx", None).values()] == [20, 12]
    assert "cannot write .json" in cli("predict", model, tmp_path / "photos", "--out", tmp_path / "all.json").err
