"""The state of an unfinished phase, in one safetensors file that is replaced atomically."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from tailwise.common import files, ranks
from tailwise.common.errors import TailwiseError

FORMAT = 3
Stored = tuple[dict[str, str], dict[str, Tensor]]  # a file's metadata and its tensors


def on_host(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A copy of `state` as safetensors needs it: on the CPU, in the default layout."""
    return {name: value.detach().to("cpu", copy=True).contiguous() for name, value in state.items()}


def checksum(about: Mapping[str, str], tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(f"{about['run']} {about['history']}".encode())
    for name, value in sorted(tensors.items()):
        digest.update(f"{name} {value.dtype} {value.shape}".encode())
        digest.update(value.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


@dataclass
class Checkpoint:
    """Holds the latest state of every stage so far, and a record of every epoch.

    There is no random state to keep, since each epoch seeds itself. Without a `path`, nothing is written.
    """

    path: Path | None
    run: dict[str, Any]  # what a resumed run must share with this one
    history: list[dict[str, Any]] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, upgrade: Callable[[Stored], Stored] = lambda stored: stored) -> Self:
        try:
            with safetensors.safe_open(path, "pt") as file:
                about = file.metadata() or {}
            if int(about["format"]) > FORMAT:
                raise TailwiseError(f"{path} was written by a newer tailwise. Upgrade to resume it.")
            about, tensors = upgrade((about, safetensors.torch.load(path.read_bytes())))
            if about["checksum"] != checksum(about, tensors):
                raise ValueError
            return cls(path, json.loads(about["run"]), json.loads(about["history"]), tensors)
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise TailwiseError(
                f"The checkpoint {path} is damaged. To start again, pass --overwrite for --resume."
            ) from error

    def epochs_done(self, stage: int) -> int:
        return sum(record["stage"] == stage for record in self.history)

    def state(self, stage: int) -> dict[str, Tensor]:
        prefix = f"{stage}/"
        return {name.removeprefix(prefix): value for name, value in self.tensors.items() if name.startswith(prefix)}

    def note(self, stage: int, record: Mapping[str, Any]) -> None:
        """An epoch that is written with a later one."""
        self.history.append({"stage": stage, **record})

    def save(self, stage: int, state: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
        self.note(stage, record)
        if self.path is not None and ranks.writes():
            self.tensors |= {f"{stage}/{name}": value for name, value in on_host(state).items()}
            about = {"format": str(FORMAT), "run": json.dumps(self.run), "history": json.dumps(self.history)}
            about["checksum"] = checksum(about, self.tensors)
            files.write(self.path, safetensors.torch.save(self.tensors, about))
