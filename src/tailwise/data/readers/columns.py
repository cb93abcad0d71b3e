"""Deciding which columns of a table hold the images. Where two are plausible, it is refused."""

from collections.abc import Sequence
from typing import NamedTuple

from tailwise.data.readers import split_columns, words
from tailwise.data.readers.finder import Finder
from tailwise.data.readers.table import Table

_SAMPLE = 200
FLAGS = frozenset({"path_column", "label_column", "label_separator", "split_column", "group_column"})


class Chosen(NamedTuple):
    columns: list[int]
    cells: list[str]
    about: str


def paths(table: Table, flagged: Sequence[str], finder: Finder) -> Chosen:
    columns = [table.flagged("--path-column", name) for name in flagged] or [_path_column(table, finder)]
    if len(columns) == 1:
        columns = [*_folder_column(table, columns[0], finder), *columns]
    about = f"images in {' + '.join(map(table.title, columns))}"
    return Chosen(columns, _joined(table, columns), about)


def _joined(table: Table, columns: Sequence[int]) -> list[str]:
    rows = zip(*(table.columns[column] for column in columns), strict=True)
    return [row[-1] and "/".join([*(cell.rstrip("\\/") for cell in row[:-1] if cell), row[-1]]) for row in rows]


def _sample(cells: Sequence[str]) -> list[str]:
    filled = list(filter(None, cells))
    return filled[:: 1 + len(filled) // _SAMPLE]


def by_heading(table: Table, columns: Sequence[int], usual: Sequence[str]) -> list[int]:
    """Those with one of the `usual` headings, the likeliest first."""
    headings = {column: words.plain(table.heading(column)) for column in columns}
    return sorted((column for column in columns if headings[column] in usual), key=lambda c: usual.index(headings[c]))


def _path_column(table: Table, finder: Finder) -> int:
    samples = {column: _sample(table.columns[column]) for column in table.filled()}
    images = [column for column, cells in samples.items() if 2 * sum(map(words.names_image, cells)) > len(cells)]
    if images:
        candidates = by_heading(table, images, words.PATHS) or images
        candidates = [column for column in candidates if any(map(finder.knows, samples[column]))] or candidates[:1]
    else:  # ids, and a column of row numbers fits files named 1.jpg, 2.jpg as well as they do
        usual = by_heading(table, list(samples), words.PATHS)
        others = [
            c for c in samples if c not in usual and words.plain(table.heading(c)) not in ("", "index", "unnamed0")
        ]
        others = [column for column in others if not words.may_be_labels(table.heading(column))]
        others = [c for c in others if 2 * len(table.values(c)) > len(table)] if table.header else list(samples)
        candidates = [c for c in usual + others if 2 * sum(map(finder.knows, samples[c])) >= len(samples[c])]
        if not candidates and usual:
            return max(usual, key=lambda column: sum(map(finder.knows, samples[column])))
        if table.header and not set(candidates) & set(usual):
            advice = table.flags("--path-column", candidates) or "--path-column with its name or number"
            raise table.refusal("has no column that is plainly of images", f"Pass {advice}.")
    if not candidates:
        raise table.refusal("has no column of images", f"None names a file under {finder.root}; pass --images FOLDER.")
    if len(candidates) > 1:
        rows = range(0, len(table), 1 + len(table) // _SAMPLE)
        files = [[set(finder.fitting(table.columns[column][row])) for column in candidates] for row in rows]
        if any(all(fitting) and not set.intersection(*fitting) for fitting in files):
            raise table.refusal("has several columns of images", f"Pass {table.flags('--path-column', candidates)}.")
    return max(candidates, key=lambda column: sum("/" in cell or "\\" in cell for cell in samples[column]) > 0)


def _folder_column(table: Table, files: int, finder: Finder) -> list[int]:
    """The column, if any, that says which folder each file is in. Without it, a row could get another camera's file."""
    names, others = table.columns[files], table.filled(without=[files])
    has_folders = any("/" in name or "\\" in name for name in _sample(names))
    are_direct = all(map(finder.is_direct, _sample(names)))
    for column in by_heading(table, others, words.FOLDERS):
        if any(map(finder.fitting, _sample(_joined(table, [column, files])))) or not (are_direct or has_folders):
            return [column]
    for column in () if are_direct or has_folders else others:
        if words.may_be_labels(table.heading(column)) or split_columns.is_plain_split(table, column):
            continue
        folders = {value for value in table.values(column) if finder.has_folder(value)}
        rows = zip(table.columns[column], names, strict=True)
        joined = _sample([f"{folder}/{name}" for folder, name in rows if folder in folders and finder.knows(name)])
        if table.header and joined and sum(map(bool, map(finder.fitting, joined))) >= 0.8 * len(joined):
            return [column]
    return []
