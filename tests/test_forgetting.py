"""`edit --forget` removes the images that are meant, with their copies, and no others."""

import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import tailwise
from tailwise import TailwiseError
from tests.helpers import colours, write_folders


def names(model):
    return set(model._trained.catalogue.samples["name"])


@pytest.fixture
def deliveries(frozen, tmp_path):
    """Two that use the same names."""
    first, second = (write_folders(tmp_path / str(seed), *colours({"red": 6, "green": 6}, seed)) for seed in (1, 2))
    (second / "gone.csv").write_text("path\nred/000.png\n")
    return tailwise.train(first, **frozen).extend(second), second


def test_a_table_means_the_files_beside_it(deliveries):
    model, second = deliveries
    assert names(model) - names(model.edit(forget=second / "gone.csv")) == {"red/000.png (2)"}


def test_a_name_that_two_images_had_is_refused_and_the_advice_works(deliveries):
    model, second = deliveries
    (second / "red/000.png").unlink()
    with pytest.raises(TailwiseError, match=r"2 images named red/000\.png") as refusal:
        model.edit(forget=second / "gone.csv")
    (later,) = re.findall(r"(s\w+-0) \(learnt, came in phase 2", str(refusal.value))
    assert names(model) - names(model.edit(forget=later)) == {"red/000.png (2)"}


def site(folder, count, rng, *, animals=0, suffix=".jpg"):
    """Frames of a fixed camera, with its sensor's noise. The first few have a small animal."""
    scene = Image.fromarray(rng.integers(40, 216, (9, 12, 3), dtype=np.uint8)).resize(
        (320, 240), Image.Resampling.BICUBIC
    )
    for number in range(count):
        frame = np.asarray(scene) + rng.normal(0, 4, (240, 320, 3))
        if number < animals:
            frame[100:116, 40 * number + 60 : 40 * number + 84] -= 35
        path = folder / ("animal" if number < animals else "empty") / f"{number:02}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return write_folders(folder, *colours({"red": 4, "green": 4}))


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_the_other_frames_of_a_site_stay_and_are_no_conflicts(suffix, frozen, tmp_path, rng, caplog):
    photos = site(tmp_path / "photos", 11, rng, animals=3, suffix=suffix)
    model = tailwise.train(photos, **frozen)
    assert len(set(model._trained.catalogue.samples["picture"])) == 9  # the frames are near-duplicates, all eleven
    assert "conflict" not in {doubt.reason for doubt in model.review()}
    assert not tailwise.inspect(photos)["conflicting_labels"]
    assert names(model) - names(model.edit(forget=photos / f"empty/05{suffix}")) == {f"empty/05{suffix}"}
    assert "Keeping 10 images that look much the same" in caplog.text


@pytest.mark.parametrize(("size", "quality"), [((320, 240), 60), ((160, 120), 85), ((320, 240), 90)])
@pytest.mark.parametrize("frames", [1, 30])
def test_a_copy_goes_with_its_original_however_many_frames_resemble_it(frames, size, quality, frozen, tmp_path, rng):
    photos = site(tmp_path / "photos", frames, rng)
    original, copy = photos / f"empty/{frames // 2:02}.jpg", photos / "red/copy.jpg"
    Image.open(original).resize(size).save(copy, quality=quality)
    model, both = tailwise.train(photos, **frozen), {f"empty/{original.name}", "red/copy.jpg"}
    assert {doubt.path for doubt in model.review() if doubt.reason == "conflict"} == both
    for forgotten in (original, copy):
        assert names(model) - names(model.edit(forget=forgotten)) == both


def as_file(pixels, kind):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, quality=100)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["array", "png", "jpeg", "deep"])
def test_dark_images_that_shrink_to_the_same_pixels_are_distinct(kind, frozen):
    dark = np.zeros((6, 512, 512), np.uint16 if kind == "deep" else np.uint8)
    dark[range(6), range(50, 350, 50), 77] = 9
    dark[:, 0, 0] = 60000 if kind == "deep" else 0
    images = list(dark) if kind == "array" else [as_file(one, "png" if kind == "deep" else kind) for one in dark]
    model = tailwise.train(([*images, images[0]], [*"aaabbb", "a"]), **frozen)
    assert len(set(model._trained.catalogue.samples["pixels"])) == 1 and model.counts == {"a": 3, "b": 3}
    assert model.edit(forget=[images[1]]).extend((images, list("aaabbb"))).counts == {"a": 2, "b": 3}


def test_a_photo_whose_tags_have_changed_is_the_same(frozen, tmp_path, rng):
    photos = site(tmp_path / "photos", 2, rng)
    content = (photos / "empty/00.jpg").read_bytes()
    (photos / "empty/tagged.jpg").write_bytes(content[:2] + b"\xff\xfe\x00\x06note" + content[2:])
    shutil.copy(photos / "empty/01.jpg", photos / "empty/twin.jpg")
    assert tailwise.train(photos, **frozen).counts["empty"] == 2
