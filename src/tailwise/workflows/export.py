"""`tailwise export`: a model as one ONNX file."""

from pathlib import Path
from typing import Any

from tailwise.data.readers import unlabelled
from tailwise.networks.predictor import Decision
from tailwise.settings import Reading
from tailwise.store import onnx_file, sharing
from tailwise.store.trained import Trained


def export(
    trained: Trained, decision: Decision, out: Path, precision: str, check_on: Any, *, reveal: bool, overwrite: bool
) -> None:
    """Unless it may `reveal` the embedding of a class's only photo, it refuses to."""
    if not reveal:
        sharing.check(trained, " If the file may hold that embedding, pass --reveal-single-photos.")
    items = None if check_on is None else unlabelled.items(check_on, Reading())
    onnx_file.write(trained, decision, out, precision, items, overwrite=overwrite)
