"""An exported model, opened to predict."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.images.decode import blocks
from tailwise.data.listing import Item, Listing
from tailwise.data.readers import for_scoring, matched
from tailwise.metrics.scores import Scores
from tailwise.serving.answering import Answering, Decided, Labels
from tailwise.serving.runner import Runner
from tailwise.settings import Framing, Reading

FORMAT = 3


class Export(Answering):
    """An ONNX file from `Model.export`. Get one from `tailwise.load`. It predicts as a `Model` does, without PyTorch.

    >>> model.export("model.onnx")
    >>> tailwise.load("model.onnx").predict("photos/hat/000.png")[0].label
    'hat'
    """

    def __init__(self, graph: Path | bytes, upgrade: Callable[[Mapping[str, str]], dict[str, str]] = dict) -> None:
        name = graph if isinstance(graph, Path) else "The export"
        try:
            self._runner = Runner(graph)
        except Exception as error:  # onnxruntime's kinds of error have no common base
            reason = str(error).partition("\n")[0].rpartition(":")[2].strip(" .")
            raise TailwiseError(f"{name} is not an ONNX file that onnxruntime can open: {reason}.") from error
        about = upgrade(self._runner.session.get_modelmeta().custom_metadata_map)
        try:
            if int(about["format"]) > FORMAT:
                raise TailwiseError(f"{name} was written by a newer tailwise. Upgrade to open it.")
            self._columns: list[str] = json.loads(about["classes"])
            self._framing = Framing(**json.loads(about["preprocessing"]), **json.loads(about["depth"]))
            self._has_unknown: bool = json.loads(about["has_unknown"])
            self._hidden = float(about["hidden"])
            self._counts: list[int | None] = json.loads(about["counts"]) or [None] * len(self.classes)
        except (KeyError, ValueError, TypeError) as error:
            raise TailwiseError(f"{name} is not an export of tailwise's: it lacks our metadata.") from error

    def __repr__(self) -> str:
        return f"<tailwise.Export: {len(self.classes)} classes>"

    @property
    def classes(self) -> list[str]:
        """The names of the classes, as the model has them."""
        return self._columns[: len(self._columns) - self._has_unknown]

    @property
    def has_several_labels(self) -> bool:
        """Whether it gives an image any number of its classes, and not just one."""
        return any(output.name == "labels" for output in self._runner.session.get_outputs())

    def _decided(self, items: Iterable[Item], prior: str | None, *, always_answer: bool) -> Iterator[Decided]:
        _refuse(prior)
        for block in blocks(items, self._framing):
            probabilities, chosen, is_far = self.decide(block.pixels)
            yield Decided(block, probabilities, chosen, is_far & (not always_answer))

    def evaluate(
        self,
        data: Any,
        *,
        prior: str | None = None,
        always_answer: bool = False,
        keep_copies: bool = False,
        **reading: Any,
    ) -> Scores:
        """Score labelled images, as `Model.evaluate` does. It cannot leave out those that its model has learnt.

        >>> tailwise.load("model.onnx").evaluate("test-photos")["balanced_accuracy"]
        1.0
        """
        from tailwise.serving import scoring

        _refuse(prior)
        options = Reading.parse(reading | {"several_labels": self.has_several_labels})
        listing, others = matched(for_scoring(data, options, self.classes, needs_groups=True), self.classes, options)
        if not keep_copies:
            log.warning("An export cannot tell which images it has learnt. Any among these will flatter it.")
        found = self._labels(listing, options, always_answer=always_answer)
        return (scoring.of_tags if self.has_several_labels else scoring.scores)(
            found, self.classes, self._counts, others
        )

    def _labels(self, listing: Listing, reading: Reading, *, always_answer: bool = False) -> Labels:
        from tailwise.serving import scoring

        def answers(pixels: np.ndarray) -> tuple[np.ndarray, ...]:
            probabilities, chosen, is_far = self.decide(pixels)
            is_far = is_far & (not always_answer)
            return (
                (probabilities, chosen & ~is_far[:, None], is_far)
                if chosen.ndim == 2
                else (np.where(is_far, -1, chosen),)
            )

        return scoring.labels(answers, self._framing, listing, reading)

    def info(self) -> dict[str, Any]:
        """Its "classes" and its "encoder". An export holds no history."""
        classes = [{"name": name, "images": count} for name, count in zip(self.classes, self._counts, strict=True)]
        return {"kind": "export", "classes": classes, "encoder": {"image_size": self._framing.image_size}}

    def decide(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For pixels of the right size: the probabilities, the chosen classes, and which images are unknown."""
        columns, *label = self._runner(pixels)
        if len(label) == 2:
            return columns, label[0], label[1]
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
