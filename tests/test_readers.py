"""Every way to hand over images gives the same set."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import torchvision
from PIL import Image

from tailwise import TailwiseError
from tailwise.data.images.decode import decode
from tailwise.data.readers import read_splits
from tailwise.settings import Framing, Reading
from tests.helpers import colours, write_folders

IMAGES, LABELS = colours({"blue": 2, "green": 3, "red": 4})


def read(data, split="all", **options):
    return decode(read_splits(data, Reading())[split], Framing(image_size=8), **options)[0]


def assert_all_read(images):
    assert [images.classes[label] for label in images.labels] == LABELS
    assert np.array_equal(images.values(), IMAGES)


@pytest.fixture
def folder(tmp_path):
    return write_folders(tmp_path / "photos", IMAGES, LABELS)


def test_class_folders_with_clutter(folder):
    (folder / "red" / "008.png").rename(folder / "red" / "008.PNG")
    for clutter in ("red/._001.png", "red/Thumbs.db", ".cache/a.png", "__MACOSX/a.png", "notes.txt"):
        (folder / clutter).parent.mkdir(exist_ok=True)
        (folder / clutter).write_text("clutter")
    assert_all_read(read(folder, strict=True))


def test_split_folders_in_any_spelling(tmp_path):
    for name in ("Train", "val", "TEST"):
        write_folders(tmp_path / name, IMAGES, LABELS)
    for split in ("train", "validation", "test"):
        assert_all_read(read(tmp_path, split))


def test_a_class_may_be_called_train(tmp_path):
    write_folders(tmp_path, IMAGES[:2], ["train", "bus"])
    assert read(tmp_path).classes == ("bus", "train")


def test_parquet_shards_keep_the_label_order_of_their_metadata(tmp_path):
    def encoded(image):
        Image.fromarray(image).save(file := io.BytesIO(), "png")
        return {"bytes": file.getvalue(), "path": None}

    names = ["red", "green", "blue"]
    table = pa.table({"img": list(map(encoded, IMAGES)), "fine_label": list(map(names.index, LABELS))})
    table = table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": {"fine_label": {"names": names}}}})}
    )
    for name, part in {"train-0": table[:4], "train-1": table[4:], "test-0": table}.items():
        pq.write_table(part, tmp_path / f"{name}.parquet")
    assert_all_read(read(tmp_path, "train"))
    assert read(tmp_path, "test").classes == tuple(names)
    (tmp_path / "test-0.parquet").write_text("cut short")
    with pytest.raises(TailwiseError, match=r"test-0\.parquet as Parquet"):
        read(tmp_path, "train")


@pytest.mark.parametrize(
    ("above", "row"),
    [("", "{}/{} {}\n"), ("\ufeffMy list\n\n", "{}\\{}\t{}\r\n\r\n"), ("# comment\n", '  "{}/{}"   {} \n')],
)
def test_path_label_lists(above, row, folder):
    rows = [row.format(label, f"{number:03}.png", label) for number, label in enumerate(LABELS)]
    (folder / "list.txt").write_text(above + "".join(rows), encoding="utf-8")
    assert_all_read(read(folder / "list.txt"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png x\nb.png\n", "line 2"),
        ("a.png x\n", "No image.*--images"),
    ],
)
def test_an_ambiguous_list_is_refused(text, message, tmp_path):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(TailwiseError, match=message):
        read(tmp_path / "list.txt")


def test_arrays_tensors_and_datasets(folder):
    assert_all_read(read((IMAGES, LABELS)))
    assert_all_read(read((torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255, np.array(LABELS))))
    assert_all_read(read(list(zip(map(Image.fromarray, IMAGES), LABELS, strict=True))))
    dataset = torchvision.datasets.ImageFolder(folder, torchvision.transforms.ToTensor())
    assert_all_read(read(dataset))
    assert_all_read(read(torch.utils.data.Subset(dataset, range(9))))
    assert read((IMAGES[:3], [10, 9, 1])).classes == ("1", "9", "10")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((IMAGES, LABELS[1:]), "9 images but 8 labels"),
        ((IMAGES / 99 - 1, LABELS), "normalisation"),
        (7, "must be a path"),
    ],
)
def test_wrong_arrays_are_refused(data, message):
    with pytest.raises(TailwiseError, match=message):
        read(data)


def test_torchvisions_sets_are_read_by_name(monkeypatch):
    class Downloaded:
        def __init__(self, root, train, download):
            self.data, self.classes = IMAGES, ["blue", "green", "red"]
            self.targets = list(map(self.classes.index, LABELS))

    def offline(*arguments, **named):
        raise OSError("no route")

    monkeypatch.setattr(torchvision.datasets, "CIFAR10", Downloaded)
    monkeypatch.setattr(torchvision.datasets, "CIFAR100", offline)
    assert_all_read(read("CIFAR10", "train"))
    with pytest.raises(TailwiseError, match="Without a network"):
        read("cifar100")


def test_unreadable_images_are_named_and_skipped_or_refused(folder, caplog):
    (folder / "red" / "cut.png").write_bytes((folder / "red" / "008.png").read_bytes()[:90])
    assert_all_read(read(folder))
    assert "cut.png" in caplog.text
    with pytest.raises(TailwiseError, match="1 of 10 images cannot be read"):
        read(folder, strict=True)


def test_a_large_set_is_decoded_once_into_a_mapped_cache(folder, monkeypatch):
    monkeypatch.setattr("tailwise.data.images.decode.IN_MEMORY_BYTES", 100)
    assert isinstance(read(folder).stores[0], np.memmap)
    with monkeypatch.context() as patch:
        patch.setattr(Image, "open", None)
        assert_all_read(read(folder))
    Image.new("RGB", (8, 8)).save(folder / "blue" / "000.png")
    assert not read(folder).values()[0].any()
