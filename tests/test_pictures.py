"""Every way of storing one picture gives the same pixels."""

import io

import numpy as np
import pytest
from PIL import Image

import tailwise
from tailwise.data import pictures
from tailwise.data.pictures import Unreadable, to_pixels
from tailwise.settings import Framing
from tests.helpers import QUICK

PIXELS = np.kron([[[250, 0, 0], [0, 250, 0]], [[0, 0, 250], [255, 255, 255]]], np.ones((16, 16, 1))).astype(np.uint8)
PICTURE, GREY = Image.fromarray(PIXELS), Image.fromarray(PIXELS).convert("L")


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    return saved(PICTURE.rotate(90), "jpeg", exif=exif, quality=100, subsampling=0)


def see_through():
    pixels = np.dstack([PIXELS, np.full((32, 32), 255, np.uint8)])
    pixels[16:, 16:] = 0
    return Image.fromarray(pixels)


FORMS = {
    "exif.JPG": (turned(), PICTURE),
    "cmyk.jpeg": (saved(PICTURE.convert("CMYK"), "jpeg", quality=100), PICTURE),
    "palette.Png": (saved(PICTURE.quantize(), "png"), PICTURE),
    "alpha.png": (saved(see_through(), "png"), PICTURE),
    "palette-alpha.gif": (saved(see_through(), "gif"), PICTURE),
    "写真.webp": (saved(PICTURE, "webp", lossless=True), PICTURE),
    "grey.bmp": (saved(GREY, "bmp"), GREY),
    "16-bit.png": (saved(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), "png"), GREY),
    "16-bit.TIF": (saved(Image.fromarray(np.asarray(GREY).astype(">u2") * np.uint16(257)), "tiff"), GREY),
    "float.tiff": (saved(Image.fromarray(np.asarray(GREY) / np.float32(255)), "tiff"), GREY),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_decodes_to_the_picture(name):
    content, expected = FORMS[name]
    np.testing.assert_allclose(to_pixels(content, Framing()).astype(int), expected.convert("RGB"), atol=3)


def test_training_memory_and_prediction_see_the_same_pixels(tmp_path):
    for number, (name, (content, _)) in enumerate(FORMS.items()):
        (tmp_path / "data" / str(number)).mkdir(parents=True)
        (tmp_path / "data" / str(number) / name).write_bytes(content)
    model = tailwise.train(tmp_path / "data", **QUICK | {"epochs": 1})
    from_files, from_memory = model.predict(tmp_path / "data"), model.predict(model._trained.memory.pixels())
    assert [p.top for p in from_files] == [p.top for p in from_memory]
    assert len(from_files) == len(FORMS)


def test_only_the_no_crop_mode_keeps_the_edges():
    wide = np.zeros((8, 32, 3), np.uint8)
    wide[:, :4] = 255
    assert not to_pixels(wide, Framing(image_size=8)).any()
    assert to_pixels(wide, Framing(image_size=8, no_crop=True))[:, 0].min() > 200


def test_a_large_jpeg_is_decoded_at_a_reduced_size(monkeypatch):
    monkeypatch.setattr(pictures, "_square", lambda image, framing: image.size)
    assert to_pixels(saved(PICTURE.resize((1024, 768)), "jpeg"), Framing()) == (128, 96)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an image"),
        (turned()[:-200], "(?i)truncated"),
        (b"P5 13300 13300 255\n", "limit of 175,000,000"),
        (b"P5 99999 99999 255\n", "limit of 175,000,000"),
        (saved(Image.fromarray(np.full((4, 4), 900, np.float32)), "tiff"), "between 0 and 1"),
    ],
    ids=["empty", "truncated", "large", "huge", "float"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_file_that_cannot_be_used_says_why(content, message):
    with pytest.raises(Unreadable, match=message):
        to_pixels(content, Framing())
