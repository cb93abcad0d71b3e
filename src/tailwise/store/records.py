"""What a run leaves for people to read. A model works without any of it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import tomli_w

from tailwise.common.progress import log

METRICS, HISTORY, MISTAKES, REPORT = "metrics.json", "history.jsonl", "mistakes.jsonl", "report.html"
DOUBTS, RECIPE = "doubts.jsonl", "chosen-recipe.toml"  # the last is never deleted, since a run may be using it
RECORDS = (METRICS, HISTORY, MISTAKES, DOUBTS, REPORT)


class Damaged(ValueError):
    """A saved file that is not as tailwise wrote it."""


@dataclass(frozen=True)
class Records:
    metrics: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)  # one record for each epoch
    mistakes: list[dict[str, Any]] = field(default_factory=list)  # the most confident ones, with thumbnails
    doubts: list[dict[str, Any]] = field(default_factory=list)  # the start of a review, likewise

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls._of(folder, parse)

    @classmethod
    def salvage(cls, folder: Path) -> Self:
        """Without the files that are damaged, which are named."""

        def attempt(path: Path) -> list[dict[str, Any]]:
            try:
                return parse(path)
            except (Damaged, OSError) as error:
                log.warning(f"A record in {folder} is damaged, which does not harm the model: {error}.")
                return []

        return cls._of(folder, attempt)

    @classmethod
    def _of(cls, folder: Path, read: Callable[[Path], list[dict[str, Any]]]) -> Self:
        paths = (folder / name for name in (METRICS, HISTORY, MISTAKES, DOUBTS))
        metrics, *lines = (read(path) if path.exists() else [] for path in paths)
        return cls(metrics[0] if metrics else {}, *lines)

    def files(self) -> dict[str, bytes]:
        lines = {HISTORY: self.history, MISTAKES: self.mistakes, DOUBTS: self.doubts}
        texts = {METRICS: as_json(self.metrics)}
        if choice := self.metrics.get("choice"):
            texts[RECIPE] = tomli_w.dumps(choice["recipe"]).encode()
        return texts | {name: "".join(json.dumps(row) + "\n" for row in rows).encode() for name, rows in lines.items()}


def as_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()


def parse(path: Path) -> list[dict[str, Any]]:
    """The one object in a JSON file, or the object on each line of a JSON Lines file."""
    content = path.read_bytes()
    try:
        objects = [json.loads(text) for text in (content.splitlines() if path.suffix == ".jsonl" else [content])]
    except ValueError as error:
        raise Damaged(f"{path.name} is not valid JSON") from error
    if not all(isinstance(value, dict) for value in objects):
        raise Damaged(f"{path.name} does not hold a JSON object")
    return objects
