"""From tables of paths and labels to listings."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data import names
from tailwise.data.listing import Files, Listing
from tailwise.data.readers import columns, formats, split_columns, splits
from tailwise.data.readers.finder import Finder
from tailwise.data.readers.found import Found, NoGroups, NoSplits, by_split
from tailwise.data.readers.table import Table
from tailwise.data.walk import unlisted
from tailwise.settings import Reading


class Row(NamedTuple):
    file: Path
    label: str
    split: str | None
    group: str
    table: Table
    number: int  # in `table`


class Rows(NamedTuple):
    rows: list[Row]
    about: str


def finder_for(folder: Path, reading: Reading) -> Finder:
    root = reading.images.expanduser() if reading.images else folder
    if not root.is_dir():
        raise TailwiseError(f"There is no folder {root} to look for the images in.")
    return Finder(root)


def opened(path: Path, reading: Reading, finder: Finder) -> dict[str, Table]:
    """The file's tables of images: its only one under "", or one for each split that a sheet or key is named after."""
    flagged = [*reading.path_columns, *filter(None, [reading.label_column, reading.split_column])]
    tables = {name: table for name, table in formats.read(path, flagged, finder.knows).items() if len(table)}
    if len(tables) > 1:
        tables = {name: table for name, table in tables.items() if _has_images(table, reading, finder)} or tables
    if len(tables) < 2:
        return {"": tables.popitem()[1]} if tables else {}
    if len(splits.among(tables)) < len(tables):
        raise TailwiseError(
            f"{path} holds several tables: {some(list(map(repr, tables)))}. Keep one of them, or name them train, "
            "validation and test."
        )
    return tables


def _has_images(table: Table, reading: Reading, finder: Finder) -> bool:
    try:
        return any(map(finder.knows, filter(None, columns.paths(table, reading.path_columns, finder).cells)))
    except TailwiseError:
        return False


def read_file(path: Path, reading: Reading, finder: Finder, split: str | None = None) -> Rows:
    """`split` is that of the rows that the file does not mark itself."""
    tables = opened(path, reading, finder)
    marks = splits.among(tables)
    parts = [read(table, reading, finder, marks.get(name, split), path.stem) for name, table in tables.items()]
    about = "; ".join(dict.fromkeys(part.about for part in parts if part.rows)) + ", splits by sheet or key" * bool(
        marks
    )
    return Rows([row for part in parts for row in part.rows], about)


def read(table: Table, reading: Reading, finder: Finder, split: str | None = None, stem: str = "") -> Rows:
    paths = columns.paths(table, reading.path_columns, finder)
    group = table.flagged("--group-column", reading.group_column, NoGroups) if reading.group_column else None
    marker = (
        table.flagged("--split-column", str(reading.split_column), NoSplits) if reading.names_split_column else None
    )
    taken = [*paths.columns, *(column for column in (group, marker) if column is not None)]
    try:
        labels = columns.labels(table, reading.label_column, taken)
    except columns.NoLabels:
        if split not in splits.HELD:
            raise
        log.warning(f"Ignoring {table.name}, which has no labels.")
        return Rows([], "")
    kept = _complete_rows(table, paths.cells, labels.cells)
    table, texts, labelled = table.select(kept), [paths.cells[row] for row in kept], [labels.cells[row] for row in kept]

    about, marks = [paths.about, labels.about], list[str | None]([split] * len(table))
    own = None
    if not reading.ignores_splits:
        own = split_columns.read(table, reading.split_column, [paths.columns[-1], *labels.columns])
    if own:
        marks, about = (
            [split if split in splits.HELD and mark == "train" else mark for mark in own[0]],
            [*about, own[1]],
        )
    hints = [mark or splits.mentioned(stem) or "" for mark in marks]
    files = _apart_from_test(finder.find(texts, [labelled, hints]), texts, hints, finder)
    if files and not any(map(os.path.isfile, files)):
        raise none_found(table, texts[0], finder)
    by_folder = [] if reading.ignores_splits or split in splits.HELD else _by_folder(files, texts, labelled)
    # A column that has such a split itself has dealt the images anew.
    if held := set(by_folder) & set(splits.HELD) - set(marks):
        marks = [
            found if found in held and mark not in splits.HELD else mark
            for mark, found in zip(marks, by_folder, strict=True)
        ]
        about.append("splits by the images' folders")
    groups = [""] * len(table) if group is None else table.columns[group]
    about += [f"groups in {table.title(group)}"] if group is not None else []
    cells = zip(files, labelled, marks, groups, strict=True)
    return Rows([Row(*row, table, number) for number, row in enumerate(cells)], ", ".join(about))


def _apart_from_test(files: list[Path], texts: Sequence[str], marks: Sequence[str], finder: Finder) -> list[Path]:
    """A training row that names no folder does not mean a test image of that name."""
    depth = len(finder.root.parts)
    places = {folder: set(map(splits.named, folder.parts[depth:])) for folder in {file.parent for file in files}}
    if any(mark == "test" and "train" in places[file.parent] for file, mark in zip(files, marks, strict=True)):
        return files  # the table has dealt the images anew
    return [
        finder.direct(text)
        if mark == "train" and "test" in places[file.parent] and not {"/", "\\"} & set(text)
        else file
        for file, text, mark in zip(files, texts, marks, strict=True)
    ]


def _complete_rows(table: Table, paths: Sequence[str], labels: Sequence[str]) -> list[int]:
    if unlabelled := [path for path, label in zip(paths, labels, strict=True) if path and not label]:
        log.warning(f"Ignoring {len(unlabelled):,} rows of {table.name} that have no label, such as {unlabelled[0]}.")
    if unnamed := [row for row, (path, label) in enumerate(zip(paths, labels, strict=True)) if label and not path]:
        log.warning(f"Ignoring {len(unnamed):,} rows that name no image, such as {table.where(unnamed[0])}.")
    for row, path in enumerate(paths):
        if "\n" in path and labels[row]:
            raise TailwiseError(f"{table.where(row)}: a path runs over several lines. Is a quote missing?")
    return [row for row in range(len(table)) if paths[row] and labels[row]]


def none_found(table: Table, first: str, finder: Finder) -> TailwiseError:
    problem = f"No image of {table.name} is under {finder.root}; the first is {first!r}."
    folders = first.replace("\\", "/").split("/")[:-1]
    if not folders or not finder.knows(first):
        return TailwiseError(f"{problem} Pass --images FOLDER, the folder that holds them.")
    return TailwiseError(
        f"{problem} A file of that name is in another folder, so it is taken to be another image. Pass "
        f"--images FOLDER, the folder that holds {folders[-1]!r}. If that was renamed, give it its old name back."
    )


def _by_folder(files: Sequence[Path], texts: Sequence[str], labels: Sequence[str]) -> list[str | None]:
    """The splits that the files' folders give, or else the folders as written. A class's own folder is no split."""
    for paths in ([file.parts[:-1] for file in files], [tuple(t.replace("\\", "/").split("/")[:-1]) for t in texts]):
        rows = list(zip(paths, labels, strict=True))
        shared = sum(1 for _ in takewhile(lambda level: len(set(level)) == 1, zip(*set(paths), strict=False)))
        below = {
            (path, label): tuple(p for p in path[shared:] if p.lower() != label.lower()) for path, label in set(rows)
        }
        marks = splits.of_folders(below.values())
        found = {row: splits.of_path(folders, marks) for row, folders in below.items()}
        if not set(found.values()).isdisjoint(splits.HELD) and len(set(found.values())) > 1:
            return [found[row] for row in rows]
    return []


def listed(parts: Mapping[str, Rows], reading: Reading, form: str, root: Path) -> Found:
    """One listing of the rows of several files, by their names."""
    rows: dict[Path, Row] = {}
    written, source = [row for part in parts.values() for row in part.rows], some(list(parts), 3)
    spelling = names.clean if reading.exact_labels else names.fold
    for row in written:
        first = rows.setdefault(row.file, row)
        if first is not row and spelling(first.label) != spelling(row.label):
            raise TailwiseError(
                f"{row.table.where(row.number)}: {row.file.name} is labelled both {first.label!r} and {row.label!r}."
            )
        if row.split in splits.HELD and first.split != "test":
            rows[row.file] = row
    if len(rows) < len(written):
        log.warning(f"Ignoring {len(written) - len(rows):,} rows of {source} that repeat an image.")
    if others := unlisted(list(rows)):
        log.info(f"{len(others):,} images beside those of {source} have no row there, such as {others[0].name}.")
    listing = Listing.of(Files(list(rows), root), (row.label for row in rows.values()))
    if reading.group_column:
        listing = replace(listing, groups=np.array([row.group for row in rows.values()]))
    marks = [None if reading.ignores_splits else row.split for row in rows.values()]
    about = "; ".join(dict.fromkeys(part.about for part in parts.values() if part.rows))
    return Found(by_split(listing, marks), f"{form} ({about})", is_typed=True)
