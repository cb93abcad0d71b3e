"""The folder that a run writes to: whether it may, and what there is to resume."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tailwise.engine.checkpoint import Checkpoint
from tailwise.errors import TailwiseError
from tailwise.settings import Reading, Runtime, Settings
from tailwise.store import folder
from tailwise.store.trained import Trained

_MAY_CHANGE = {*Runtime.model_fields, *Reading.model_fields, "evaluate_every"}


@dataclass(frozen=True)
class Destination:
    """Without a `path`, nothing is kept."""

    path: Path | None
    resume: bool = False
    overwrite: bool = False

    @classmethod
    def claim(cls, out: str | os.PathLike[str] | None, *, resume: bool = False, overwrite: bool = False) -> Self:
        """Refuse a place that is taken or cannot be written to. This changes nothing on the disk."""
        if out is None:
            if resume:
                raise TailwiseError("To resume, name the run's folder as `out`.")
            return cls(None)
        path = Path(out).expanduser()
        if path.exists() and not path.is_dir():
            raise TailwiseError(f"{path} is a file; the output must be a folder.")
        try:
            tempfile.TemporaryFile(dir=next(above for above in (path, *path.parents) if above.exists())).close()
        except OSError as error:
            raise TailwiseError(f"Cannot write to {path}: {error.strerror}.") from error
        if not (resume or overwrite) and any(not entry.name.startswith(".") for entry in path.glob("*")):
            if (path / folder.CHECKPOINT).exists() or any(path.glob(f"*/{folder.CHECKPOINT}")):
                raise TailwiseError(f"{path} holds an unfinished run. Pass --resume, or --overwrite to start again.")
            raise TailwiseError(f"{path} is not empty. Choose another folder, or pass --overwrite.")
        return cls(path, resume, overwrite)

    def finished(self, run: Mapping[str, Any]) -> Trained | None:
        """The model here, if we are resuming and this very run has made it already."""
        if self.path is None or not self.resume or (self.path / folder.CHECKPOINT).exists():
            return None
        if not (self.path / folder.MANIFEST).exists():
            return None
        trained = folder.read(self.path)
        difference = _difference(trained.run, run)
        if difference and not self.overwrite:
            raise TailwiseError(f"Cannot resume: the model in {self.path} {difference}.")
        return None if difference or not trained.records.metrics else trained

    def checkpoint(self, run: dict[str, Any]) -> Checkpoint:
        """The checkpoint to go on from, which is empty unless we are resuming."""
        path = self.path and self.path / folder.CHECKPOINT
        if path is None or not self.resume or not path.exists():
            return Checkpoint(path, run)
        checkpoint = Checkpoint.read(path)
        if difference := _difference(checkpoint.run, run):
            raise TailwiseError(f"Cannot resume: the run in {self.path} {difference}.")
        return checkpoint


def _difference(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    before = Settings().model_dump(mode="json") | stored["settings"]
    for name, value in wanted["settings"].items():
        if name not in _MAY_CHANGE and before.get(name, value) != value:
            return f"has {name}={before[name]!r}, not {value!r}"
    if stored["data"] != wanted["data"]:
        return "learnt from other images"
    return "started from another model" if stored["parent"] != wanted["parent"] else None
