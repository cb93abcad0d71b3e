"""Bands, DICOM and colour spaces give the pixels that their own libraries and standards say."""

import io

import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import Image, ImageCms

import tailwise
from tailwise.data.images.depth import Unreadable
from tailwise.data.images.pictures import to_picture
from tailwise.settings import Framing

BANDS = np.random.default_rng(0).integers(1, 255, (12, 10, 5), dtype=np.uint8)


def pixels(content, **framing):
    return np.asarray(to_picture(content, Framing.parse(framing)))


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        lambda values: tiff(values[..., :4], photometric="rgb", extrasamples=["unassalpha"], compression="lzw"),
        lambda values: tiff(values[..., :4], photometric="rgb", extrasamples=["unspecified"]),
        lambda values: tiff(values, photometric="minisblack", planarconfig="contig"),
        lambda values: tiff(np.moveaxis(values, 2, 0), photometric="minisblack", planarconfig="separate"),
        lambda values: tiff(np.moveaxis(values, 2, 0), imagej=True, metadata={"axes": "CYX"}),
        lambda values: tiff(np.moveaxis(values, 2, 0), ome=True, metadata={"axes": "CYX"}),
    ],
)
def test_further_bands_are_data_and_can_be_chosen(write, deep):
    content, scale = (write(BANDS.astype(np.uint16) * 16), {"pixel_range": (0, 4080)}) if deep else (write(BANDS), {})
    assert np.array_equal(pixels(content, **scale), BANDS[..., :3])
    assert np.array_equal(pixels(content, channels="4,1,2", **scale), BANDS[..., [3, 0, 1]])
    assert np.array_equal(pixels(content, channels=4, **scale), BANDS[..., [3, 3, 3]])
    with pytest.raises(Unreadable, match="asks for band 6"):
        pixels(content, channels=6, **scale)


def test_true_opacity_is_still_laid_on_white():
    cut_out = np.dstack([BANDS[..., :3], np.uint8(255) * (BANDS[..., 3] > 99)])
    assert np.array_equal(pixels(tiff(cut_out, photometric="rgb")), np.where(cut_out[..., 3:], BANDS[..., :3], 255))


def test_a_model_and_its_export_keep_the_choice_of_bands(frozen, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(24):
        (folder := tmp_path / "set" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        values = rng.integers(0, 900, (8, 8, 5), dtype=np.uint16) + np.uint16([0, 0, 0, 0, 2000 * (number % 2)])
        tifffile.imwrite(folder / f"{number}.tif", values, photometric="minisblack", planarconfig="contig")
    tailwise.train(tmp_path / "set", channels="5,1", **frozen).export(tmp_path / "a.onnx")
    assert tailwise.load(tmp_path / "a.onnx").evaluate(tmp_path / "set", always_answer=True)["accuracy"] == 1


def dicom(values, kind="MONOCHROME2", **tags):
    about = pydicom.Dataset()
    about.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    about.set_pixel_data(values, kind, 8 * values.itemsize)
    about.update(tags)
    about.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def test_dicom_is_rescaled_and_monochrome1_turned_over(tmp_path):
    grey = BANDS[..., 0]
    stored = dicom(grey.astype(np.uint16) * 2, RescaleSlope=2, RescaleIntercept=-1000)
    assert np.array_equal(pixels(stored, pixel_range=(-1000, 20))[..., 0], grey)
    assert np.array_equal(pixels(dicom(grey, "MONOCHROME1"))[..., 0], 255 - grey)
    assert np.array_equal(pixels(dicom(BANDS[..., :3].copy(), "RGB")), BANDS[..., :3])
    for name in ("a/1.dcm", "a/IM0002", "b/1.2.840.3"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(stored)
    (tmp_path / "b/cut.dcm").write_bytes(stored[:-50])
    found = tailwise.inspect(tmp_path)
    assert found["splits"]["all"]["classes"] == {"a": 2, "b": 1} and len(found["unreadable"]) == 1


def test_a_colour_profile_is_applied():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")  # red for blue
    for own, expected in {
        swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be")): BANDS[..., 2::-1],
        profile: BANDS[..., :3],
        b"damaged": BANDS[..., :3],
    }.items():
        Image.fromarray(BANDS[..., :3]).save(file := io.BytesIO(), "png", icc_profile=own)
        assert np.abs(pixels(file.getvalue()).astype(int) - expected).max() <= 1


@pytest.mark.parametrize(("transfer", "signals"), [(16, (0.38, 0.58)), (18, (0.38, 0.75))])
def test_hdr_grey_and_white_come_out_as_in_bt_2408(transfer, signals):
    """A grey card has 26 nits there, and paper 203."""
    values = np.repeat(np.rint(np.array(signals) * 65535).astype(np.uint16), 3 * 64 * 32)
    photo, file = pillow_heif.from_bytes("RGB;16", (64, 64), values.tobytes()), io.BytesIO()
    photo.save(
        file, quality=-1, chroma=444, color_primaries=9, transfer_characteristics=transfer, matrix_coefficients=9
    )
    grey, white = pixels(file.getvalue())[[8, 56], 8].mean(1)
    assert grey == pytest.approx(255 * (1.055 * (26 / 203) ** (1 / 2.4) - 0.055), abs=3) and white > 245
