"""From tables of paths and labels to listings."""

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
from tailwise.data.readers import (
    annotations,
    box_columns,
    cells,
    columns,
    formats,
    labelling,
    lists,
    split_columns,
    splits,
)
from tailwise.data.readers.annotations import Annotated, Annotations, Corners
from tailwise.data.readers.finder import Finder
from tailwise.data.readers.found import Found, NoGroups, NoSplits, by_split
from tailwise.data.readers.table import Table
from tailwise.data.shelves import Shelf
from tailwise.data.tags import Marks
from tailwise.data.walk import is_image
from tailwise.settings import Reading


class Row(NamedTuple):
    file: Path
    label: str | Marks
    split: str | None
    group: str
    table: Table
    number: int  # in `table`
    box: Corners | None = None
    size: tuple[float, float] | None = None  # of the image, in the box's units


class Rows(NamedTuple):
    rows: list[Row]
    about: str


def finder_for(folder: Path, reading: Reading, shelf: Shelf | None = None) -> Finder:
    if not reading.images:
        return Finder(folder, shelf)
    if not (root := reading.images.expanduser()).is_dir():
        raise TailwiseError(f"There is no folder {root} to look for the images in.")
    return Finder(root)


def opened(path: Path, reading: Reading, finder: Finder) -> dict[str, Table]:
    """The file's tables of images: its only one under "", or one for each split that a sheet or key is named after."""
    flagged = [*reading.path_columns, *filter(None, [reading.label_column, reading.split_column])]
    found = formats.read(path, flagged, finder.knows, finder.shelf if finder.shelf.has(path) else None)
    tables = {name: table for name, table in found.items() if len(table)}
    if len(tables) > 1:
        tables = {name: table for name, table in tables.items() if has_images(table, reading, finder)} or tables
    if len(tables) < 2:
        return {"": tables.popitem()[1]} if tables else {}
    if len(splits.among(tables)) < len(tables):
        raise TailwiseError(
            f"{path} holds several tables: {some(list(map(repr, tables)))}. Keep one of them, or name them train, "
            "validation and test."
        )
    return tables


def has_images(table: Table, reading: Reading, finder: Finder) -> bool:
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
    boxed = box_columns.read(table)
    taken = [
        *paths.columns,
        *(column for column in (group, marker) if column is not None),
        *(boxed.columns if boxed else ()),
    ]
    try:
        labels = labelling.labels(table, reading, taken)
    except labelling.NoLabels:
        if split not in splits.HELD:
            raise
        log.warning(f"Ignoring {table.name}, which has no labels.")
        return Rows([], "")
    for column in paths.columns if group is None else [*paths.columns, group]:
        cells.refuse_rounded(table, column)
    kept = _complete_rows(table, paths.cells, labels.cells)
    table, texts, given = table.select(kept), [paths.cells[row] for row in kept], [labels.cells[row] for row in kept]

    labelled = list(map(str, given))
    about, marks = (
        [paths.about, labels.about, *([boxed.about] if boxed else [])],
        list[str | None]([split] * len(table)),
    )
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
    if files and not any(map(finder.shelf.has, files)):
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
    rows = [Row(*row, table, number) for number, row in enumerate(zip(files, given, marks, groups, strict=True))]
    if boxed:
        rows = [row._replace(box=boxed.boxes[own], size=boxed.sizes[own]) for row, own in zip(rows, kept, strict=True)]
    return Rows(rows, ", ".join(about))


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


def _complete_rows(table: Table, paths: Sequence[str], labels: Sequence[str | Marks]) -> list[int]:
    if unlabelled := [path for path, label in zip(paths, labels, strict=True) if path and not label]:
        log.warning(f"Ignoring {len(unlabelled):,} rows of {table.name} that have no label, such as {unlabelled[0]}.")
    if unnamed := [row for row, (path, label) in enumerate(zip(paths, labels, strict=True)) if str(label) and not path]:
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


def listed(parts: Mapping[Path | str, Rows], reading: Reading, form: str, finder: Finder) -> Found:
    """One listing of the rows of several files, or of a DataFrame by its name."""
    written, source = [row for part in parts.values() for row in part.rows], some(list(map(str, parts)), 3)
    about, paths = (
        "; ".join(dict.fromkeys(p.about for p in parts.values() if p.rows)),
        [p for p in parts if isinstance(p, Path)],
    )
    if not reading.ignores_splits and not any(row.split in splits.HELD for row in written):
        beside = (path for folder in {path.parent for path in paths} for path in finder.shelf.beside(folder))
        marks, used = lists.held((p for p in beside if p not in paths), finder.shelf, [row.file for row in written])
        if used and None in marks:  # or else it is the table of those very images
            written = [row._replace(split=mark or row.split) for row, mark in zip(written, marks, strict=True)]
            about, paths = f"{about}, splits in {some([path.name for path in used])}", [*paths, *used]
    by_file: dict[Path, list[Row]] = {}
    for row in written:
        by_file.setdefault(row.file, []).append(row)
    if others := unlisted(list(by_file), finder.shelf):
        log.info(f"{len(others):,} images beside those of {source} have no row there, such as {others[0].name}.")
    about, flags = f"{form} ({about})", columns.FLAGS | {"images"}
    if any(row.box for row in written):
        images = [_annotated(rows) for rows in by_file.values()]
        return annotations.found(Annotations(about, images, finder.root, finder.shelf, paths, flags, True), reading)
    rows = _once_each(by_file, reading, source)
    listing = Listing.of(Files([row.file for row in rows], finder.root, finder.shelf), (row.label for row in rows))
    if reading.group_column:
        listing = replace(listing, groups=np.array([row.group for row in rows]))
    return Found(
        by_split(listing, [None if reading.ignores_splits else row.split for row in rows]), about, True, flags, paths
    )


def _split_of(rows: Sequence[Row]) -> str | None:
    """Of one image. If it is in two, it is held back."""
    return next((split for split in splits.HELD if any(row.split == split for row in rows)), rows[0].split)


def _annotated(rows: Sequence[Row]) -> Annotated:
    objects: list[tuple[str | None, Corners | None]] = [
        (label, row.box)
        for row in rows
        for label in (sorted(row.label.labels) if isinstance(row.label, Marks) else [row.label])
    ]
    return Annotated(rows[0].file, objects, rows[0].size, _split_of(rows), rows[0].group)


def _once_each(by_file: Mapping[Path, Sequence[Row]], reading: Reading, source: str) -> list[Row]:
    """A row for each image and label. One that has two labels is set aside for a review when it is learnt."""
    spelling, result, disputed, repeated = names.clean if reading.exact_labels else names.fold, list[Row](), [], 0
    for first, *rest in by_file.values():
        if not rest:
            result.append(first)
            continue
        rows = [row._replace(split=_split_of([first, *rest])) for row in (first, *rest)]
        if isinstance(first.label, Marks):
            result.append(
                rows[0]._replace(label=Marks.together([row.label for row in rows if isinstance(row.label, Marks)]))
            )
            continue
        distinct = list({spelling(str(row.label)): row for row in rows[::-1]}.values())[::-1]
        repeated += len(rows) - len(distinct)
        disputed += [distinct[-1]] * (len(distinct) > 1)
        result += distinct if len(distinct) == 1 or rows[0].split not in splits.HELD else []
    if repeated:
        log.warning(f"Ignoring {repeated:,} rows of {source} that repeat an image.")
    if disputed:
        log.warning(
            f"The rows of {len(disputed):,} images disagree, as at {disputed[0].table.where(disputed[0].number)}. "
            "Those are neither learnt nor scored, and `tailwise review` lists the training images among them. If each "
            "row adds a label, pass --several-labels."
        )
    return result


def unlisted(listed: Sequence[Path], shelf: Shelf) -> list[Path]:
    """The other images in the folders that `listed` lie in."""
    folders, known = sorted({path.parent for path in listed}), set(listed)
    return [path for folder in folders for path in shelf.beside(folder) if path not in known and is_image(path)]
