"""Reading the TOML files that users write: recipes and studies."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tailwise.common.errors import TailwiseError

MAX_BYTES = 2**22


def as_key(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def with_plain_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    return {as_key(name): value for name, value in values.items()}


def read(path: Path, kind: str) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise TailwiseError(f"The {kind} {path} is larger than the limit of {MAX_BYTES // 2**20} MB.")
        return with_plain_keys(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise TailwiseError(f"Cannot read the {kind} {path}: {error.strerror}.") from error
    except ValueError as error:
        raise TailwiseError(f"The {kind} {path} is not TOML in UTF-8: {error}.") from error
