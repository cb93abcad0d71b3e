"""Recipes: TOML files of settings, shipped here or written by the user."""

import os
from pathlib import Path
from typing import Any

from tailwise.common import toml
from tailwise.common.errors import TailwiseError, choose

_FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def read(recipe: str | os.PathLike[str], backbone: object = None) -> dict[str, Any]:
    """The settings of a shipped recipe or of a file, with those that it has for `backbone`, or else for its own."""
    layers = _with_bases(recipe)
    backbone = backbone or next((layer["backbone"] for layer in reversed(layers) if "backbone" in layer), "")
    values: dict[str, Any] = {}
    for layer in layers:
        tables = layer.pop("for_backbone", {})
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            raise TailwiseError(f'In the recipe {recipe}, write [for_backbone."NAME"] above that backbone\'s settings.')
        values |= layer
        for name, table in tables.items():
            if any(isinstance(value, dict) for key, value in table.items() if key != "levels"):
                raise TailwiseError(f'In the recipe {recipe}, a name with a dot needs quotes: [for_backbone."NAME"].')
            if _last_part(name) == _last_part(backbone):
                values |= toml.with_plain_keys(table)
    return values


def _last_part(backbone: object) -> str:
    """So that a hub repository, its timm name and a folder named after it are all the same backbone."""
    return Path(str(backbone)).name.partition("@")[0].casefold()


def _with_bases(recipe: str | os.PathLike[str]) -> list[dict[str, Any]]:
    path = Path(recipe)
    if path.suffix.lower() != ".toml":
        path = _FOLDER / f"{choose('recipe', str(recipe), names())}.toml"
    values = toml.read(path, "recipe")
    base = values.pop("base", None)
    return [values] if base is None else [*_with_bases(choose("base recipe", str(base), names())), values]
