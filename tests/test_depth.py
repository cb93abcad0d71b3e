"""Images of more than 8 bits: their true values, and one range for all of them."""

import io
import json
import struct
import zlib

import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image

import tailwise
from tailwise import TailwiseError
from tailwise.data.images import ranges
from tailwise.data.images.decode import decode
from tailwise.data.images.pictures import deep_values, to_pixels
from tailwise.data.readers import read_splits
from tailwise.settings import Framing, Reading
from tests.helpers import ON_CPU, QUICK, colours

RAMP = np.linspace(0, 1, 64).reshape(8, 8)


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def png(values):
    """Pillow writes no 16-bit colour."""
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[values.shape[2]]
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, kind, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def decoded(*images):
    listing = read_splits((list(images), ["a"] * len(images)), Reading())["all"]
    framing = ranges.fitted(Framing(image_size=8), listing)
    return decode(listing, framing, strict=True)[0].values()[..., 0].astype(int), framing.pixel_range


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("kind", ["<u2", ">u2", "i1", "<i2", ">i2", "<i4", ">i4", "<u4", "<f4", ">f4"])
def test_grey_tiffs_give_the_values_that_tifffile_wrote(kind, compression):
    limits = (-9.5, 300) if "f" in kind else (np.iinfo(kind).min, np.iinfo(kind).max)
    values = np.linspace(*limits, 40).reshape(5, 8).astype(kind)
    assert np.array_equal(deep_values(tiff(values, compression=compression)).values, values)


@pytest.mark.parametrize(
    "encode",
    [
        png,
        tiff,
        lambda values: png(np.dstack([values, np.full(values.shape[:2], 65535)])),
        lambda values: tiff(values, byteorder=">"),
        lambda values: tiff(values, compression="zlib"),
        lambda values: tiff(values, compression="zlib", byteorder=">"),
        lambda values: tiff(values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
        lambda values: b"P6 8 5 65535\n" + values.astype(">u2").tobytes(),
        lambda values: Image.open(io.BytesIO(png(values))),
    ],
)
def test_16_bit_colour_keeps_its_low_bytes(encode, rng):
    values = rng.integers(0, 4096, (5, 8, 3), dtype=np.uint16)
    assert np.array_equal(deep_values(encode(values)).values, values)


def test_16_bit_grey_with_opacity(rng):
    values = rng.integers(0, 4096, (5, 8), dtype=np.uint16)
    assert np.array_equal(deep_values(png(np.dstack([values, values * 0 + 65535]))).values, values)


@pytest.mark.parametrize(
    ("low", "high", "kind"),
    [
        *((0, top, "u2") for top in (255, 1023, 4095, 65535)),
        (0, 255, "i4"),
        (0, 255, "f4"),
        (-1024, 3071, "i2"),
        (29000, 31000, "u2"),
        (-0.5, 0.25, "f4"),
        (0, 0.01, "f4"),
    ],
)
@pytest.mark.parametrize("form", [tiff, np.asarray])
def test_any_range_becomes_0_to_255_and_a_dim_image_stays_dim(low, high, kind, form):
    images = [form((low + share * RAMP * (high - low)).astype(kind)) for share in (1, 0.25)]
    if form is np.asarray and low == -0.5:
        with pytest.raises(TailwiseError, match="normalisation"):
            decoded(*images)
    else:
        np.testing.assert_allclose(decoded(*images)[0], [255 * RAMP, 255 * RAMP / 4], atol=1.01)


def test_white_may_be_zero():
    values = (RAMP * 4095).astype("u2")
    pixels, _ = decoded(tiff(values), tiff(4095 - values, photometric="miniswhite"))
    np.testing.assert_allclose(pixels, [255 * RAMP] * 2, atol=1)


def test_a_hot_pixel_and_a_gap_do_not_set_the_range():
    hot, gap = (RAMP * 4000).astype("u2"), (RAMP * 4000).astype("f4")
    hot[0, 0], gap[0, 0] = 65535, np.nan
    assert decoded(tiff(hot), tiff(gap))[1] == (0, 4095)


def test_ordinary_pictures_are_left_alone_among_deep_ones():
    pixels, _ = decoded((RAMP * 4095).astype("u2"), np.rint(RAMP * 255).astype("u1"), RAMP)
    np.testing.assert_allclose(pixels, [255 * RAMP] * 3, atol=1)


def test_the_range_full_takes_the_high_byte_as_format_1_did():
    values = (RAMP * 4095).astype("u2")
    for content in (tiff(values), tiff(values, photometric="miniswhite"), png(np.dstack([values] * 3))):
        assert np.array_equal(to_pixels(content, Framing(image_size=8, pixel_range="full"))[..., 0], values >> 8)


@pytest.mark.parametrize("recipe", ["frozen", "scratch"])
def test_a_model_keeps_its_range_and_learns_12_bits_as_it_does_8(recipe, frozen, tmp_path):
    def deep(images):
        return [png(np.rint(image * (4095 / 255))) for image in images]

    settings = frozen if recipe == "frozen" else QUICK
    (images, labels), (new, new_labels) = colours({"red": 9, "green": 7}), colours({"blue": 4})
    plain = tailwise.train((images, labels), **settings)
    tailwise.train((deep(images), labels), tmp_path / "model", **settings)
    model = tailwise.load(tmp_path / "model", **ON_CPU)
    assert model.predict(deep(new // 8)) == plain.predict(new // 8)
    for source in (model, plain):  # the second meets its first deep images
        source.extend((deep(new), new_labels), tmp_path / "extended", overwrite=True, **ON_CPU)
        extended = tailwise.load(tmp_path / "extended", **ON_CPU)
        assert extended.settings["pixel_range"] == [0, 4095]
        assert extended.predict(deep(new // 8)) == extended.predict(new // 8)
    if recipe == "frozen":
        model.export(tmp_path / "model.onnx")
        about = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta().custom_metadata_map
        assert json.loads(about["depth"])["pixel_range"] == [0, 4095]


def test_a_range_may_be_given():
    model = tailwise.train((np.stack([RAMP - 1, RAMP]), ["a", "b"]), pixel_range="-1, 1", **QUICK)
    np.testing.assert_allclose(
        model._trained.catalogue.samples.memory.values()[..., 0], [127.5 * RAMP, 127.5 * (RAMP + 1)], atol=1
    )
    with pytest.raises(TailwiseError, match="below the second"):
        tailwise.train((np.stack([RAMP - 1, RAMP]), ["a", "b"]), pixel_range=(1, 1), **QUICK)
