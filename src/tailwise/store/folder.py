"""Writing and reading a model's folder.

Tensor files are named after their content, and model.json says which ones count. Replacing that one file
therefore switches from one whole model to another, and nothing else in the folder is touched.
"""

import hashlib
import re
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from pydantic import BaseModel, Field, StringConstraints, ValidationError
from torch import Tensor

from tailwise import files
from tailwise._version import __version__
from tailwise.data.imageset import ImageSet
from tailwise.engine.checkpoint import on_host
from tailwise.errors import TailwiseError
from tailwise.networks.backbones.hub import Source
from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.networks.classifier import Classifier
from tailwise.networks.encoders import Encoder, Extractor, Standardiser
from tailwise.networks.predictor import Calibration
from tailwise.networks.rules import RULES
from tailwise.settings import OWN_BACKBONES, Architecture
from tailwise.store import migrations
from tailwise.store.records import HISTORY, METRICS, MISTAKES, REPORT, Records, as_json, parse
from tailwise.store.trained import Trained

FORMAT = 2
MANIFEST, CHECKPOINT = "model.json", "checkpoint.safetensors"
_DIGITS = 16
_TENSOR_FILE = rf"^(weights|memory|backbone)-[0-9a-f]{{{_DIGITS}}}\.safetensors$"
_TensorFile = Annotated[str, StringConstraints(pattern=_TENSOR_FILE)]
_BACKBONE = "encoder.backbone."


class _Class(BaseModel):
    name: str
    count: int = Field(ge=0)
    level: int = Field(ge=0, le=30)
    phase: int = Field(ge=1)  # in which it arrived


class _Run(BaseModel):
    settings: dict[str, Any]
    data: str
    parent: str | None


class _Manifest(BaseModel):
    format: int
    versions: dict[str, str]
    architecture: Architecture
    phases: int = Field(ge=1)
    rule: str
    calibration: Calibration
    weights: _TensorFile
    memory: _TensorFile
    backbone: _TensorFile | None = None
    backbone_config: dict[str, Any] | None = None
    run: _Run
    classes: list[_Class] = Field(min_length=2)


def versions() -> dict[str, str]:
    return {"tailwise": __version__} | {
        name: version(name) for name in ("torch", "numpy", "pillow", "timm", "transformers")
    }


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


def fingerprint(trained: Trained) -> str:
    return digest(safetensors.torch.save(on_host(trained.network.state_dict())))


def write(trained: Trained, folder: Path) -> None:
    state, source = trained.network.state_dict(), trained.extractor.source if trained.extractor else None
    if isinstance(backbone := getattr(trained.network.encoder, "backbone", None), Pretrained):
        state, source = (
            {name: value for name, value in state.items() if not name.startswith(_BACKBONE)},
            backbone.source(),
        )
    contents = {
        "weights": safetensors.torch.save(on_host(state)),
        "memory": safetensors.numpy.save({"images": trained.memory.pixels(), "labels": trained.memory.labels}),
    }
    digests = {kind: digest(content) for kind, content in contents.items()}
    if source and source.weights is not None:  # large, and its checksum is known
        contents["backbone"], digests["backbone"] = source.weights, source.checksum[:_DIGITS]
    names: dict[str, Any] = {kind: f"{kind}-{digests[kind]}.safetensors" for kind in contents}
    for kind, content in contents.items():
        files.write(folder / names[kind], content)
    classes = zip(
        trained.classes, trained.counts.tolist(), trained.levels.tolist(), trained.arrivals.tolist(), strict=True
    )
    manifest = _Manifest(
        format=FORMAT,
        versions=versions(),
        architecture=trained.network.architecture,
        phases=trained.phases,
        rule=trained.network.rule.name,
        calibration=trained.calibration,
        backbone_config=source.config if source else None,
        run=_Run(**trained.run),
        classes=[_Class(name=name, count=count, level=level, phase=phase) for name, count, level, phase in classes],
        **names,
    )
    # All are on the disk before any takes effect, the manifest first. Old scores never stand beside a new model.
    texts = trained.records.files() | {MANIFEST: as_json(manifest.model_dump())}
    with ExitStack() as stack:
        for name, content in texts.items():
            stack.enter_context(files.atomic(folder / name, content))
        for name in (METRICS, HISTORY, MISTAKES, REPORT):
            (folder / name).unlink(missing_ok=True)
    remove(folder, keep={*texts, *names.values()})


def own_files(folder: Path) -> list[Path]:
    """The files in `folder` that tailwise writes, the manifest first."""
    fixed = [folder / name for name in (MANIFEST, METRICS, HISTORY, MISTAKES, REPORT, CHECKPOINT)]
    tensors = [path for path in folder.glob("*.safetensors") if re.match(_TENSOR_FILE, path.name)]
    return [path for path in (*fixed, *tensors) if path.is_file()]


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
    about = parse(folder / MANIFEST)[0]
    if isinstance(about.get("format"), int) and about["format"] > FORMAT:
        raise TailwiseError(
            f"The model {folder} has format {about['format']}, and this tailwise reads up to {FORMAT}. Upgrade it."
        )
    try:
        about = migrations.manifest(about)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{MANIFEST} is not one of tailwise's") from error
    manifest = _Manifest(**about)
    classes = tuple(entry.name for entry in manifest.classes)
    if len(manifest.calibration.learnt_counts) not in (0, len(classes)):
        raise ValueError("the calibration does not fit the classes")
    memory = safetensors.numpy.load(_verified(folder / manifest.memory))
    source = None
    if manifest.backbone and manifest.backbone_config:
        source = Source(manifest.backbone_config, _verified(folder / manifest.backbone))
    return Trained(
        Extractor(manifest.architecture, source) if source and manifest.architecture.frozen else None,
        _network(manifest, safetensors.torch.load(_verified(folder / manifest.weights)), source),
        manifest.calibration,
        classes,
        np.array([entry.count for entry in manifest.classes]),
        np.array([entry.level for entry in manifest.classes]),
        np.array([entry.phase for entry in manifest.classes]),
        ImageSet.of(memory["images"], memory["labels"], classes),
        manifest.phases,
        manifest.run.model_dump(),
        Records.salvage(folder),
    )


def _network(manifest: _Manifest, state: dict[str, Tensor], source: Source | None) -> Classifier:
    architecture = manifest.architecture
    if (source is None) != (architecture.backbone in OWN_BACKBONES):
        raise ValueError(f"{MANIFEST} and its backbone do not agree")
    encoder: Encoder | Standardiser | None = None
    try:
        with torch.random.fork_rng([]):  # opening a model must not move the caller's random state
            if architecture.frozen:
                encoder = Standardiser(len(state["encoder.centre"]))
            elif source is not None:
                encoder = Encoder(architecture, Pretrained(source, architecture.image_size))
                state |= encoder.backbone.state_dict(prefix=_BACKBONE)
            network = Classifier(architecture, len(manifest.classes), encoder)
        network.rule = RULES[manifest.rule](len(manifest.classes), network.encoder.width)
        network.load_state_dict(state)
    except (RuntimeError, KeyError) as error:
        raise ValueError("the weights do not fit the architecture and the classes") from error
    return network.eval()


def _verified(path: Path) -> bytes:
    content = path.read_bytes()
    if not path.stem.endswith(digest(content)):
        raise ValueError(f"{path.name} does not match its checksum")
    return content
