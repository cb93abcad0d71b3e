"""Every way of storing one picture gives the same pixels."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

import tailwise
from tailwise.data.images import pictures
from tailwise.data.images.decode import blocks
from tailwise.data.images.depth import Unreadable
from tailwise.data.images.pictures import to_pixels
from tailwise.data.listing import Item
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


def mistyped():
    """Turned, and with a resolution that is text where a fraction belongs."""
    tags = struct.pack("<H" + "HHIHH" + "HHI4s" + "I", 2, 0x0112, 3, 1, 6, 0, 0x011A, 2, 3, b"72", 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + tags
    return saved(PICTURE.rotate(90), "jpeg", exif=exif, quality=100, subsampling=0)


def see_through():
    pixels = np.dstack([PIXELS, np.full((32, 32), 255, np.uint8)])
    pixels[16:, 16:] = 0
    return Image.fromarray(pixels)


FORMS = {
    "exif.JPG": (turned(), PICTURE),
    "mistyped.jpg": (mistyped(), PICTURE),
    "phone.HEIC": (saved(PICTURE, "heif", quality=-1, chroma=444), PICTURE),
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
    model = tailwise.train(tmp_path / "data", **QUICK | {"epochs": 1, "keep_copies": True})
    from_files, from_memory = (
        model.predict(tmp_path / "data"),
        model.predict(model._trained.catalogue.samples.memory.values()),
    )
    assert [p.top for p in from_files] == [p.top for p in from_memory]
    assert len(from_files) == len(FORMS)


def test_only_the_no_crop_mode_keeps_the_edges():
    wide = np.zeros((8, 32, 3), np.uint8)
    wide[:, :4] = 255
    assert not to_pixels(wide, Framing(image_size=8)).any()
    assert to_pixels(wide, Framing(image_size=8, no_crop=True))[:, 0].min() > 200


def test_a_large_jpeg_is_decoded_at_a_reduced_size(monkeypatch):
    monkeypatch.setattr(pictures, "squared", lambda image, framing: image.size)
    assert to_pixels(saved(PICTURE.resize((1024, 768)), "jpeg"), Framing()) == (128, 96)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an image"),
        (turned()[:-200], "(?i)truncated"),
        (b"P5 13300 13300 255\n", "limit of 175,000,000"),
        (b"P5 99999 99999 255\n", "limit of 175,000,000"),
        (saved(Image.fromarray(np.full((4, 4), 900, np.float32)), "tiff"), "between 0 and 1"),
        (saved(Image.fromarray(np.full((4, 4), 900, np.uint16)), "png"), "Convert it to 8 bits"),
        (saved(PICTURE, "avif").partition(b"mdat")[0] + b"mdat" + bytes(400), "."),
        (saved(PICTURE, "heif")[:-40], "."),
        (Image.open(io.BytesIO(turned()[:-30])), "(?i)truncated"),
    ],
    ids=["empty", "truncated", "large", "huge", "float", "12-bit", "avif", "heic", "in-memory"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_file_that_cannot_be_used_says_why(content, message):
    with pytest.raises(Unreadable, match=message):
        to_pixels(content, Framing())


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["png", "tiff", "webp"])
def test_every_orientation_is_turned_as_pillow_turns_it(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(PICTURE, kind, exif=exif, lossless=True)
    assert np.array_equal(to_pixels(content, Framing()), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


def test_a_tiff_of_several_pages_is_mentioned_once(caplog):
    stack = saved(PICTURE, "tiff", save_all=True, append_images=[GREY])
    (block,) = blocks([Item("a.tif", stack), Item("b.tif", stack)], Framing())
    assert np.array_equal(block.pixels, [PIXELS, PIXELS])
    assert caplog.text.count(".tif: it has several pages, and only the first is used") == 1
