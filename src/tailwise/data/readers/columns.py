"""Deciding which columns of a table hold the images and the labels. Where two are plausible, it is refused."""

import ast
from collections.abc import Collection, Sequence
from pathlib import PurePath
from typing import NamedTuple

from tailwise.common.errors import TailwiseError, some
from tailwise.data.readers import split_columns, words
from tailwise.data.readers.finder import Finder
from tailwise.data.readers.table import Table

_SAMPLE = 200
_ROBOFLOW = "_classes.csv"  # which has nothing but classes


class Chosen(NamedTuple):
    columns: list[int]
    cells: list[str]
    about: str


class NoLabels(TailwiseError):
    """Nothing suggests that the table holds labels."""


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


def _by_heading(table: Table, columns: Sequence[int], usual: Sequence[str]) -> list[int]:
    """Those with one of the `usual` headings, the likeliest first."""
    headings = {column: words.plain(table.heading(column)) for column in columns}
    return sorted((column for column in columns if headings[column] in usual), key=lambda c: usual.index(headings[c]))


def _path_column(table: Table, finder: Finder) -> int:
    samples = {column: _sample(table.columns[column]) for column in table.filled()}
    images = [column for column, cells in samples.items() if 2 * sum(map(words.names_image, cells)) > len(cells)]
    if images:
        candidates = _by_heading(table, images, words.PATHS) or images
        candidates = [column for column in candidates if any(map(finder.knows, samples[column]))] or candidates[:1]
    else:  # ids, and a column of row numbers fits files named 1.jpg, 2.jpg as well as they do
        usual = _by_heading(table, list(samples), words.PATHS)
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
    for column in _by_heading(table, others, words.FOLDERS):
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


def labels(table: Table, flagged: str | None, taken: Collection[int], named: Collection[int] = ()) -> Chosen:
    """`named` are columns that the file itself declares to hold classes."""
    if flagged is not None:
        return _single(table, table.flagged("--label-column", flagged))
    others = [column for column in table.filled(taken) if not split_columns.is_plain_split(table, column)]
    if table.header is None:
        if len(others) == 1:
            return _single(table, others[0])
        raise _undecided(table, others, "has no header, so it does not say which column holds the labels")
    usual = _by_heading(table, others, words.LABELS) or [column for column in others if column in named]
    one_hot = _one_hot_columns(table, taken)
    if not usual:
        _refuse_blemished_one_hot(table, others)
    if one_hot and PurePath(table.name).name == _ROBOFLOW:
        return _one_hot(table, one_hot)
    if len(one_hot) > 1 and (not usual or (len(one_hot) > 2 and {*usual} <= {*one_hot} and _is_exact(table, one_hot))):
        return _one_hot(table, one_hot)
    if not usual:
        if empty := _by_heading(
            table, [c for c in range(len(table.columns)) if not any(table.columns[c])], words.LABELS
        ):
            return _single(table, empty[0])
        raise _undecided(table, others, "has no column that is plainly of labels")
    rivals = [column for column in others if words.may_be_labels(table.heading(column)) or column in named]
    if words.plain(table.heading(usual[0])) == "label":  # which says more than "type" or "predicted_label" does
        rivals = [column for column in usual if words.plain(table.heading(column)) != "type"]
    if rivals := [column for column in rivals if _competes(table, usual[0], column)]:
        choices = [usual[0], *rivals]
        raise table.refusal(
            "has several columns that could be the labels", f"Pass {table.flags('--label-column', choices)}."
        )
    return _single(table, usual[0])


def _undecided(table: Table, others: list[int], problem: str) -> TailwiseError:
    likeliest = sorted(others, key=lambda column: not words.may_be_labels(table.heading(column)))
    advice = f"Pass {table.flags('--label-column', likeliest)}." if others else "Add a column named 'label'."
    is_hinted = any(words.may_be_labels(table.heading(column)) for column in others)
    return (TailwiseError if is_hinted else NoLabels)(str(table.refusal(problem, advice)))


def _competes(table: Table, first: int, second: int) -> bool:
    """Whether the second column would give other classes. A class's number beside its name does not."""
    ours, theirs = table.columns[first], table.columns[second]
    if ours == theirs or len(table.values(second)) == 1 < len(table.values(first)):
        return False
    headings = [words.plain(table.heading(column)) for column in (first, second)]
    is_numbered = any(all(value.isdecimal() for value in table.values(column)) for column in (first, second))
    is_pair = is_numbered and any(name == "label" or name.endswith(("id", "name", "index", "idx")) for name in headings)
    return not (is_pair and len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == len(set(theirs)))


def _single(table: Table, column: int) -> Chosen:
    cells = table.columns[column]
    if any(cell[:1] in "[{" or "\n" in cell for cell in table.values(column)):
        cells = [_one_label(cell, table, row) for row, cell in enumerate(cells)]
    return Chosen([column], cells, f"labels in {table.title(column)}")


def _one_label(cell: str, table: Table, row: int) -> str:
    """A label may come as a list of one, and Label Studio writes several as {"choices": [...]}."""
    if "\n" in cell:
        raise TailwiseError(f"{table.where(row)}: a label runs over several lines. Is a quote missing?")
    try:
        value = ast.literal_eval(cell) if cell[:1] in ("[", "{") and len(cell) < 10_000 else cell
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell
    value = value.get("choices", value) if isinstance(value, dict) else value
    if isinstance(value, str | set):
        return cell
    if isinstance(value, dict) or len(value) > 1 or any(isinstance(item, list | dict) for item in value):
        raise TailwiseError(f"{table.where(row)}: an image needs one label, not {cell[:80]}.")
    return str(value[0]).strip() if value else ""


def _one_hot_columns(table: Table, taken: Collection[int]) -> list[int]:
    binary = [
        column
        for column in range(len(table.columns))
        if column not in taken and table.heading(column) and None not in map(words.truth, table.values(column))
    ]
    if PurePath(table.name).name == _ROBOFLOW:
        return binary
    classes = [column for column in binary if not split_columns.split_of_heading(table, column)]
    for column in binary:  # the vehicle, if no row has both it and another class
        if words.plain(table.heading(column)) == "train" and max(map(len, _ones(table, [*classes, column]))) < 2:
            return sorted([*classes, column])
    return classes if sum(bool(table.values(column)) for column in classes) > 1 else []


def _refuse_blemished_one_hot(table: Table, others: Sequence[int]) -> None:
    """A stray cell in one of the columns would otherwise cost its whole class."""
    odd = {c: [row for row, cell in enumerate(table.columns[c]) if words.truth(cell) is None] for c in others}
    nearly = [
        c for c, rows in odd.items() if 2 * len(rows) < sum(map(bool, table.columns[c])) and len(table.values(c)) < 6
    ]
    if len(nearly) > 1 and max(map(len, _ones(table, nearly))) == 1:
        for column in nearly:
            for row in odd[column]:
                raise TailwiseError(
                    f"{table.where(row)}: the columns look one-hot, but {table.title(column)} has "
                    f"{table.columns[column][row]!r}. Write 0 or 1, or pass --label-column."
                )


def _ones(table: Table, columns: Sequence[int]) -> list[list[int]]:
    rows: list[list[int]] = [[] for _ in range(len(table))]
    for column in columns:
        true = set(filter(words.truth, table.values(column)))
        for row, cell in enumerate(table.columns[column]):
            if cell in true:
                rows[row].append(column)
    return rows


def _is_exact(table: Table, columns: Sequence[int]) -> bool:
    return all(len(ones) == 1 for ones in _ones(table, columns))


def _one_hot(table: Table, columns: list[int]) -> Chosen:
    rows = _ones(table, columns)
    for row, ones in enumerate(rows):
        if len(ones) > 1:
            image = next(filter(words.names_image, (cells[row] for cells in table.columns)), table.columns[0][row])
            raise TailwiseError(
                f"{table.where(row)}: {image} is marked as {' and '.join(map(table.title, ones))}, and an image needs "
                f"one label. Correct such rows or, to learn one column as yes or no, pass "
                f"{table.flags('--label-column', ones)}."
            )
    about = f"labels in the one-hot columns {some(list(map(table.title, columns)), 3)}"
    return Chosen(columns, [table.heading(ones[0]) if ones else "" for ones in rows], about)
