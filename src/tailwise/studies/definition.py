"""A study's file: a grid of rows and columns, each of which adds settings. docs/studies.md has the format."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from tailwise.common import toml
from tailwise.common.errors import TailwiseError, choose, unknown
from tailwise.settings import Options

MAX_RUNS = 10_000
_FOLDER = Path(__file__).parent / "shipped"
Place = tuple[str, str]  # a row and a column
Axis = dict[str, dict[str, Any]]


class _File(Options):
    title: str = ""
    about: str = ""
    tables: tuple[str, ...] | None = None
    plots: tuple[str, ...] | None = None
    jobs: int = Field(1, ge=0)
    keep_models: bool = True
    settings: dict[str, Any] = Field({})
    rows: dict[str, Any] = Field({})
    columns: dict[str, Any] = Field({})
    published: dict[str, Any] = Field({})


@dataclass(frozen=True)
class Cell:
    settings: dict[str, Any]
    versus: Place | None
    levels_of: Place | None
    published: dict[str, float]


@dataclass(frozen=True)
class Definition:
    name: str
    title: str
    about: str
    tables: tuple[str, ...] | None
    plots: tuple[str, ...] | None
    source: str
    cells: dict[Place, Cell]
    jobs: int
    keep_models: bool


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def read(study: str | os.PathLike[str]) -> Definition:
    path = Path(study).expanduser()
    if path.suffix.lower() != ".toml":
        path = _shipped(str(study))
    values = toml.read(path, "study")
    try:
        return _grid(path, _with_base(values))
    except TailwiseError as error:
        raise TailwiseError(f"In the study {path.name}: {error}") from error


def _shipped(name: str) -> Path:
    return _FOLDER / f"{choose('study', name, names())}.toml"


def _with_base(values: dict[str, Any]) -> _File:
    """Settings add to those of the base, and other parts replace its parts. Its published figures are its own."""
    own = _File.parse({name: value for name, value in values.items() if name != "base"})
    if "base" not in values:
        return own
    base = _with_base(toml.read(_shipped(str(values["base"])), "study"))
    changes = {name: getattr(own, name) for name in own.model_fields_set | {"title", "about", "published"}}
    return base.model_copy(update=changes | {"settings": base.settings | own.settings})


def _grid(path: Path, file: _File) -> Definition:
    rows, columns = _axis(file.rows), _axis(file.columns)
    if len(rows) * len(columns) > MAX_RUNS:
        raise TailwiseError(f"It has {len(rows) * len(columns):,} cells; the limit is {MAX_RUNS:,} runs.")
    figures = toml.with_plain_keys(file.published)
    source = str(figures.pop("source", ""))
    if figures and not source:
        raise TailwiseError("Published figures need a `source`.")
    published = {measure: _published(by_row, rows, columns) for measure, by_row in figures.items()}

    def beside(name: object, row: str, column: str) -> Place | None:
        if name is None:
            return None
        if str(name) not in {*rows, *columns}:
            raise unknown("row or column", str(name), [*rows, *columns])
        return (str(name), column) if str(name) in rows else (row, str(name))

    cells = {}
    for row, column in ((row, column) for row in rows for column in columns):
        settings = toml.with_plain_keys(file.settings) | columns[column] | rows[row]
        if str(settings.get("recipe", "")).lower().endswith(".toml"):
            settings["recipe"] = path.parent / settings["recipe"]
        versus, levels_of = (beside(settings.pop(key, None), row, column) for key in ("versus", "levels_of"))
        own = {measure: values[row, column] for measure, values in published.items() if (row, column) in values}
        cells[row, column] = Cell(settings, versus, levels_of, own)
    for cell in cells.values():
        if cell.levels_of and cells[cell.levels_of].levels_of:
            raise TailwiseError("`levels_of` must name a run that finds its own levels.")
    if file.tables == () and file.plots == ("operations",):  # the gallery needs no training
        cells = {}
    return Definition(
        path.stem,
        file.title or path.stem,
        file.about,
        file.tables,
        file.plots,
        source,
        cells,
        file.jobs,
        file.keep_models,
    )


def _axis(entries: Mapping[str, Any]) -> Axis:
    """A table is one entry. A list is a sweep: an entry for each value of that setting."""
    axis: Axis = {}
    for name, entry in entries.items():
        if isinstance(entry, dict):
            axis[name] = toml.with_plain_keys(entry)
        elif isinstance(entry, list) and entry:
            axis |= {f"{toml.as_key(name)}={_as_typed(value)}": {toml.as_key(name): value} for value in entry}
        else:
            raise TailwiseError(f"{name!r} must be a table of settings, or a list of values to try.")
    return axis or {"": {}}


def _as_typed(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _published(by_row: object, rows: Axis, columns: Axis) -> dict[Place, float]:
    """From per cent to fractions. `nan` stands where nothing was published."""
    if not isinstance(by_row, dict):
        raise TailwiseError("Published figures go in a table for each measure, such as [published.accuracy].")
    figures: dict[Place, float] = {}
    for row, given in by_row.items():
        values = given if isinstance(given, list) else [given]
        if row not in rows:
            raise unknown("row of published figures", row, rows)
        if len(values) != len(columns) or not all(type(value) in (int, float) for value in values):
            raise TailwiseError(f"The published figures of {row!r} must be {len(columns)} numbers, one a column.")
        pairs = zip(columns, values, strict=True)
        figures |= {(row, column): round(value / 100, 10) for column, value in pairs if math.isfinite(value)}
    return figures
