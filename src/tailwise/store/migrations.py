"""Reading what earlier formats stored as if the latest had."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tailwise.data.catalogue import blank_entries
from tailwise.settings import Settings
from tailwise.store.manifest import Class

_VARIANTS = {"experts": "experts", "branches": "branches", "scaled-cosine": "signed", "proxies": "signed"}


def _architecture(stored: dict[str, Any]) -> dict[str, Any]:
    """The head implied the backbone's variant, and deep images ran to 65,535."""
    return {"pixel_range": "full", "variant": _VARIANTS.get(stored.get("head", ""), "plain")} | stored


def _defaults() -> dict[str, Any]:
    return Settings().model_dump(mode="json")


def run(stored: dict[str, Any]) -> dict[str, Any]:
    """A model's or a checkpoint's record of its run, with every setting."""
    settings = stored["settings"]
    if "pixel_range" not in settings:
        is_head = settings.get("frozen", False)
        settings = _architecture(settings) | {"keep_copies": True}
        if is_head:  # its embeddings lay in another order, so their digest says nothing now
            stored = stored | {"data": None}
    return stored | {"settings": _defaults() | settings}


def manifest(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format"] == 2:
        stored = stored | {"backbone_origin": {"licence": stored.get("backbone_licence")}}
    if stored["format"] > 1:
        return stored | {"run": stored["run"] | {"settings": _defaults() | stored["run"]["settings"]}}
    return stored | {
        "architecture": _architecture(stored["architecture"]),
        "run": run(stored["run"]),
        "catalogue": None,
    }


def entries(classes: Sequence[Class], memory_labels: np.ndarray) -> np.ndarray:
    """A row for each image that was counted, with no name or hash. The first are those in the memory."""
    lost = np.array([entry.count for entry in classes]) - np.bincount(memory_labels, minlength=len(classes))
    labels = np.concatenate([memory_labels, np.arange(len(classes)).repeat(lost)])
    rows = blank_entries(np.array([entry.name for entry in classes], dtype=object)[labels])
    rows["phase"] = np.array([entry.phase for entry in classes])[labels]
    rows["slot"][: len(memory_labels)] = np.arange(len(memory_labels))
    return rows
