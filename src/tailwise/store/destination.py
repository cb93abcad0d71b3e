"""The folder that a run writes to: whether it may, and what there is to resume."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from tailwise.common import files, ranks
from tailwise.common.errors import TailwiseError
from tailwise.engine.checkpoint import Checkpoint
from tailwise.settings import Reading, Runtime
from tailwise.store import folder
from tailwise.store.migrations.runs import upgraded_checkpoint
from tailwise.store.trained import Trained

PHASES = "phase-[0-9]*"
_LOCK = ".tailwise.lock"
_MAY_CHANGE = {*Runtime.model_fields, *Reading.model_fields, "evaluate_every", "always_answer"}


def check_folder(path: Path) -> None:
    """Refuse a place where no folder can be written."""
    nearest = next(above for above in (path, *path.parents) if above.exists())
    if not nearest.is_dir():
        raise TailwiseError(f"{nearest} is a file; the output must be a folder.")
    files.check_writable(nearest)


@contextmanager
def claim(
    out: str | os.PathLike[str] | None, *, resume: bool = False, overwrite: bool = False, stream: bool = False
) -> Iterator["Destination"]:
    """Be the one writer to `out`, unless it is taken. If the block writes nothing, no folder is left behind."""
    if out is None:
        if resume:
            raise TailwiseError("To resume, name the run's folder as `out`.")
        yield Destination(None)
        return
    path = Path(out).expanduser()
    check_folder(path)
    with ExitStack() as stack:
        if ranks.writes():
            stack.callback(_remove_if_empty, [above for above in (path, *path.parents) if not above.exists()])
            try:
                stack.enter_context(files.locked(path / _LOCK))
            except filelock.Timeout:
                raise TailwiseError(
                    f"Another run is writing to {path}. Wait for it, or choose another folder."
                ) from None
            files.sweep(path)
        if not overwrite:
            _check_vacant(path, resume, f"{PHASES}/" * stream)
        yield Destination(path, resume, overwrite)


def _remove_if_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for path in folders:
            path.rmdir()


def _check_vacant(path: Path, resume: bool, below: str) -> None:
    is_unfinished, has_model = (any(path.glob(below + name)) for name in (folder.CHECKPOINT, folder.MANIFEST))
    contents = {entry.name for entry in path.glob("[!.]*")}
    if resume:
        # Before its first checkpoint, a run has at most begun to log.
        if not (is_unfinished or has_model or contents <= {"tensorboard", "phase-01"}):
            raise TailwiseError(f"{path} holds no run to resume, and is not empty. Choose another folder.")
    elif is_unfinished:
        raise TailwiseError(f"{path} holds an unfinished run. Pass --resume, or --overwrite to start again.")
    elif contents:
        raise TailwiseError(f"{path} is not empty. Choose another folder, or pass --overwrite.")


@dataclass(frozen=True)
class Destination:
    """Without a `path`, nothing is kept."""

    path: Path | None
    resume: bool = False
    overwrite: bool = False

    def begun_run(self) -> dict[str, Any] | None:
        """The run that is being resumed, if there is one."""
        if self.path is None or not self.resume:
            return None
        if (self.path / folder.CHECKPOINT).exists():
            return Checkpoint.read(self.path / folder.CHECKPOINT, upgraded_checkpoint).run
        if self.overwrite or not (self.path / folder.MANIFEST).exists():
            return None
        return folder.read(self.path).run

    def begun(self) -> dict[str, Any] | None:
        """Its settings."""
        return (self.begun_run() or {}).get("settings")

    def finished(self, run: Mapping[str, Any]) -> Trained | None:
        """The model here, if we are resuming and this very run has made it already."""
        if self.path is None or not self.resume or (self.path / folder.CHECKPOINT).exists():
            return None
        if not (self.path / folder.MANIFEST).exists():
            return None
        trained = folder.read(self.path)
        difference = _difference(trained.run | {"data": trained.run["data"] or trained.catalogue.samples.digest()}, run)
        if difference and not self.overwrite:
            raise TailwiseError(f"Cannot resume: the model in {self.path} {difference}.")
        return None if difference or not trained.records.metrics else trained

    def checkpoint(self, run: dict[str, Any]) -> Checkpoint:
        """The checkpoint to go on from, which is empty unless we are resuming."""
        path = self.path and self.path / folder.CHECKPOINT
        if path is None or not self.resume or not path.exists():
            return Checkpoint(path, run)
        checkpoint = Checkpoint.read(path, upgraded_checkpoint)
        if difference := _difference(checkpoint.run, run):
            raise TailwiseError(f"Cannot resume: the run in {self.path} {difference}.")
        return checkpoint if checkpoint.run["data"] else Checkpoint(path, run)  # it cannot vouch for its data


def _difference(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    before = stored["settings"]
    for name, value in wanted["settings"].items():
        if name not in _MAY_CHANGE and before.get(name, value) != value:
            return f"has {name}={before[name]!r}, not {value!r}"
    if stored["data"] not in (None, wanted["data"]):
        return "learnt from other images"
    return "started from another model" if stored["parent"] != wanted["parent"] else None
