"""Recipes: TOML files of settings, shipped here or written by the user."""

import os
from pathlib import Path
from typing import Any

from tailwise import toml
from tailwise.errors import choose

_FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def read(recipe: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings of a shipped recipe or of a file, which may name a shipped recipe as its `base`."""
    path = Path(recipe)
    if path.suffix.lower() != ".toml":
        path = _FOLDER / f"{choose('recipe', str(recipe), names())}.toml"
    values = toml.read(path, "recipe")
    base = values.pop("base", None)
    return values if base is None else read(choose("base recipe", str(base), names())) | values
