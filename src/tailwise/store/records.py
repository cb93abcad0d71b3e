"""What a run leaves for people to read. A model works without any of it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

METRICS, HISTORY, MISTAKES, REPORT = "metrics.json", "history.jsonl", "mistakes.jsonl", "report.html"


@dataclass(frozen=True)
class Records:
    metrics: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)  # one record for each epoch
    mistakes: list[dict[str, Any]] = field(default_factory=list)  # the most confident ones, with thumbnails

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Raises ValueError for a damaged file."""
        paths = (folder / name for name in (METRICS, HISTORY, MISTAKES))
        metrics, history, mistakes = (parse(path) if path.exists() else [] for path in paths)
        return cls(metrics[0] if metrics else {}, history, mistakes)

    def files(self) -> dict[str, bytes]:
        lines = {HISTORY: self.history, MISTAKES: self.mistakes}
        return {METRICS: as_json(self.metrics)} | {
            name: "".join(json.dumps(row) + "\n" for row in rows).encode() for name, rows in lines.items()
        }


def as_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()


def parse(path: Path) -> list[dict[str, Any]]:
    """The one object in a JSON file, or the object on each line of a JSON Lines file."""
    content = path.read_bytes()
    try:
        objects = [json.loads(text) for text in (content.splitlines() if path.suffix == ".jsonl" else [content])]
    except ValueError as error:
        raise ValueError(f"{path.name} is not valid JSON") from error
    if not all(isinstance(value, dict) for value in objects):
        raise ValueError(f"{path.name} does not hold a JSON object")
    return objects
