"""A tour on scikit-learn's digits, which need no download: train on a long tail, then add classes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from tailwise.data.cuts import long_tail_counts
from tailwise.model import Model, train
from tailwise.serving.answering import Prediction
from tailwise.store.destination import claim

KNOWN, ADDED = "01234567", "89"
_TEST_IMAGES, _ADDED_IMAGES = 50, 40
_SETTINGS: dict[str, Any] = {
    "recipe": "cifar-lt",
    "image_size": 8,
    "epochs": 30,
    "batch_size": 32,
    "learning_rate": 0.02,
    "rate_drop": 0.1,
    "evaluate_every": 0,
    # A mirrored digit is no longer that digit, and the shifts are too large for 8 pixels.
    "skip_operations": ["mirror", "flip", "translate-x", "translate-y"],
}
_EXTENDING: dict[str, Any] = {"epochs": 15, "learning_rate": 0.01}


@dataclass(frozen=True)
class Tour:
    trained: dict[str, Model]
    extended: dict[str, Model]
    predictions: list[Prediction]


def tour(out: Path, *, overwrite: bool = False) -> Tour:
    """Write the digits to `out` as class folders, and the models beside them."""
    with claim(out, overwrite=overwrite):
        return _tour(out, overwrite)


def _tour(out: Path, overwrite: bool) -> Tour:
    _write_digits(out)
    first, later = out / "digits", out / "new-digits"
    common = {"overwrite": overwrite, **_SETTINGS}
    plain = train(first, method="ce", **_SETTINGS)
    model = train(first, out / "model", method="balanced-softmax", augment="curriculum", **common)
    naive = model.extend(later, method="naive", **_EXTENDING)
    extended = model.extend(later, out / "extended", overwrite=overwrite, **_EXTENDING)
    return Tour(
        {"cross-entropy": plain, "Balanced Softmax + curriculum": model},
        {"naive fine-tuning": naive, "Gradient Reweighting": extended},
        extended.predict([min((later / "test" / digit).iterdir()) for digit in "079"]),
    )


def _write_digits(out: Path) -> None:
    digits = load_digits()
    sizes = long_tail_counts(120, len(KNOWN), 40) + [_ADDED_IMAGES] * len(ADDED)
    for digit, size in zip(KNOWN + ADDED, sizes, strict=True):
        rows = np.random.default_rng(0).permutation(np.flatnonzero(digits.target == int(digit)))
        test, training = rows[:_TEST_IMAGES], rows[_TEST_IMAGES:][:size]
        splits = {"digits/train": training, "digits/test": test} if digit in KNOWN else {"new-digits/train": training}
        for split, chosen in (splits | {"new-digits/test": test}).items():
            folder = out / split / digit
            folder.mkdir(parents=True, exist_ok=True)
            for row in chosen:
                Image.fromarray((digits.images[row] * 255 / 16).astype(np.uint8)).save(folder / f"{row:04}.png")
