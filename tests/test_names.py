"""Which labels are one class."""

import zlib

import pytest

import tailwise
from tailwise import TailwiseError
from tailwise.data import names
from tests.helpers import QUICK, QUICK_FLAGS, colours, pairs, touch


def labelled(first, second):
    return colours({"red": 2, "green": 2}, seed=zlib.crc32(first.encode()))[0], [first, first, second, second]


@pytest.mark.parametrize(
    ("known", "new", "expected"),
    [
        ("0 1", "0.0 1.0", "0 1"),
        ("0.0 1.0", "0 1", "0.0 1.0"),
        ("A B", "a b", "A B a b"),
        ("Cat Dog", "cat DOG", "Cat Dog"),
        ("Cat Dog", "cat Cat", "Cat Dog cat"),
        ("1_10 Maße", "11_0 Masse", "1_10 Maße 11_0 Masse"),
        ("1.1 ab", "1.10 a_b", "1.1 ab 1.10 a_b"),
    ],
)
def test_extending_merges_only_what_differs_in_case_or_spacing(known, new, expected):
    assert [*dict.fromkeys(known.split() + names.respell(new.split(), known.split()))] == expected.split()


def test_spacing_between_numbers_counts():
    assert names.fold("ice  Cream ") == names.fold("icecream")
    assert names.fold("1 11") != names.fold("11 1")


def test_the_user_can_keep_any_apart_and_the_model_remembers(tmp_path, caplog):
    touch(tmp_path, "1.jpg", "2.jpg", "3.jpg")
    (tmp_path / "a.csv").write_text("path,label\n1.jpg,Aa\n2.jpg,AA\n3.jpg,AA")
    assert set(pairs(tmp_path / "a.csv", tmp_path)["all"].values()) == {"AA"}
    assert "--exact-labels" in caplog.text
    assert set(pairs(tmp_path / "a.csv", tmp_path, exact_labels=True)["all"].values()) == {"AA", "Aa"}
    model = tailwise.train(labelled("AA", "Aa"), **QUICK)
    with pytest.raises(TailwiseError, match="--exact-labels"):
        model.extend(labelled("aa", "bb"))
    model = model.extend(labelled("aa", "bb"), exact_labels=True).extend(labelled("BB", "bb"))
    assert model.classes == ["AA", "Aa", "aa", "bb", "BB"]


def test_a_table_keeps_apart_what_the_model_has_as_two_classes(photos, tmp_path):
    files = sorted(photos.glob("test/red/*"))
    (tmp_path / "a.csv").write_text(f"path,label\n{files[0]},AA\n{files[1]},AA\n{files[2]},Aa")
    scores = tailwise.train(labelled("AA", "Aa"), **QUICK).evaluate(tmp_path / "a.csv")
    assert [row["support"] for row in scores["classes"].values()] == [2, 1]


def test_every_spelling_of_no_label_is_doubted():
    spellings = ["NA", "n/a", "#N/A", "<NA>", "None", "NULL", "nan", "-", "Not_sure"]
    assert names.doubtful([*spellings, "nab", "Nancy", "0"]) == spellings


def test_extend_remembers_the_labels_to_ignore_and_the_groups(cli, photos, tmp_path):
    def table(name, classes):
        paths = [path for colour in classes for path in sorted(photos.glob(f"train/{colour}/*"))]
        rows = [f"{path},{classes[path.parent.name]},{number // 12}" for number, path in enumerate(paths)]
        (tmp_path / name).write_text("\n".join(["path,label,camera", *rows]))
        return tmp_path / name

    flags = [*QUICK_FLAGS, "--ignore-label=Skip", "--group-column=camera", "--validation=0.3"]
    assert cli("train", table("a.csv", {"blue": "b", "green": "g"}), "--out", tmp_path / "m", *flags).status == 0
    new = table("b.csv", {"red": "r", "blue": "Skip"})
    model = tailwise.load(tmp_path / "m").extend(new)
    assert model.classes == ["b", "g", "r"]
    assert model.metrics["validation"]["classes"]["r"]["support"] == 12  # one camera, not 30%
    assert "lacks the model's group column" in cli("extend", tmp_path / "m", photos, "--out", tmp_path / "n").err
    flags = ["--set", "ignore_labels=[]", "--new-class", "Skip"]
    assert cli("extend", tmp_path / "m", new, "--out", tmp_path / "o", *flags).status == 0
    assert "Skip" in tailwise.load(tmp_path / "o").classes
