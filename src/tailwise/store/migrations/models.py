"""Model folders of formats 1 and 2."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
from torch import Tensor

from tailwise.catalogue import columns
from tailwise.catalogue.catalogue import Catalogue
from tailwise.catalogue.decisions import Change, Decisions
from tailwise.catalogue.samples import Samples, table_of
from tailwise.encoders.encoder import Encoder
from tailwise.engine.checkpoint import on_host
from tailwise.networks.backbones.families import POOLING
from tailwise.networks.classifier import Classifier
from tailwise.networks.predictor import Calibration
from tailwise.store import parts
from tailwise.store.manifest import Manifest
from tailwise.store.migrations import runs
from tailwise.store.records import Records

_RENAMED = {"status": "role", "adapted": "is_adapted"}


def has_catalogue(about: Mapping[str, Any]) -> bool:
    """Whether a model.json of any format is that of a model's own folder, and not of a shared copy."""
    return bool(about.get("memory") or about.get("catalogue"))


@dataclass(frozen=True)
class Older:
    folder: Path
    about: dict[str, Any]  # its model.json

    @property
    def has_catalogue(self) -> bool:
        return has_catalogue(self.about)

    def manifest(self) -> dict[str, Any]:
        """As the latest format would have it, but for the catalogue."""
        about = self.about | {"run": runs.run(self.about["run"]), "catalogue": None}
        if (config := about.get("backbone_config")) and "model_type" in config:  # format 1 recorded no pooling
            about["backbone_config"] = {POOLING: "by-output"} | config
        if about["format"] == 1:
            return about | {"architecture": runs.architecture(self.about["architecture"])}
        return about | {"backbone_origin": {"licence": about.get("backbone_licence")}}

    def unit(self, novelty: Mapping[str, Tensor]) -> float:
        """Format 2 left the covariance's scale in its distances. Its whitening is along the covariance's axes."""
        return float(novelty["whitening"].square().sum(0).reciprocal().mean().rsqrt()) if novelty else 1

    def id(self, network: Classifier, calibration: Calibration) -> str:
        """As the runs that began from it have recorded it. Without hashes of images, only the weights count."""
        content = safetensors.torch.save(on_host(network.state_dict()))
        if self.about.get("catalogue") and safetensors.numpy.load(rows := self._read("catalogue"))["content"].any():
            content += calibration.model_dump_json(exclude={"class_limits", "prior_share"}).encode() + rows
        return hashlib.sha256(content).hexdigest()[:16]

    def catalogue(self, manifest: Manifest, encoder: Encoder, records: Records) -> Catalogue:
        """No decision was recorded, so each phase stands for the images that are left of it."""
        memory = safetensors.numpy.load(self._read("memory"))
        rows = self._rows() if self.about.get("catalogue") else _counted(manifest, memory["labels"])
        classes = tuple(entry.name for entry in manifest.classes)
        samples = Samples(classes, table_of(len(rows["slot"]), **rows), encoder.store((memory["images"],)))
        changes = tuple(
            Change(
                "add",
                int(np.sum(samples["phase"] == phase)),
                tuple(entry.name for entry in manifest.classes if entry.phase == phase),
                version=phase,
            )
            for phase in range(1, manifest.phases + 1)
        )
        shown = {row.get("path"): row.get("thumbnail") for row in records.doubts}
        thumbnails = {
            own: text for own, name in zip(samples.ids, samples["name"], strict=True) if (text := shown.get(name))
        }
        return Catalogue(
            samples, Decisions(changes=changes).with_classes([*classes, *samples.label_names]), thumbnails=thumbnails
        )

    def _read(self, kind: str) -> bytes:
        if not parts.is_part(name := str(self.about[kind])):
            raise ValueError(f"model.json has no valid {kind!r}")
        return parts.read(self.folder / name)[0]

    def _rows(self) -> dict[str, np.ndarray]:
        """Format 2 had a row for each image, as columns of tensors."""
        stored = safetensors.numpy.load(self._read("catalogue"))
        texts = json.loads(stored.pop("texts").tobytes())
        return {_RENAMED.get(name, name): values for name, values in stored.items()} | {
            "content": stored["content"].view("S64"),
            "pixels": stored["pixels"].view("S16"),
            "name": columns.objects(texts["name"]),
            "label_set": columns.sets_of(texts["label"]),
            "groups": columns.mapped(lambda text: frozenset(text.split("\x1f")) - {""}, texts["group"]),
        }


def _counted(manifest: Manifest, memory_labels: np.ndarray) -> dict[str, np.ndarray]:
    """Format 1 only counted images. Each gets a row with no name or hash, those in the memory first."""
    classes = manifest.classes
    lost = np.array([entry.count for entry in classes]) - np.bincount(memory_labels, minlength=len(classes))
    labels = np.concatenate([memory_labels, np.arange(len(classes)).repeat(lost)])
    return {
        "label_set": columns.sets_of(entry.name for entry in classes)[labels],
        "phase": np.array([entry.phase for entry in classes], dtype=np.int32)[labels],
        "slot": np.append(np.arange(len(memory_labels)), np.full(lost.sum(), -1)),
    }
