"""Reading what earlier formats stored as if the current one had."""

from typing import Any

from tailwise.settings import Settings

_FORMAT_1 = {"pixel_range": "full"}


def run(stored: dict[str, Any]) -> dict[str, Any]:
    """A model's or a checkpoint's record of its run, with every setting. Since format 2, all name their range."""
    return stored | {"settings": Settings().model_dump(mode="json") | _FORMAT_1 | stored["settings"]}


def manifest(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format"] == 1:
        return stored | {"format": 2, "architecture": _FORMAT_1 | stored["architecture"], "run": run(stored["run"])}
    return stored
