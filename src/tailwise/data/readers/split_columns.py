"""Deciding which rows a table marks for validation or test. A column is known by its values, whatever its name."""

from collections.abc import Collection, Sequence

from tailwise.common.errors import TailwiseError
from tailwise.data.readers import splits, words
from tailwise.data.readers.found import NoSplits
from tailwise.data.readers.splits import HELD
from tailwise.data.readers.table import Table

_CERTAIN = {"split", "splits", "partition"}
_LIKELY = {*_CERTAIN, "set", "subset", "dataset", "usage", "use", "fold", "phase", "stage", "mode", "purpose"}
_MOST_VALUES = 12
IGNORE = "To train on every row, pass --split-column none."


def is_plain_split(table: Table, column: int) -> bool:
    """Whether its values are all splits, and so no labels."""
    values = table.values(column)
    found = splits.among(values) if len(values) <= _MOST_VALUES else {}
    return len(found) == len(values) and not set(found.values()).isdisjoint(HELD)


def split_of_heading(table: Table, column: int) -> str | None:
    """Of a column of yes and no, such as "is_test"."""
    split = splits.named(table.heading(column))
    return split if split and None not in map(words.truth, table.values(column)) else None


def read(table: Table, flagged: str | None, taken: Collection[int]) -> tuple[list[str], str] | None:
    """Each row's split, and how to say where that came from."""
    if flagged is not None:
        column = table.flagged("--split-column", flagged, NoSplits)
        marks = _from_flags(table, [column]) if split_of_heading(table, column) else _from_names(table, column)
        return marks, f"splits in {table.title(column)}"
    others = table.filled(taken)
    readings: dict[tuple[int, ...], list[str]]
    readings = {(column,): _from_names(table, column) for column in others if _may_be_split(table, column)}
    if flags := [column for column in others if split_of_heading(table, column)]:
        for column in flags:  # most rows are never for validation, but most are valid
            is_valid = words.plain(table.heading(column)) in ("valid", "isvalid")
            if is_valid and 2 * sum(map(bool, map(words.truth, table.columns[column]))) > len(table):
                advice = f"If it marks validation images, pass {table.flags('--split-column', [column])}. {IGNORE}"
                raise table.refusal(f"has a column {table.title(column)}, which may be a split", advice)
        readings[tuple(flags)] = _from_flags(table, flags)
    readings = {columns: marks for columns, marks in readings.items() if set(marks) != {"train"}} or readings
    if len(set(map(tuple, readings.values()))) > 1:
        advice = f"Pass {table.flags('--split-column', (columns[0] for columns in readings))}."
        raise table.refusal("has columns that give different splits", advice)
    for columns, marks in readings.items():
        return marks, f"splits in {' + '.join(map(table.title, columns))}"
    return None


def _meanings(values: Sequence[str]) -> dict[str, str]:
    loosely = {value: split for value in values if len(value) < 40 and (split := splits.mentioned(value))}
    return loosely if len(loosely) == len(values) and len(set(loosely.values())) > 1 else splits.among(values)


def _may_be_split(table: Table, column: int) -> bool:
    values, heading = table.values(column), set(words.words(table.heading(column)))
    if split_of_heading(table, column):
        return False
    if len(values) > _MOST_VALUES and not heading & _LIKELY:
        return False
    found = _meanings(values)
    if heading & _LIKELY:
        return bool(found) or any(map(splits.mentioned, values)) or (len(values) > 1 and bool(heading & _CERTAIN))
    held = {words.plain(value) for value, split in found.items() if split in HELD}
    return bool(held - {"valid"}) or (bool(held) and "train" in found.values())  # "valid" alone is a row's status


def _from_names(table: Table, column: int) -> list[str]:
    found = _meanings(table.values(column))
    if "train" not in found.values():  # only the rows to hold back are marked
        found[""] = "train"
    for row, cell in enumerate(table.columns[column]):
        if cell not in found:
            raise TailwiseError(
                f"{table.where(row)}: the split must be train, validation or test, and {table.title(column)} has "
                f"{cell!r} (its values include {', '.join(table.values(column)[:5])}). Write one of those. {IGNORE}"
            )
    return [found[cell] for cell in table.columns[column]]


def _from_flags(table: Table, columns: Sequence[int]) -> list[str]:
    """A row that is not for training, and marked as nothing else, is for test."""
    meanings = [split_of_heading(table, column) for column in columns]
    otherwise, marks = "test" if "train" in meanings else "train", []
    for cells in zip(*(table.columns[column] for column in columns), strict=True):
        marked = {split for split, cell in zip(meanings, cells, strict=True) if words.truth(cell)}
        marks.append(next((split for split in (*HELD, "train") if split in marked), otherwise))
    return marks
