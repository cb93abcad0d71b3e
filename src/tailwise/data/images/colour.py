"""Bringing a picture to sRGB, as a backbone's training images were: from an ICC profile, or from HEIF's colour tags."""

import io
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageCms

# Code points of ITU-T H.273. Each matrix leads from linear light in those primaries to sRGB's.
_PQ, _HLG = 16, 18
_PRIMARIES = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],  # BT.2020
    12: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],  # Display P3
}
_WHITE_NITS, _KNEE = 203, 0.8  # paper white in BT.2408; and the share of it above which highlights are compressed


def in_srgb(picture: Image.Image, about: Mapping[Any, Any]) -> Image.Image:
    """`about` is the file's `info`. Greys, and a profile that is damaged or for other channels, are left alone."""
    if picture.mode not in ("RGB", "RGBA", "CMYK"):
        return picture
    tags = about.get("nclx_profile") or {}
    primaries, transfer = tags.get("color_primaries"), tags.get("transfer_characteristics")
    if isinstance(profile := about.get("icc_profile"), bytes) and profile and transfer not in (_PQ, _HLG):
        transform = _transform(profile, picture.mode)
        return transform.apply(picture) if transform else picture
    if primaries not in _PRIMARIES and transfer not in (_PQ, _HLG):
        return picture
    values = np.array(picture)
    for rows in np.array_split(values, 1 + values.size // 2**22):
        rows[..., :3] = _by_tags(rows[..., :3], primaries, transfer)
    return Image.fromarray(values)


@lru_cache(32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in (own.profile.profile_description or "").lower():
            return None
        target, flags = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE  # so that threads can share it
        return ImageCms.buildTransform(own, target, mode, "RGB" if mode == "CMYK" else mode, flags=flags)
    except (OSError, ImageCms.PyCMSError):
        return None


def _by_tags(values: np.ndarray, primaries: int | None, transfer: int | None) -> np.ndarray:
    light = _light(np.linspace(0, 1, 256), transfer).astype(np.float32)[values]
    if transfer == _HLG:  # as a display of 1,000 nits shows it (BT.2100)
        light *= (light @ np.array([0.2627, 0.6780, 0.0593], np.float32))[..., None] ** 0.2 * (1000 / _WHITE_NITS)
    if primaries in _PRIMARIES:
        light = light @ np.array(_PRIMARIES[primaries], np.float32).T
    if transfer in (_PQ, _HLG):
        light = np.where(light > _KNEE, _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE)), light)
    light = light.clip(0, 1)
    return np.rint(255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055))


def _light(signal: np.ndarray, transfer: int | None) -> np.ndarray:
    if transfer == _PQ:  # SMPTE ST 2084
        power = signal ** (1 / 78.84375)
        return ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610) * 10_000 / _WHITE_NITS
    if transfer == _HLG:
        return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
