"""Predictions as CSV that is safe to open in a spreadsheet."""

import codecs
import csv
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, TextIO

from tailwise.errors import TailwiseError
from tailwise.progress import log

if TYPE_CHECKING:
    from tailwise.api import Prediction


def _as_text(cell: str | None) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first."""
    cell = (cell or "").encode(errors="backslashreplace").decode()  # a file name need not be valid Unicode
    is_formula = re.match(r"\s*[=+\-@]", cell) and not re.fullmatch(r"[+-]?\d+(\.\d+)?", cell)
    return f"'{cell}" if is_formula else cell


def write(predictions: Iterable["Prediction"], file: TextIO | codecs.StreamWriter, top_k: int) -> None:
    """Write one row per image. It is an error if none of them can be read."""
    writer = csv.writer(file, lineterminator="\n")
    header = ["path", "label", "confidence", "error"]
    header += [f"{column}_{rank}" for rank in range(2, top_k + 1) for column in ("label", "confidence")]
    count = failed = 0
    for count, prediction in enumerate(predictions, 1):
        if count == 1:
            writer.writerow(header)
        top = [cell for label, confidence in prediction.top for cell in (_as_text(label), f"{confidence:.6f}")]
        top = [_as_text(prediction.label), *top[1:]] if top else [""] * (2 * top_k)
        writer.writerow([_as_text(prediction.path), *top[:2], _as_text(prediction.error), *top[2:]])
        failed += prediction.error is not None
    if failed == count:
        raise TailwiseError(f"No image could be read. The last was {prediction.path}: {prediction.error}.")
    if failed:
        log.warning(f"{failed:,} of {count:,} images could not be read; the column 'error' says why.")
