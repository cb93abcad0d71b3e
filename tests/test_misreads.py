"""Data that could be read wrongly in silence: it is read rightly, or refused with advice that works."""

import json
import re
from itertools import compress

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl import Workbook
from PIL import Image

import tailwise
from tailwise import TailwiseError
from tailwise.data.readers import read_splits
from tailwise.data.tags import UNASKED, YES
from tailwise.settings import Reading
from tests.helpers import QUICK, colours, pairs, touch, write_folders

SITES = [f"{site}/{number}.jpg" for site in ("north", "south") for number in range(3)]


def sets(data, state=YES, **reading):
    listing = read_splits(data, Reading.parse(reading))["all"]
    return [set(compress(listing.tags.names, row == state)) for row in listing.tags.states[listing.rows]]


def column(root, cells, heading="label"):
    touch(root, *(files := [f"{row}.jpg" for row in range(len(cells))]))
    pd.DataFrame({"path": files, heading: cells}).to_csv(root / "a.csv", index=False)
    return root / "a.csv"


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sets(st.sampled_from(["rust", "leaf_miner", "7", "锈"])), max_size=6),
    st.sampled_from(["|", "; ", " ", ",", "list", "json", "columns", "ticks"]),
    st.sampled_from(["label", "labels"]),
)
def test_several_labels_in_every_form(tmp_path, more, form, heading):
    rows = [{"rust"}, {"7"}, {"rust", "7"}, set(), *more]
    write = {"list": str, "json": json.dumps}.get(form, form.join)
    data = column(tmp_path, [write(sorted(row)) for row in rows], heading)
    if form in ("columns", "ticks"):
        marks = {
            name: [(["", "x"] if form == "ticks" else "01")[name in row] for row in rows] for name in set().union(*rows)
        }
        pd.read_csv(data)[["path"]].assign(**marks).to_csv(data, index=False)
    try:
        assert sets(data) == rows
    except TailwiseError as refusal:
        assert form in (" ", ",") and heading == "label"
        assert sets(data, label_separator=re.search(r'--label-separator "?(space|,)', str(refusal))[1]) == rows


def test_a_separator_may_be_part_of_a_name(tmp_path):
    for names in (["lion", "sea lion", "red fox", "oak tree"], ["big, old dog", "cat"], ["shirt/top", "bag"]):
        assert list(pairs(column(tmp_path, names), tmp_path)["all"].values()) == names
    data = column(tmp_path, names := ["Aves;Corvus", "Aves;Pica"])
    with pytest.raises(TailwiseError, match="--label-separator none"):
        pairs(data, tmp_path)
    assert list(pairs(data, tmp_path, label_separator="none")["all"].values()) == names
    assert read_splits(data, Reading(), known=names)["all"].classes == tuple(names)
    with pytest.raises(TailwiseError, match="has several labels an image"):
        read_splits(data, Reading(), known=["sea lion", "Aves"])


def test_columns_of_yes_and_no_keep_rows_with_none_and_uncertain_is_no_class(tmp_path):
    touch(tmp_path, "a.jpg", "b.jpg", "c.jpg", "d.jpg")
    rows = ["a.jpg,1.0,0.0", "b.jpg,0.0,1.0", "c.jpg,0.0,0.0", "d.jpg,-1.0,"]
    (data := tmp_path / "a.csv").write_text("\n".join(["path,rust,miner", *rows]))
    assert sets(data) == [{"rust"}, {"miner"}, set(), set()] and sets(data, UNASKED)[3] == {"rust"}
    assert pairs(data, tmp_path, label_column="rust") == {"all": {"a.jpg": "1.0", "b.jpg": "0.0", "c.jpg": "0.0"}}
    data.write_text("\n".join(["path,rust,miner,kind", *map("{},{}".format, rows, "pqqp")]))
    with pytest.raises(TailwiseError, match=r"--label-column rust,miner\. Or pass --label-column kind"):
        sets(data)
    assert sets(data, label_column="rust,miner") == [{"rust"}, {"miner"}, set(), set()]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("survey.json", json.dumps({"frames": {name: {"tags": [{"kind": "fox"}]} for name in SITES}})),
        (
            "cvat.xml",
            "<all>" + "".join(f'<image name="{name}"><tag label="fox"/></image>' for name in SITES) + "</all>",
        ),
        ("north/labels.csv", "file,species\n0.jpg,fox\n1.jpg,deer"),
        ("image_labels.mat", "binary"),
        ("export.json", ""),
        ("{}.json", '{"shapes": []}'),
    ],
)
def test_sites_do_not_become_the_classes_beside_labels(name, text, tmp_path):
    touch(tmp_path, *SITES)
    for site in SITES:
        (tmp_path / name.format(site.removesuffix(".jpg"))).write_text(text)
    with pytest.raises(TailwiseError, match="--label-depth 1"):
        pairs(tmp_path, tmp_path)
    assert set(pairs(tmp_path, tmp_path, label_depth=1)["all"].values()) == {"north", "south"}
    if name.endswith("csv"):
        assert pairs(tmp_path, tmp_path, label_column="species") == {
            "all": {"north/0.jpg": "fox", "north/1.jpg": "deer"}
        }


def test_a_model_that_was_saved_among_the_images_is_no_label_file(frozen, tmp_path):
    images, labels = colours({"red": 12, "green": 12})
    write_folders(root := tmp_path / "set", images, ["green", *labels[1:]])
    model = tailwise.train(root, root / "model", **frozen)
    assert model.review() and model.extend(root, strict=True).counts == model.counts


def test_a_folder_of_unlabelled_images_is_no_class(tmp_path):
    touch(tmp_path, *SITES, "To label/1.jpg", "unlabeled/2.jpg")
    assert list(pairs(tmp_path, tmp_path)["all"]) == SITES
    assert len(pairs(tmp_path, tmp_path, exact_labels=True)["all"]) == 8


@pytest.mark.parametrize(
    "flag",
    ["label-column", "path-column", "split-column", "group-column", "label-separator", "exclude", "group-pattern"],
)
def test_a_flag_that_can_do_nothing_is_refused(flag, cli, photos):
    result = cli("inspect", photos, f"--{flag}", "nonsense")
    assert result.status and f"--{flag}" in result.err


def test_a_flag_may_be_for_the_test_table_alone(photos, tmp_path):
    pd.DataFrame({"path": list((photos / "test/red").iterdir()), "hue": "red"}).to_csv(tmp_path / "a.csv")
    assert tailwise.inspect(photos, test=tmp_path / "a.csv", label_column="hue")["splits"]["test"]["images"] == 5
    with pytest.raises(TailwiseError, match="--label-depth would do nothing"):
        tailwise.inspect(tmp_path / "a.csv", label_column="hue", label_depth=1)


def test_a_list_of_test_files_beside_a_table_holds_them_back(tmp_path):
    data = column(tmp_path, list("abab"))
    (tmp_path / "test_list.txt").write_text("1.jpg\n2")
    (tmp_path / "train_val_list.txt").write_text("0.jpg\n3.jpg")
    expected = {"train": {"0.jpg": "a", "3.jpg": "b"}, "test": {"1.jpg": "b", "2.jpg": "a"}}
    assert pairs(data, tmp_path) == pairs(tmp_path, tmp_path) == expected


@pytest.mark.parametrize("pattern", ["{}/{}.png", "{}/{}_mask.png", "ground_truth/{}/{}.png", "{}/masks/{}.bmp"])
def test_masks_are_not_learnt_and_photos_of_the_same_name_are(pattern, tmp_path):
    images, labels = colours({"red": 3, "green": 3}, size=32)

    def found(twin):
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            for name, pixels in {f"{label}/{number}.jpg": image, pattern.format(label, number): twin(image)}.items():
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(tmp_path / name)
        return len(pairs(tmp_path, tmp_path, label_depth=1)["all"])

    assert found(lambda image: np.uint8(255) * (image[..., 2] > 40)) == 6 and found(lambda image: image[::-1]) == 12


def test_excluding_and_groups_in_names(frozen, tmp_path):
    write_folders(tmp_path / "set", *colours({"red": 20, "green": 20, "blue": 4}))
    model = tailwise.train(tmp_path / "set", exclude=["Blue", "red/00[0-4].*"], group_pattern=r"(\d)\.png", **frozen)
    assert model.counts == {"green": 20, "red": 15}
    assert model.edit(forget_group="0").counts == {"green": 18, "red": 14}
    data = column(tmp_path, list("aab"))
    assert list(pairs(data, tmp_path, exclude="1.*")["all"]) == ["0.jpg", "2.jpg"]


def test_every_file_is_accounted_for(cli, tmp_path):
    write_folders(tmp_path, *colours({"red": 2, "green": 2}))
    touch(tmp_path, "red/clip.mp4", "README.md", "green/scan.nii")
    result = cli("inspect", tmp_path, "--json")
    found = json.loads(result.out)
    assert (
        found["unused"] == [str(tmp_path / "README.md"), str(tmp_path / "red/clip.mp4")]
        and "red/clip.mp4" in result.err
    )
    assert found["unreadable"][0]["path"].endswith("scan.nii")
    assert '--exclude "*.mp4"' in cli("inspect", tmp_path, "--strict").err
    assert cli("inspect", tmp_path, "--strict", "--exclude", "*.mp4", "--exclude", "*.nii").status == 0


def test_two_annotators_disagreements_wait_for_a_review(frozen, photos):
    first = pd.DataFrame(
        [(path, path.parent.name) for path in sorted(photos.glob("train/*/*"))], columns=["path", "label"]
    )
    model = tailwise.train(pd.concat([first, first.assign(label=["red", *first.label[1:]])]), **frozen)
    assert model.counts == {"blue": 3, "green": 12, "red": 24}
    assert [doubt.label for doubt in model.review() if doubt.reason == "conflict"] in (["blue", "red"], ["red", "blue"])


def test_a_workbooks_hidden_sheets_are_not_read_and_numbers_are_as_shown(tmp_path):
    touch(tmp_path, "a.jpg", "b.jpg", "c.jpg")
    book = Workbook()
    for sheet in (book.active, hidden := book.create_sheet("old")):
        for row in [
            ("path", "label"),
            ("a.jpg", 1.1),
            ("b.jpg", 1.1),
            ("c.jpg", "1.2" if sheet is book.active else "x"),
        ]:
            sheet.append(row)
    book.active["B3"].number_format, hidden.sheet_state = "0.00", "hidden"
    book.save(tmp_path / "a.xlsx")
    assert pairs(tmp_path / "a.xlsx", tmp_path) == {"all": {"a.jpg": "1.1", "b.jpg": "1.10", "c.jpg": "1.2"}}


def test_what_a_spreadsheet_has_spoilt_is_named(tmp_path):
    with pytest.raises(TailwiseError, match="line 3: a spreadsheet seems to have made a date of the label '02-Jan'"):
        pairs(column(tmp_path, ["0", "02-Jan"]), tmp_path)
    assert len(pairs(tmp_path / "a.csv", tmp_path, exact_labels=True)["all"]) == 2
    (tmp_path / "a.csv").write_text("path,label,animal\n0.jpg,a,9.00108E+14\n1.jpg,b,9.00108E+14")
    with pytest.raises(TailwiseError, match="rounded the numbers in 'animal'"):
        pairs(tmp_path / "a.csv", tmp_path, group_column="animal")


def test_great_shrinking_is_told(tmp_path, caplog):
    for side in (16, 80):
        tailwise.train(write_folders(tmp_path / str(side), *colours({"red": 2, "green": 2}, size=side)), **QUICK)
        assert ("shrunk 10 times" in caplog.text) == (side == 80) and ("shrunk" in caplog.text) == (side == 80)
