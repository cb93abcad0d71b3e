"""Writing and reading a model's folder.

Tensor files are named after their content, and model.json says which ones count. Replacing that one file
therefore switches from one whole model to another, and nothing else in the folder is touched.
"""

import hashlib
import os
import re
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
from pydantic import ValidationError
from torch import Tensor

from tailwise.common import files
from tailwise.common.chance import own_draws
from tailwise.common.errors import TailwiseError
from tailwise.data.catalogue import Catalogue
from tailwise.data.examples import Embeddings, Examples, ImageSet
from tailwise.engine.checkpoint import on_host
from tailwise.networks.backbones.hub import Source
from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.networks.body import Body
from tailwise.networks.classifier import Classifier
from tailwise.networks.encoder import Encoder
from tailwise.networks.head import Head, Standardiser
from tailwise.networks.predictor import Novelty
from tailwise.networks.rules import RULES
from tailwise.settings import OWN_BACKBONES
from tailwise.store import catalogues, migrations
from tailwise.store.manifest import DIGITS, FORMAT, TENSOR_FILE, Class, Manifest, Run, versions
from tailwise.store.records import RECORDS, Records, as_json, parse
from tailwise.store.trained import Trained

MANIFEST, CHECKPOINT = "model.json", "checkpoint.safetensors"
_BACKBONE, _NOVELTY = "encoder.backbone.", "novelty."


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGITS]


def fingerprint(trained: Trained) -> str:
    """Of a model of format 1, only the weights count, as the runs that began from it have recorded."""
    entries, content = trained.catalogue.entries, safetensors.torch.save(on_host(trained.network.state_dict()))
    if any(entries["content"]):
        unused = {name for name in ("class_limits", "prior_share") if not getattr(trained.calibration, name)}
        content += trained.calibration.model_dump_json(exclude=unused).encode() + catalogues.save(entries)
    return digest(content)


def write(trained: Trained, folder: Path) -> None:
    state, source = trained.network.state_dict(), trained.encoder.source if trained.encoder else None
    if isinstance(backbone := getattr(trained.network.encoder, "backbone", None), Pretrained):
        state, source = (
            {name: value for name, value in state.items() if not name.startswith(_BACKBONE)},
            backbone.source(),
        )
    if trained.novelty:
        state |= trained.novelty.state_dict(prefix=_NOVELTY)
    catalogue = trained.catalogue
    contents = {"weights": safetensors.torch.save(on_host(state))}
    if not trained.is_shared:
        contents["memory"] = safetensors.numpy.save({"images": catalogue.store.values()})
        contents["catalogue"] = catalogues.save(catalogue.entries)
    if trained.samples and not trained.is_shared:
        contents["samples"] = safetensors.numpy.save({key.decode(): value for key, value in trained.samples.items()})
    if trained.encoder and trained.encoder.adapters:
        contents["adapters"] = trained.encoder.adapters
    names: dict[str, Any] = {kind: f"{kind}-{digest(content)}.safetensors" for kind, content in contents.items()}
    if source and source.weights is not None:
        names["backbone"] = f"backbone-{source.checksum[:DIGITS]}.safetensors"
        if not (trained.folder and _shared(trained.folder / names["backbone"], folder)):
            contents["backbone"] = source.weights
    for kind, content in contents.items():
        files.write(folder / names[kind], content)
    classes = zip(
        trained.classes, catalogue.counts.tolist(), trained.levels.tolist(), trained.arrivals.tolist(), strict=True
    )
    manifest = Manifest(
        format=FORMAT,
        versions=versions(),
        architecture=trained.network.architecture,
        encoder_precision=trained.encoder.precision if trained.encoder else "float32",
        layers_in_float=trained.encoder.layers_in_float if trained.encoder else (),
        backbone_origin=trained.origin,
        phases=trained.phases,
        rule=trained.network.rule.name,
        calibration=trained.calibration,
        backbone_config=source and (source.public_config if trained.is_shared else source.config),
        run=Run(**trained.run),
        classes=[Class(name=name, count=count, level=level, phase=phase) for name, count, level, phase in classes],
        **{"memory": None, "catalogue": None} | names,
    )
    # All are on the disk before any takes effect, the manifest first. Old scores never stand beside a new model.
    records = trained.records.files() if trained.records.metrics or not trained.is_shared else {}
    texts = records | {MANIFEST: as_json(manifest.model_dump())}
    with ExitStack() as stack:
        for name, content in texts.items():
            stack.enter_context(files.atomic(folder / name, content))
        for name in RECORDS:
            (folder / name).unlink(missing_ok=True)
    remove(folder, keep={*texts, *names.values()})


def _shared(path: Path, folder: Path) -> bool:
    """Give `folder` the same file by a hard link, which takes no space and survives the other's deletion."""
    with suppress(OSError, ValueError):
        _verified(path)
        folder.mkdir(parents=True, exist_ok=True)
        os.link(path.resolve(), folder / path.name)  # the hub's cache has links
        return True
    return False


def own_files(folder: Path) -> list[Path]:
    """The files in `folder` that tailwise writes, the manifest first."""
    fixed = [folder / name for name in (MANIFEST, *RECORDS, CHECKPOINT)]
    tensors = [path for path in folder.glob("*.safetensors") if re.match(TENSOR_FILE, path.name)]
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
    manifest = Manifest(**about)
    classes = tuple(entry.name for entry in manifest.classes)
    if len(manifest.calibration.learnt_counts) not in (0, len(classes)):
        raise ValueError("the calibration does not fit the classes")
    if unknown := manifest.calibration.operating_points.keys() - set(classes):
        raise ValueError(f"an operating point is for {min(unknown)!r}, which is no class")
    source, architecture = None, manifest.architecture
    if manifest.backbone and manifest.backbone_config:
        source = Source(manifest.backbone_config, _verified(folder / manifest.backbone))
    if (source is None) != (architecture.backbone in OWN_BACKBONES):
        raise ValueError(f"{MANIFEST} and its backbone do not agree")
    adapters = _verified(folder / manifest.adapters) if manifest.adapters else None
    if bool(adapters) != bool(architecture.adapter_width):
        raise ValueError(f"{MANIFEST} and its adapters do not agree")
    encoder = None
    if source and architecture.frozen:
        encoder = Encoder(architecture, source, manifest.encoder_precision, adapters, manifest.layers_in_float)
    state = safetensors.torch.load(_verified(folder / manifest.weights))
    novelty = {name.removeprefix(_NOVELTY): state.pop(name) for name in list(state) if name.startswith(_NOVELTY)}
    samples = safetensors.numpy.load(_verified(folder / manifest.samples)) if manifest.samples else {}
    return Trained(
        encoder=encoder,
        catalogue=_catalogue(folder, manifest, encoder),
        network=_network(manifest, state, encoder, source),
        novelty=Novelty(**novelty) if novelty else None,
        calibration=manifest.calibration,
        levels=np.array([entry.level for entry in manifest.classes]),
        arrivals=np.array([entry.phase for entry in manifest.classes]),
        phases=manifest.phases,
        run=manifest.run.model_dump(),
        records=Records.salvage(folder),
        folder=folder.resolve(),
        samples={key.encode(): pixels for key, pixels in sorted(samples.items())},
        origin=manifest.backbone_origin,
        is_shared=manifest.memory is None,
    )


def _catalogue(folder: Path, manifest: Manifest, encoder: Encoder | None) -> Catalogue:
    classes, memory = [c.name for c in manifest.classes], {"images": np.zeros((0, 1)), "labels": np.arange(0)}
    if manifest.memory:
        memory = safetensors.numpy.load(_verified(folder / manifest.memory))
    if manifest.catalogue:
        entries = catalogues.load(_verified(folder / manifest.catalogue))
    else:
        entries = migrations.entries(manifest.classes, memory["labels"])
    values = memory["images"], np.zeros(len(memory["images"]), dtype=np.int64), classes
    store: Examples = replace(Embeddings.of(*values), encoder=encoder.identity) if encoder else ImageSet.of(*values)
    catalogue = Catalogue(tuple(classes), entries, store)
    if (catalogue.labels[catalogue.is_learnt] < 0).any():
        raise ValueError(f"the classes in {MANIFEST} are not the catalogue's; rename one with `tailwise edit`")
    return catalogue


def _network(
    manifest: Manifest, state: dict[str, Tensor], encoder: Encoder | None, source: Source | None
) -> Classifier:
    architecture, classes = manifest.architecture, len(manifest.classes)
    network: Classifier
    try:
        with own_draws():
            if encoder:
                network = Head(architecture, classes, Standardiser(len(state["encoder.centre"])))
            elif source:
                network = Classifier(
                    architecture, classes, Body(architecture, Pretrained(source, architecture.image_size))
                )
                state |= network.encoder.backbone.state_dict(prefix=_BACKBONE)
            else:
                network = Classifier(architecture, classes)
        network.rule = RULES[manifest.rule](classes, network.encoder.width)
        network.load_state_dict(state)
    except (RuntimeError, KeyError) as error:
        raise ValueError("the weights do not fit the architecture and the classes") from error
    return network.eval()


def _verified(path: Path) -> bytes:
    content = path.read_bytes()
    if not path.stem.endswith(digest(content)):
        raise ValueError(f"{path.name} does not match its checksum")
    return content
