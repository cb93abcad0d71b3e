"""Writing and reading a model's folder.

The parts are named after their content, and model.json says which ones count. Replacing that one file therefore
switches from one whole model to another, and nothing else in the folder is touched.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
from pydantic import ValidationError
from torch import Tensor

from tailwise.catalogue.catalogue import Catalogue
from tailwise.common import files
from tailwise.common.chance import own_draws
from tailwise.common.errors import TailwiseError
from tailwise.common.lazy import Lazy, ready
from tailwise.encoders.encoder import Encoder
from tailwise.encoders.fixed import encoder_for
from tailwise.engine.checkpoint import on_host
from tailwise.networks.backbones.hub import Source
from tailwise.networks.classifier import Classifier
from tailwise.networks.predictor import Novelty
from tailwise.networks.rules import RULES
from tailwise.settings import OWN_BACKBONES, Settings
from tailwise.store import parts
from tailwise.store.manifest import FORMAT, Class, Manifest, Run, versions
from tailwise.store.migrations.models import Older
from tailwise.store.records import RECORDS, Records, as_json, parse
from tailwise.store.trained import Trained

MANIFEST, CHECKPOINT = "model.json", "checkpoint.safetensors"
_NOVELTY = "novelty."


def write(trained: Trained, folder: Path) -> None:
    from tailwise.store import catalogues

    encoder, writer = trained.encoder, parts.Writer(folder, trained.folder, trained.stamps)
    catalogue = None if trained.is_shared else catalogues.write(trained.catalogue, writer)
    state, source = encoder.saved(trained.network)
    state |= trained.novelty.state_dict(prefix=_NOVELTY) if trained.novelty else {}
    classes = zip(
        trained.classes, *(part.tolist() for part in (trained.counts, trained.levels, trained.arrivals)), strict=True
    )
    manifest = Manifest(
        format=FORMAT,
        id=trained.id(),
        versions=versions(),
        architecture=trained.network.architecture,
        encoder_precision=encoder.precision,
        layers_in_float=encoder.layers_in_float,
        backbone_origin=trained.origin,
        phases=trained.phases,
        rule=trained.network.rule.name,
        calibration=trained.calibration,
        distance_unit=trained.novelty.unit if trained.novelty else 1,
        weights=writer.add_bytes("weights.safetensors", safetensors.torch.save(on_host(state))),
        backbone=source
        and source.weights
        and writer.add_bytes("backbone.safetensors", source.weights, source.checksum),
        adapters=encoder.adapters and writer.add_bytes("adapters.safetensors", encoder.adapters),
        catalogue=catalogue,
        backbone_config=source and (source.public_config if trained.is_shared else source.config),
        run=Run(**trained.run),
        classes=[Class(name=name, count=count, level=level, phase=phase) for name, count, level, phase in classes],
    )
    # All are on the disk before any takes effect, the manifest first. Old scores never stand beside a new model.
    records = trained.records.files() if trained.records.metrics or not trained.is_shared else {}
    texts = records | {MANIFEST: as_json(manifest.model_dump())}
    with ExitStack() as stack:
        for name, content in texts.items():
            stack.enter_context(files.atomic(folder / name, content))
        for name in RECORDS:
            (folder / name).unlink(missing_ok=True)
    remove(folder, keep={*texts, *writer.names})


def own_files(folder: Path) -> list[Path]:
    """The files in `folder` that tailwise writes, the manifest first."""
    fixed = [folder / name for name in (MANIFEST, *RECORDS, CHECKPOINT)]
    return [
        path for path in (*fixed, *(path for path in folder.glob("*") if parts.is_part(path.name))) if path.is_file()
    ]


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
    with _reading(folder):
        return _read(folder)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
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
        older = Older(folder.resolve(), about) if about["format"] < FORMAT else None
        manifest = Manifest(**(older.manifest() if older else about))
    except (KeyError, TypeError) as error:
        raise ValueError(f"{MANIFEST} is not one of tailwise's") from error
    classes = tuple(entry.name for entry in manifest.classes)
    if len(manifest.calibration.learnt_counts) not in (0, len(classes)) or manifest.calibration.labels.keys() not in (
        set(),
        set(classes),
    ):
        raise ValueError("the calibration does not fit the classes")
    if unknown := manifest.calibration.operating_points.keys() - set(classes):
        raise ValueError(f"an operating point is for {min(unknown)!r}, which is no class")
    state = safetensors.torch.load(parts.read(folder / manifest.weights)[0])
    novelty = {name.removeprefix(_NOVELTY): state.pop(name) for name in list(state) if name.startswith(_NOVELTY)}
    unit = older.unit(novelty) if older else manifest.distance_unit
    stamps = (parts.stamp(folder / manifest.backbone),) if manifest.backbone else ()
    (encoder, network), records = _network(folder, manifest, state), Records.salvage(folder)
    return Trained(
        encoder=encoder,
        network=network,
        novelty=Novelty(**novelty, unit=unit) if novelty else None,
        calibration=manifest.calibration,
        classes=classes,
        counts=np.array([entry.count for entry in manifest.classes]),
        levels=np.array([entry.level for entry in manifest.classes]),
        arrivals=np.array([entry.phase for entry in manifest.classes]),
        phases=manifest.phases,
        run=manifest.run.model_dump() | {"settings": Settings().model_dump(mode="json") | manifest.run.settings},
        records=records,
        open_catalogue=Lazy(partial(_catalogue, folder.resolve(), manifest, older, encoder, records)),
        id=Lazy(partial(older.id, network, manifest.calibration)) if older else ready(manifest.id),
        folder=folder.resolve(),
        stamps=stamps,
        is_saved=True,
        origin=manifest.backbone_origin,
        is_shared=not (older.has_catalogue if older else manifest.catalogue),
    )


def _catalogue(folder: Path, manifest: Manifest, older: Older | None, encoder: Encoder, records: Records) -> Catalogue:
    from tailwise.store import catalogues

    classes = tuple(entry.name for entry in manifest.classes)
    with _reading(folder):
        try:
            if older and older.has_catalogue:
                catalogue = older.catalogue(manifest, encoder, records)
            elif manifest.catalogue:
                catalogue = catalogues.read(folder, manifest.catalogue, classes, encoder)
            else:
                return Catalogue.empty(classes)
        except FileNotFoundError as error:
            raise TailwiseError(
                f"The model {folder} is damaged, or was removed or replaced after it was opened: its "
                f"{Path(error.filename).name} is gone. It can still predict."
            ) from error
        if not manifest.calibration.labels and (catalogue.samples.labels[catalogue.samples.is_learnt] < 0).any():
            raise ValueError(f"the classes in {MANIFEST} are not the catalogue's; rename one with `tailwise edit`")
    return catalogue


def _network(folder: Path, manifest: Manifest, state: dict[str, Tensor]) -> tuple[Encoder, Classifier]:
    source, architecture, classes = None, manifest.architecture, len(manifest.classes)
    if manifest.backbone and manifest.backbone_config:
        source = Source.verified(manifest.backbone_config, *parts.read(folder / manifest.backbone))
    if (source is None) != (architecture.backbone in OWN_BACKBONES):
        raise ValueError(f"{MANIFEST} and its backbone do not agree")
    adapters = parts.read(folder / manifest.adapters)[0] if manifest.adapters else None
    if bool(adapters) != bool(architecture.adapter_width):
        raise ValueError(f"{MANIFEST} and its adapters do not agree")
    encoder = encoder_for(
        architecture, precision=manifest.encoder_precision, adapters=adapters, layers_in_float=manifest.layers_in_float
    )
    try:
        with own_draws():
            encoder, network = encoder.opened(state, source, classes)
        network.rule = RULES[manifest.rule](classes, network.encoder.width)
        network.load_state_dict(state)
    except (RuntimeError, KeyError) as error:
        raise ValueError("the weights do not fit the architecture and the classes") from error
    return encoder, network.eval()
