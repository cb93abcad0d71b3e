"""An exported model, opened to predict."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.decode import blocks
from tailwise.data.listing import Item
from tailwise.serving.answering import Answering, Decided
from tailwise.serving.runner import Runner
from tailwise.settings import Framing, Reading

FORMAT = 3


class Export(Answering):
    """An ONNX file from `Model.export`. Get one from `tailwise.load`. It predicts as a `Model` does, without PyTorch.

    >>> model.export("model.onnx")
    >>> tailwise.load("model.onnx").predict("photos/hat/000.png")[0].label
    'hat'
    """

    def __init__(self, graph: Path | bytes) -> None:
        name = graph if isinstance(graph, Path) else "The export"
        try:
            self._runner = Runner(graph)
        except Exception as error:  # onnxruntime's kinds of error have no common base
            reason = str(error).partition("\n")[0].rpartition(":")[2].strip(" .")
            raise TailwiseError(f"{name} is not an ONNX file that onnxruntime can open: {reason}.") from error
        about = self._runner.session.get_modelmeta().custom_metadata_map
        try:
            if int(about.get("format", 1)) > FORMAT:
                raise TailwiseError(f"{name} was written by a newer tailwise. Upgrade to open it.")
            self._columns: list[str] = json.loads(about["classes"])
            depth = json.loads(about.get("depth", '{"pixel_range": "full"}'))  # as format 1 read deep images
            self._framing = Framing(**json.loads(about["preprocessing"]), **depth)
            self._has_unknown: bool = json.loads(about.get("has_unknown", "false"))
            self._hidden = float(about.get("hidden", 2.0**-80))  # as format 2 had it
            self._counts: list[int | None] = json.loads(about.get("counts", "null")) or [None] * len(self.classes)
        except (KeyError, ValueError, TypeError) as error:
            raise TailwiseError(f"{name} is not an export of tailwise's: it lacks our metadata.") from error

    def __repr__(self) -> str:
        return f"<tailwise.Export: {len(self.classes)} classes>"

    @property
    def classes(self) -> list[str]:
        """The names of the classes, as the model has them."""
        return self._columns[: len(self._columns) - self._has_unknown]

    def _decided(self, items: Iterable[Item], prior: str | None, *, always_answer: bool) -> Iterator[Decided]:
        _refuse(prior)
        for block in blocks(items, self._framing):
            probabilities, chosen, is_far = self.decide(block.pixels)
            yield Decided(block, probabilities, chosen, is_far & (not always_answer))

    def evaluate(
        self, data: Any, *, prior: None = None, always_answer: bool = False, keep_copies: bool = False, **reading: Any
    ) -> dict[str, Any]:
        """Score labelled images, as `Model.evaluate` does. It cannot leave out those that its model has learnt.

        >>> tailwise.load("model.onnx").evaluate("test-photos")["balanced_accuracy"]
        1.0
        """
        from tailwise.serving import scoring

        def answers(pixels: np.ndarray) -> np.ndarray:
            _, chosen, is_far = self.decide(pixels)
            return np.where(is_far & (not always_answer), -1, chosen)

        _refuse(prior)
        if not keep_copies:
            log.warning("An export cannot tell which images it has learnt. Any among these will flatter it.")
        return scoring.scores(answers, self.classes, self._counts, self._framing, data, Reading.parse(reading))

    def decide(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For pixels of the right size: the probabilities, the chosen classes, and which images are unknown."""
        columns, *label = self._runner(pixels)
        count = len(self.classes)
        is_far = columns[:, count:].sum(1) > 0
        probabilities = columns[:, :count] / np.where(is_far, self._hidden, 1).astype(np.float32)[:, None]
        chosen = label[0] if label else probabilities.argmax(1)
        if label and is_far.any():  # `label` says unknown, and the last column has the chosen class's confidence
            chosen = np.where(is_far, np.abs(probabilities - columns[:, count:]).argmin(1), chosen)
        return probabilities, chosen, is_far


def _refuse(prior: str | None) -> None:
    if prior is not None:
        raise TailwiseError("An export's prior is fixed. Leave out --prior here, and pass it to `tailwise export`.")
