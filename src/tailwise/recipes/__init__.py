"""Recipes: TOML files of settings, shipped here or written by the user."""

import os
import tomllib
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError, choose

_FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def read(recipe: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings of a shipped recipe or of a file, which may name a shipped recipe as its `base`."""
    path = Path(recipe)
    if path.suffix.lower() != ".toml":
        path = _FOLDER / f"{choose('recipe', str(recipe), names())}.toml"
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TailwiseError(f"Cannot read the recipe {path}: {error.strerror}.") from error
    except ValueError as error:
        raise TailwiseError(f"The recipe {path} is not TOML in UTF-8: {error}.") from error
    values = {key.lower().replace("-", "_"): value for key, value in values.items()}
    base = values.pop("base", None)
    return values if base is None else read(choose("base recipe", str(base), names())) | values
