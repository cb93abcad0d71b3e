"""Writing and reading a model's folder.

Tensor files are named after their content, and model.json says which ones count. Replacing that one file
therefore switches from one whole model to another, and nothing else in the folder is touched.
"""

import hashlib
import json
import re
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
import safetensors.torch
from pydantic import BaseModel, Field, StringConstraints, ValidationError

from tailwise import files
from tailwise._version import __version__
from tailwise.data.imageset import ImageSet
from tailwise.engine.checkpoint import on_host
from tailwise.errors import TailwiseError
from tailwise.networks.classifier import Classifier
from tailwise.settings import Architecture
from tailwise.store.trained import Trained

FORMAT = 1
MANIFEST, METRICS, HISTORY, CHECKPOINT = (
    "model.json",
    "metrics.json",
    "history.jsonl",
    "checkpoint.safetensors",
)
_TENSOR_FILE = r"^(weights|memory)-[0-9a-f]{16}\.safetensors$"


class _Class(BaseModel):
    name: str
    count: int = Field(ge=0)
    level: int = Field(ge=0, le=30)


class _Run(BaseModel):
    settings: dict[str, Any]
    data: str
    parent: str | None


class _Manifest(BaseModel):
    format: int
    versions: dict[str, str]
    architecture: Architecture
    phases: int = Field(ge=1)
    weights: Annotated[str, StringConstraints(pattern=_TENSOR_FILE)]
    memory: Annotated[str, StringConstraints(pattern=_TENSOR_FILE)]
    run: _Run
    classes: list[_Class]


def versions() -> dict[str, str]:
    return {"tailwise": __version__} | {name: version(name) for name in ("torch", "numpy", "pillow")}


def as_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def weights_of(trained: Trained) -> bytes:
    return safetensors.torch.save(on_host(trained.network.state_dict()))


def write(trained: Trained, folder: Path) -> None:
    memory = safetensors.numpy.save({"images": trained.memory.pixels(), "labels": trained.memory.labels})
    names = {}
    for kind, content in (("weights", weights_of(trained)), ("memory", memory)):
        names[kind] = f"{kind}-{digest(content)}.safetensors"
        files.write(folder / names[kind], content)
    classes = zip(trained.classes, trained.counts.tolist(), trained.levels.tolist(), strict=True)
    manifest = _Manifest(
        format=FORMAT,
        versions=versions(),
        architecture=trained.network.architecture,
        phases=trained.phases,
        run=_Run(**trained.run),
        classes=[_Class(name=name, count=count, level=level) for name, count, level in classes],
        **names,
    )
    # All three are on the disk before any takes effect, and old scores never stand beside a new model.
    with (
        files.atomic(folder / METRICS, as_json(trained.metrics)),
        files.atomic(folder / HISTORY, "".join(json.dumps(row) + "\n" for row in trained.history).encode()),
        files.atomic(folder / MANIFEST, as_json(manifest.model_dump())),
    ):
        (folder / METRICS).unlink(missing_ok=True)
        (folder / HISTORY).unlink(missing_ok=True)
    remove(folder, keep={MANIFEST, METRICS, HISTORY, *names.values()})


def own_files(folder: Path) -> list[Path]:
    """The files in `folder` that tailwise writes, the manifest first."""
    fixed = [folder / name for name in (MANIFEST, METRICS, HISTORY, CHECKPOINT)]
    tensors = [path for path in folder.glob("*.safetensors") if re.match(_TENSOR_FILE, path.name)]
    return [path for path in (*fixed, *tensors, *folder.glob(files.PARTIAL)) if path.is_file()]


def remove(folder: Path, keep: frozenset[str] | set[str] = frozenset()) -> None:
    for path in own_files(folder):
        if path.name not in keep:
            path.unlink()


def read(folder: Path) -> Trained:
    if not (folder / MANIFEST).is_file():
        if (folder / CHECKPOINT).is_file():
            raise TailwiseError(f"The run in {folder} is unfinished. Repeat its command with --resume.")
        reason = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise TailwiseError(f"{folder} is not a model: {reason}.")
    try:
        return _read(folder)
    except OSError as error:
        raise TailwiseError(f"The model {folder} is damaged: {error.filename}: {error.strerror}.") from error
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise TailwiseError(f"The model {folder} is damaged: {MANIFEST} has no valid {where!r}.") from error
    except ValueError as error:
        raise TailwiseError(f"The model {folder} is damaged: {error}.") from error


def _read(folder: Path) -> Trained:
    about = _parse(folder / MANIFEST)[0]
    if isinstance(about.get("format"), int) and about["format"] > FORMAT:
        raise TailwiseError(
            f"The model {folder} has format {about['format']}, and this tailwise reads up to {FORMAT}. Upgrade it."
        )
    manifest = _Manifest(**about)
    classes = tuple(entry.name for entry in manifest.classes)
    network = Classifier.restored(
        manifest.architecture, len(classes), safetensors.torch.load(_verified(folder / manifest.weights))
    )
    memory = safetensors.numpy.load(_verified(folder / manifest.memory))
    return Trained(
        network,
        classes,
        np.array([entry.count for entry in manifest.classes]),
        np.array([entry.level for entry in manifest.classes]),
        ImageSet.of(memory["images"], memory["labels"], classes),
        manifest.phases,
        manifest.run.model_dump(),
        _parse(folder / METRICS)[0] if (folder / METRICS).exists() else {},
        _parse(folder / HISTORY) if (folder / HISTORY).exists() else [],
    )


def _parse(path: Path) -> list[dict[str, Any]]:
    """The one object in a JSON file, or the object on each line of a JSON Lines file."""
    content = path.read_bytes()
    try:
        objects = [json.loads(text) for text in (content.splitlines() if path.suffix == ".jsonl" else [content])]
    except ValueError as error:
        raise ValueError(f"{path.name} is not valid JSON") from error
    if not all(isinstance(value, dict) for value in objects):
        raise ValueError(f"{path.name} does not hold a JSON object")
    return objects


def _verified(path: Path) -> bytes:
    content = path.read_bytes()
    if not path.stem.endswith(digest(content)):
        raise ValueError(f"{path.name} does not match its checksum")
    return content
