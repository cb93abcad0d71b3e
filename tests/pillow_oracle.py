"""The 22 operations on one Pillow image: what the tensor versions are tested, and timed, against."""

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps


def _affine(image, *matrix):
    return image.transform(image.size, Image.Transform.AFFINE, matrix)


def _resize_crop(image, scale):
    width, height = image.size
    larger = image.resize((int(width * scale), int(height * scale)), Image.Resampling.LANCZOS)
    left, top = larger.width // 2 - width // 2, larger.height // 2 - height // 2
    return larger.crop((left, top, left + width, top + height))


def _enhance(kind):
    return lambda image, s, sign: kind(image).enhance(0.1 + 0.06 * s)


PILLOW = {
    "flip": lambda image, s, sign: ImageOps.flip(image),
    "mirror": lambda image, s, sign: ImageOps.mirror(image),
    "edge-enhance": lambda image, s, sign: image.filter(ImageFilter.EDGE_ENHANCE),
    "detail": lambda image, s, sign: image.filter(ImageFilter.DETAIL),
    "smooth": lambda image, s, sign: image.filter(ImageFilter.SMOOTH),
    "auto-contrast": lambda image, s, sign: ImageOps.autocontrast(image),
    "equalize": lambda image, s, sign: ImageOps.equalize(image),
    "invert": lambda image, s, sign: ImageOps.invert(image),
    "gaussian-blur": lambda image, s, sign: image.filter(ImageFilter.GaussianBlur(s / 15)),
    "resize-crop": lambda image, s, sign: _resize_crop(image, 1 + s / 60),
    "rotate": lambda image, s, sign: image.rotate(sign * s),
    "posterize": lambda image, s, sign: ImageOps.posterize(image, max(1, 4 * s // 30)),
    "solarize": lambda image, s, sign: ImageOps.solarize(image, 256 * s / 30),
    "solarize-add": lambda image, s, sign: ImageOps.solarize(image.point(lambda x: min(255, x + 11 * s // 3)), 128),
    "color": _enhance(ImageEnhance.Color),
    "contrast": _enhance(ImageEnhance.Contrast),
    "brightness": _enhance(ImageEnhance.Brightness),
    "sharpness": _enhance(ImageEnhance.Sharpness),
    "shear-x": lambda image, s, sign: _affine(image, 1, sign * s / 100, 0, 0, 1, 0),
    "shear-y": lambda image, s, sign: _affine(image, 1, 0, 0, sign * s / 100, 1, 0),
    "translate-x": lambda image, s, sign: _affine(image, 1, 0, sign * 10 * s / 3, 0, 1, 0),
    "translate-y": lambda image, s, sign: _affine(image, 1, 0, 0, 0, 1, sign * 10 * s / 3),
}


def truncating_blend(first, second, share):
    """`Image.blend` as it was when the papers were written. Newer releases round, and we keep to the papers."""
    base, other = (np.asarray(image, np.float32) for image in (first, second))
    return Image.fromarray((base + np.float32(share) * (other - base)).clip(0, 255).astype(np.uint8))
