"""Earlier formats' records of a run, and their checkpoints."""

import json
from typing import Any

from tailwise.engine import checkpoint
from tailwise.engine.checkpoint import Stored
from tailwise.settings import Settings

_VARIANTS = {"experts": "experts", "branches": "branches", "scaled-cosine": "signed", "proxies": "signed"}
_FORMAT_1 = {"format", "run", "history"}  # a checkpoint's metadata, which has no checksum


def architecture(stored: dict[str, Any]) -> dict[str, Any]:
    """In format 1 the head implied the backbone's variant, and deep images ran to 65,535."""
    return {"pixel_range": "full", "variant": _VARIANTS.get(stored.get("head", ""), "plain")} | stored


def run(stored: dict[str, Any]) -> dict[str, Any]:
    """With every setting. A head's digest of its data was of its embeddings, and says nothing now."""
    settings = stored["settings"]
    if "pixel_range" not in settings:
        settings = architecture(settings) | {"keep_copies": True}
    is_head = settings.get("frozen") and not (settings.get("adapter_width") and stored["parent"] is None)
    return stored | {"settings": Settings().model_dump(mode="json") | settings} | ({"data": None} if is_head else {})


def upgraded_checkpoint(stored: Stored) -> Stored:
    about, tensors = stored
    if int(about["format"]) == checkpoint.FORMAT:
        return stored
    if about.keys() != _FORMAT_1 and about["checksum"] != checkpoint.checksum(about, tensors):
        raise ValueError
    about = about | {"run": json.dumps(run(json.loads(about["run"])))}
    tensors = {_renamed(name): value for name, value in tensors.items()}
    return about | {"checksum": checkpoint.checksum(about, tensors)}, tensors


def _renamed(name: str) -> str:
    """Format 1 knew only SGD, and kept its momentum as `0/momentum.network-head-weight`."""
    stage, found, parameter = name.partition("/momentum.")
    return f"{stage}/momentum_buffer:{parameter.replace('-', '.')}" if found else name
