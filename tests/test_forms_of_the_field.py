"""Boxes, the field's formats and archives: one set of annotations, written in each, is always read alike."""

import io
import json
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import tailwise
from tailwise import TailwiseError
from tailwise.catalogue import copies
from tailwise.data.images import pictures
from tailwise.data.readers import read_splits
from tailwise.settings import Framing, Reading
from tests.helpers import COLOURS, QUICK, colours, write_folders

WIDTH, HEIGHT = 64, 32
NAMES = ["red", "green", "blue"]


def draw(root, scenes):
    """`scenes` has each image's path and its boxes, as (label, left, top, right, bottom) in pixels."""
    for number, (name, boxes) in enumerate(scenes.items()):
        pixels = np.random.default_rng(number).integers(0, 40, (HEIGHT, WIDTH, 3))
        for label, left, top, right, bottom in boxes:
            pixels[max(0, top) : bottom, max(0, left) : right] += COLOURS[label]
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / name)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")


def shares(left, top, right, bottom):
    return [left / WIDTH, top / HEIGHT, (right - left) / WIDTH, (bottom - top) / HEIGHT]


def coco(root, scenes, **size):
    notes = [
        {
            "image_id": number,
            "category_id": 7 + NAMES.index(label),
            "bbox": [x, y, right - x, bottom - y],
            "segmentation": [],
        }
        for number, boxes in enumerate(scenes.values())
        for label, x, y, right, bottom in boxes
    ]
    images = [{"id": number, "file_name": name, **size} for number, name in enumerate(scenes)]
    kinds = [{"id": 7 + number, "name": name} for number, name in enumerate(NAMES)]
    put(root / "annotations/instances.json", {"images": images, "annotations": notes, "categories": kinds})


def voc(root, scenes):
    for name, boxes in scenes.items():
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        box = f"<object><name>{{}}</name><bndbox>{corners}</bndbox></object>"
        objects = "".join(box.format(*one) for one in boxes)
        put(
            root / "Annotations" / f"{Path(name).stem}.xml",
            f"<annotation><filename>old.jpg</filename>{objects}</annotation>",
        )


def yolo(root, scenes, outlines=False):
    def line(label, *box):
        x, y, w, h = shares(*box)
        values = (x, y, x + w, y, x + w, y + h) if outlines else (x + w / 2, y + h / 2, w, h)
        return " ".join(map(str, [NAMES.index(label), *values]))

    for name, boxes in scenes.items():
        put((root / name.replace("images", "labels")).with_suffix(".txt"), "\r\n".join(line(*box) for box in boxes))
    put(root / "data.yaml", "names:\n" + "".join(f"  {number}: {name}\n" for number, name in enumerate(NAMES)))


def megadetector(root, scenes, classified=True):
    def found(label, *box):
        guesses = {"classifications": [["9", 0.1], [str(NAMES.index(label)), 0.8]]} if classified else {}
        return {"category": "1", "conf": 0.9, "bbox": shares(*box)} | guesses

    faint = {"category": "1", "conf": 0.01, "bbox": [0, 0, 0.5, 0.5]}
    images = [{"file": name, "detections": [*(found(*box) for box in boxes), faint]} for name, boxes in scenes.items()]
    kinds = {"classification_categories": dict(enumerate(NAMES))} if classified else {}
    put(root / "output.json", {"images": images, "detection_categories": {"1": "animal"}} | kinds)


def camtrap_dp(root, scenes):
    media = pd.DataFrame({"mediaID": list(scenes), "deploymentID": "pond", "filePath": list(scenes)})
    rows = [(name, "media", "animal", label, *shares(*box)) for name, boxes in scenes.items() for label, *box in boxes]
    columns = [
        "mediaID",
        "observationLevel",
        "observationType",
        "scientificName",
        "bboxX",
        "bboxY",
        "bboxWidth",
        "bboxHeight",
    ]
    media.to_csv(root / "media.csv", index=False)
    pd.DataFrame(rows, columns=columns).to_csv(root / "observations.csv", index=False)
    put(root / "datapackage.json", {"resources": [{"name": n, "path": f"{n}.csv"} for n in ("media", "observations")]})


def table(root, scenes, columns="xmin ymin xmax ymax", change=lambda *box: box):
    rows = [(name, label, *change(*box)) for name, boxes in scenes.items() for label, *box in boxes]
    pd.DataFrame(rows, columns=["filename", "class", *columns.split()]).to_csv(root / "boxes.csv", index=False, sep=";")


WRITERS = {
    "coco": coco,
    "coco of a larger copy": lambda root, scenes: coco(
        root,
        {name: [(label, *(2 * side for side in box)) for label, *box in own] for name, own in scenes.items()},
        width=2 * WIDTH,
        height=2 * HEIGHT,
    ),
    "voc": voc,
    "yolo": yolo,
    "yolo outlines": lambda root, scenes: yolo(root, scenes, outlines=True),
    "megadetector": megadetector,
    "camtrap dp": camtrap_dp,
    "table": table,
    "table of shares": lambda root, scenes: table(root, scenes, "x y w h", shares),
}


def read(data, **reading):
    """For each split, every sample's label and pixels."""
    return {
        split: sorted(
            (listing.classes[label], np.asarray(pictures.to_picture(item.read(), Framing())).tolist())
            for item, label in zip(listing.source.fetch(listing.rows), listing.labels, strict=True)
        )
        for split, listing in read_splits(data, Reading.parse(reading)).items()
    }


def cut(root, scenes):
    return sorted(
        (label, np.asarray(Image.open(root / name).crop(box)).tolist())
        for name, own in scenes.items()
        for label, *box in own
    )


BOXES = st.tuples(
    st.sampled_from(NAMES), st.integers(0, 20), st.integers(0, 10), st.integers(21, WIDTH), st.integers(11, HEIGHT)
)
SCENES = {
    f"images/{number}.png": [("red", 2, 2, 20, 20), (NAMES[1 + number % 2], 30, 4 + number % 5, 60, 30)]
    for number in range(16)
}


@settings(max_examples=90)
@given(
    st.lists(st.lists(BOXES, min_size=1, max_size=3), min_size=2, max_size=4),
    st.sampled_from(sorted(WRITERS)),
    st.data(),
)
def test_every_format_gives_the_same_crops_from_a_folder_or_an_archive(boxes, form, data):
    scenes = {f"images/site {number % 2}/{number}.png": own for number, own in enumerate(boxes)}
    with tempfile.TemporaryDirectory() as scratch:
        draw(root := Path(scratch) / "set", scenes)
        WRITERS[form](root, scenes)
        packing = data.draw(st.sampled_from([None, "zip", "tar"]))
        given = shutil.make_archive(f"{scratch}/packed", packing, scratch, "set") if packing else root
        assert read(given) == {"all": cut(root, scenes)}


def test_a_box_without_area_or_outside_is_named_and_one_past_the_edge_is_cut(tmp_path, caplog):
    scenes = {"a.png": [("red", 5, 5, 5, 9), ("red", 70, 0, 90, 9), ("green", -2, 0, 30, 33), ("blue", 1, 1, 9, 9)]}
    draw(tmp_path, scenes)
    voc(tmp_path, scenes)
    assert read(tmp_path) == {"all": cut(tmp_path, {"a.png": [("green", 0, 0, 30, 32), ("blue", 1, 1, 9, 9)]})}
    assert "a.png (5, 5, 5, 9), a.png (70, 0, 90, 9)" in caplog.text


def test_boxes_are_of_the_upright_image_and_another_shape_is_noticed(tmp_path):
    scenes = {"a.jpg": [("red", 0, 0, 16, 16), ("green", 48, 16, 64, 32)]}
    draw(tmp_path, scenes)
    (exif := Image.Exif())[274] = 6
    Image.open(tmp_path / "a.jpg").rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif, quality=98)
    coco(tmp_path, scenes)
    assert [np.mean(pixels, (0, 1)).argmax() for _, pixels in read(tmp_path)["all"]] == [1, 0]
    coco(tmp_path, scenes, width=HEIGHT, height=WIDTH)
    assert "drawn on another shape" in tailwise.inspect(tmp_path)["unreadable"][0]["error"]


def test_each_formats_splits(tmp_path):
    def sizes(root):
        return {split: len(listing) for split, listing in read_splits(root, Reading()).items()}

    draw(tmp_path / "voc", SCENES)
    voc(tmp_path / "voc", SCENES)
    for name, text in {"trainval": "0\n1\n2", "val": "2", "test": "3\n4", "red_test": "5  1"}.items():
        put(tmp_path / f"voc/ImageSets/Main/{name}.txt", text)
    assert sizes(tmp_path / "voc") == {"train": 26, "validation": 2, "test": 4}
    scenes = {name.replace("/", f"/{'ab'[number < 3]}/"): own for number, (name, own) in enumerate(SCENES.items())}
    draw(tmp_path / "yolo", scenes)
    yolo(tmp_path / "yolo", scenes)
    put(tmp_path / "yolo/data.yaml", f"path: /elsewhere\ntrain: images/a\nval: ../set/images/b\nnames: {NAMES}")
    assert sizes(tmp_path / "yolo") == sizes(tmp_path / "yolo/data.yaml") == {"train": 26, "validation": 6}
    for split in ("train", "valid"):
        draw(tmp_path / "coco" / split, SCENES)
        coco(tmp_path / "coco" / split, dict(list(SCENES.items())[: 3 if split == "valid" else 9]))
    assert sizes(tmp_path / "coco") == {"train": 18, "validation": 6}


def test_an_image_is_decoded_once_and_its_boxes_stay_together(frozen, tmp_path):
    draw(root := tmp_path / "set", SCENES)
    coco(root, SCENES)
    with mock.patch.object(pictures, "_decoded", side_effect=pictures._decoded) as decoded:
        assert tailwise.inspect(root)["splits"]["all"]["classes"] == {"blue": 8, "green": 8, "red": 16}
    assert decoded.call_count == len(SCENES)
    for own in (frozen | {"refit": False}, QUICK):
        samples = tailwise.train(root, validation=0.3, **own)._trained.catalogue.samples
        roles = pd.Series(samples["role"]).groupby(samples["content"]).nunique()
        assert len(set(samples.ids)) == 32 and samples["role"].any() and (roles == 1).all()
        assert len(set(copies.related(samples))) <= len(SCENES)


def test_a_model_of_boxes_answers_a_detectors_file_and_forgets_a_whole_image(cli, frozen, tmp_path):
    draw(root := tmp_path / "set", SCENES)
    coco(root, SCENES)
    model = tailwise.train(root, tmp_path / "model", **frozen)
    megadetector(root, SCENES, classified=False)
    rows = pd.read_csv(io.StringIO(cli("predict", tmp_path / "model", root / "output.json", "--always-answer").out))
    assert list(rows.label) == [label for own in SCENES.values() for label, *_ in own]
    assert rows.loc[1, ["left", "top", "right", "bottom"]].tolist() == [30 / 64, 4 / 32, 60 / 64, 30 / 32]
    assert [one.label for one in model.predict(rows.drop(columns="label"), always_answer=True)] == list(rows.label)
    fewer = model.edit(forget=root / "images/0.png")
    assert fewer.counts == {"blue": 8, "green": 7, "red": 15} == fewer.extend(root).counts
    assert model.edit(drop="blue").extend(root).counts == {"green": 8, "red": 16}
    assert tailwise.inspect(root, whole_images=True)["splits"]["all"] == {
        "images": 16,
        "imbalance": 2,
        "classes": {"blue": 8, "green": 8, "red": 16},
    }


def test_a_detectors_boxes_take_the_folders_labels_only_when_asked(tmp_path):
    scenes = {"red/1.png": [("red", 0, 0, 9, 9)], "green/2.png": [("green", 3, 3, 9, 9)]}
    draw(tmp_path, scenes)
    megadetector(tmp_path, scenes, classified=False)
    with pytest.raises(TailwiseError, match="pass that file with --label-depth 1"):
        read(tmp_path)
    assert read(tmp_path / "output.json", label_depth=1) == {"all": cut(tmp_path, scenes)}


def test_camera_traps_are_grouped_by_site_and_an_events_label_reaches_its_images(tmp_path):
    draw(tmp_path, scenes := {f"media/{site}/{shot}.png": [] for site in "ab" for shot in range(3)})
    media = [(name, name[6], f"2024-05-01T10:0{name[8]}:00+02:00", name) for name in scenes]
    seen = [
        ("a", "", "event", "animal", "Vulpes", "human", "2024-05-01T08:00:00Z", "2024-05-01T08:01:00Z"),
        ("b", "media/b/0.png", "media", "blank", "", "human", "", ""),
        ("b", "media/b/0.png", "media", "animal", "Meles", "machine", "", ""),
        ("b", "media/b/1.png", "media", "unknown", "", "human", "", ""),
    ]
    camtrap_dp(tmp_path, {})
    pd.DataFrame(media, columns=["mediaID", "deploymentID", "timestamp", "filePath"]).to_csv(tmp_path / "media.csv")
    columns = (
        "deploymentID mediaID observationLevel observationType scientificName classificationMethod eventStart eventEnd"
    )
    pd.DataFrame(seen, columns=columns.split()).to_csv(tmp_path / "observations.csv")
    listing = read_splits(tmp_path, Reading())["all"]
    assert listing.sizes == {"Vulpes": 2, "blank": 1} and listing.groups.tolist() == ["a", "a", "b"]


def test_shards_arrays_and_a_zip_of_folders_hold_the_same_images(tmp_path):
    images, labels = colours({"blue": 2, "green": 3, "red": 4})
    numbers = np.unique(labels, return_inverse=True)[1]
    write_folders(tmp_path / "folders", images, list(map(str, numbers)))
    expected = read(tmp_path / "folders")["all"]
    assert read(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "folders")) == {"all": expected}
    np.savez(
        tmp_path / "a.npz",
        train_images=images,
        train_labels=numbers[:, None],
        test_images=images[:1],
        test_labels=[[0]],
    )
    assert read(tmp_path / "a.npz")["train"] == expected
    (tmp_path / "shards").mkdir()
    for name, rows in {"train-0": range(4), "train-1": range(4, 9), "test-0": range(2)}.items():
        with tarfile.open(tmp_path / f"shards/{name}.tar", "w") as shard:
            for row in rows:
                put(tmp_path / "label", f"{numbers[row]}\n")
                shard.add(tmp_path / f"folders/{numbers[row]}/{row:03}.png", f"./{row}.rgb.png")
                shard.add(tmp_path / "label", f"./{row}.cls")
    found = read(tmp_path / "shards")
    assert found["train"] == expected and len(found["test"]) == 2 == len(read(tmp_path / "shards/test-0.tar")["all"])


def test_what_is_past_a_limit_or_not_safe_to_open_is_refused(tmp_path, monkeypatch):
    draw(tmp_path, {"a.png": []})

    def refusal(name, content, data=None):
        put(tmp_path / name, content) if content else None
        with pytest.raises(TailwiseError) as error:
            read(data or tmp_path / name)
        (tmp_path / name).unlink()
        return str(error.value)

    assert "entities" in refusal("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', tmp_path)
    assert "limit of 64 levels" in refusal("a.xml", f"<annotation>{'<a>' * 99}{'</a>' * 99}</annotation>", tmp_path)
    assert "nested too deeply" in refusal("a.json", "[" * 10**6)
    assert "lacks 'file_name'" in refusal("a.json", {"images": [{"id": 1}], "annotations": [], "categories": []})
    assert "Unpack it" in refusal("a.tar.gz", "x") and "Cannot read the archive" in refusal("a.zip", "x")
    np.savez(tmp_path / "a.npz", images=np.array([{}], dtype=object), labels=[1])
    assert "allow_pickle=False" in refusal("a.npz", None)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("../../red/a.png", "/green/b.png", "green/c.png"):
            archive.write(tmp_path / "a.png", zipfile.ZipInfo(name).filename)
    assert [label for label, _ in read(tmp_path / "a.zip")["all"]] == ["green", "green", "red"]
    monkeypatch.setattr("tailwise.data.shelves.MOST_MEMBERS", 2)
    assert "past the limit" in refusal("a.zip", None)
