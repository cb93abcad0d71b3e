"""A row's label reaches the row's own image, or none."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torchvision

import tailwise
from tailwise import TailwiseError
from tailwise.data.readers import read_splits
from tailwise.settings import Reading
from tests.helpers import QUICK, colours, pairs, touch, write_folders


@pytest.fixture
def read(tmp_path):
    def labels(files, rows, header="path,label", **reading):
        touch(tmp_path, *files.split())
        (tmp_path / "labels.csv").write_text("\n".join([header, *rows]))
        return pairs(tmp_path / "labels.csv", tmp_path, **reading)["all"]

    return labels


@pytest.mark.parametrize("start", ["C:\\survey\\", "/mnt/survey/", "https://example.org/survey/", "survey/", ""])
@pytest.mark.parametrize("cameras", [("cam1", "cam2"), ("north", "south")])
@pytest.mark.parametrize("inside", [False, True])
def test_a_row_of_an_absent_folder_gets_no_other_folders_file(start, cameras, inside, read, tmp_path):
    here, gone = cameras
    rows = [f"{start}{here}/IMG1.JPG,coat", f"{start}{gone}/IMG3.JPG,hat"]
    found = read(f"{here}/IMG1.JPG {here}/IMG3.JPG", rows, images=tmp_path / here if inside else None)
    assert found == {f"{here}/IMG1.JPG": "coat"}


@pytest.mark.parametrize(
    ("files", "row", "images"),
    [
        ("south/a.jpg", r"C:\survey\north\a.jpg", ""),
        ("cam1/a.jpg", r"C:\survey\cam2\a.jpg", "cam1"),
        ("cam1/images/a.jpg", r"C:\survey\cam2\images\a.jpg", "cam1"),
        ("cam1/images/a.jpg", r"C:\survey\cam2\images\a.jpg", "cam1/images"),
        ("site1/cam/a.jpg", "/survey/site2/cam/a.jpg", ""),
        ("train/a.jpg", "/data/test/a.jpg", "train"),
        ("a.jpg", "north/a.jpg", ""),
        ("masks/a.jpg", "images/a.jpg", ""),
    ],
)
def test_a_table_of_other_folders_is_refused_and_the_advice_names_none_of_these(files, row, images, read, tmp_path):
    with pytest.raises(TailwiseError, match="No image of") as refusal:
        read(files, [f"{row},hat"], images=tmp_path / images)
    assert f"holds {row.replace(chr(92), '/').split('/')[-2]!r}" in str(refusal.value)


def test_a_file_that_two_folders_could_have_given_is_of_neither(read):
    assert read("a.jpg b.jpg", ["/x/north/a.jpg,hat", "/x/south/a.jpg,hat", "/x/south/b.jpg,cap"]) == {"b.jpg": "cap"}


@pytest.mark.parametrize(
    ("file", "row"),
    [
        ("a b.jpg", "https://example.org/shop/a%20b.jpg?size=2#top"),
        ("images/a.jpg", "s3://bucket/2024/a.jpg"),
        ("cat/a.jpg", "gs://bucket/pets/cat/a.jpg"),
        ("photos/a.jpg", "/data/upload/3/0f9e8d7c-a.jpg"),
        ("pets/a.jpg", "/data/local-files/?d=pets/a.jpg"),
        ("pets/a.jpg", "file://{}/pets/a.jpg"),
        ("pets/007.jpg", "7.0"),
    ],
)
def test_urls_and_ids_of_files_that_lie_here(file, row, read, tmp_path):
    touch(tmp_path, file)
    assert read("", [f"{row.format(tmp_path)},cat"]) == {file: "cat"}


@pytest.mark.parametrize(("heading", "flags"), [("RelativePath", ()), ("camera", ()), ("where", ["1", "file"])])
def test_a_column_of_folders_is_joined_to_the_files(heading, flags, read):
    rows = ["cam1,1.jpg,coat", "cam1,2.jpg,hat", "cam2,3.jpg,hat"]
    found = read("cam1/1.jpg cam1/2.jpg cam1/3.jpg", rows, f"{heading},file,label", path_column=flags)
    assert found == {"cam1/1.jpg": "coat", "cam1/2.jpg": "hat"}


def test_a_column_of_folders_counts_wherever_the_files_are_looked_for(read, tmp_path):
    rows = ["cam1,100/1.jpg,coat", "cam2,100/2.jpg,hat"]
    for images in (None, tmp_path / "cam1"):
        assert read("cam1/100/1.jpg cam1/100/2.jpg", rows, "folder,file,label", images=images) == {
            "cam1/100/1.jpg": "coat"
        }


def test_where_names_repeat_in_class_folders_a_row_keeps_to_its_own(read):
    found = read("cat/1.jpg dog/1.jpg dog/2.jpg", ["1.jpg,cat", "1.jpg,dog", "2.jpg,cat"])
    assert found == {"cat/1.jpg": "cat", "dog/1.jpg": "dog"}


def test_names_that_repeat_are_not_sent_to_one_folder(read):
    with pytest.raises(TailwiseError, match="could mean") as refusal:
        read("north/1.jpg south/1.jpg", ["1.jpg,cat", "1.jpg,dog"])
    assert "--images" not in str(refusal.value)


@pytest.mark.parametrize("later", ["b.jpg,hat,30", 'b.jpg,hat,30"', 'b.jpg,hat,"30', "b,hat,30"])
def test_an_unclosed_quote_in_any_column_is_refused(later, read):
    with pytest.raises(TailwiseError, match=r"line 2.*quote missing"):
        read("a.jpg b.jpg c.jpg", ['a.jpg,shoes,"29', later, "c,cap,31"], "path,label,size")


def test_a_note_may_have_several_lines(read):
    found = read("a.jpg b.jpg", ['a.jpg,shoes,"worn,\nbut clean"', 'b.jpg,hat,7" brim'], "path,label,note")
    assert found == {"a.jpg": "shoes", "b.jpg": "hat"}


@pytest.fixture
def frame(photos):
    paths = sorted((photos / "train").glob("*/*"))
    return pd.DataFrame({"path": map(str, paths), "label": [path.parent.name for path in paths]}).sample(
        30, random_state=0
    )


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame,
        lambda frame: frame.set_index("path"),
        lambda frame: frame.astype({"label": "category"}),
        lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
        lambda frame: (frame.path, frame.label),
        lambda frame: (frame[["path"]], frame[["label"]]),
        lambda frame: (frame.path.to_numpy(str), list(frame.label)),
    ],
)
def test_a_shuffled_frame_keeps_its_pairs(form, frame, photos):
    found = pairs(form(frame), photos / "train")["all"]
    assert len(found) == 30
    assert all(path.startswith(label) for path, label in found.items())


def test_series_in_different_orders_are_refused(frame, photos):
    with pytest.raises(TailwiseError, match="different orders"):
        pairs((frame.path, frame.label.sort_index()), photos)


def test_predict_takes_a_frame_a_series_or_a_table_row_by_row(frame, saved, tmp_path):
    model = tailwise.load(saved)
    frame.to_csv(tmp_path / "a.csv")
    frame.path.to_csv(tmp_path / "a.txt", index=False, header=False)
    frame[["path"]].to_excel(tmp_path / "a.xlsx")
    frame.to_parquet(tmp_path / "a.parquet")
    expected = model.predict(list(frame.path))
    assert [p.path for p in expected] == list(frame.path)
    for images in (frame, frame.path, *(tmp_path / f"a.{kind}" for kind in ("csv", "txt", "xlsx", "parquet"))):
        assert model.predict(images) == expected
    frame.iloc[1, 0] = None
    assert [bool(p.error) for p in model.predict(frame)[:3]] == [False, True, False]


def test_a_dataset_whose_samples_were_shuffled_keeps_its_pairs(photos):
    dataset = torchvision.datasets.ImageFolder(photos / "train")
    dataset.samples = [dataset.samples[row] for row in np.random.default_rng(0).permutation(40)]
    listing = read_splits(dataset, Reading())["all"]
    assert listing.labels.tolist() == [label for _, label in dataset.samples]


def test_a_datasets_damaged_image_is_skipped(tmp_path):
    write_folders(tmp_path / "data", *colours({"blue": 3, "red": 3}))
    (tmp_path / "data" / "blue" / "000.png").write_text("broken")
    assert tailwise.train(torchvision.datasets.ImageFolder(tmp_path / "data"), **QUICK).counts == {"blue": 2, "red": 3}
