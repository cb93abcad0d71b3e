"""Deciding which columns of a table hold the labels. Where two readings are plausible, it is refused."""

from collections.abc import Collection, Sequence
from pathlib import PurePath
from typing import NamedTuple

from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data.readers import cells, flags, split_columns, words
from tailwise.data.readers.columns import by_heading
from tailwise.data.readers.table import Table
from tailwise.data.tags import Marks
from tailwise.settings import Reading

_ROBOFLOW = "_classes.csv"  # which has nothing but classes


class Labels(NamedTuple):
    columns: list[int]
    cells: Sequence[str | Marks]  # empty text where a row is not labelled
    about: str


class NoLabels(TailwiseError):
    """Nothing suggests that the table holds labels."""


def labels(table: Table, reading: Reading, taken: Collection[int], named: Collection[int] = ()) -> Labels:
    """`named` are columns that the file itself declares to hold classes."""
    if reading.label_column is not None:
        return _flagged(table, reading.label_column, reading, taken)
    others = [column for column in table.filled(taken) if not split_columns.is_plain_split(table, column)]
    if table.header is None:
        if len(others) == 1:
            return _single(table, others[0], reading)
        raise _undecided(table, others, "has no header, so it does not say which column holds the labels")
    usual = by_heading(table, others, words.LABELS) or [column for column in others if column in named]
    is_roboflow = PurePath(table.name).name == _ROBOFLOW
    marks = flags.columns(table, taken, are_all_classes=is_roboflow, least=1 if reading.several_labels else 2)
    if not usual:
        flags.refuse_blemished(table, others)
    if marks and (
        is_roboflow or (len(marks) > 2 and usual and {*usual} <= {*marks} and flags.are_one_hot(table, marks))
    ):
        return _of_flags(table, marks, reading)
    if marks and not usual:
        _refuse_rivals(table, marks, [column for column in others if column not in marks])
        return _of_flags(table, marks, reading)
    if not usual:
        if empty := by_heading(
            table, [c for c in range(len(table.columns)) if not any(table.columns[c])], words.LABELS
        ):
            return _single(table, empty[0], reading)
        raise _undecided(table, others, "has no column that is plainly of labels")
    rivals = [column for column in others if words.may_be_labels(table.heading(column)) or column in named]
    if words.plain(table.heading(usual[0])) == "label":  # which says more than "type" or "predicted_label" does
        rivals = [column for column in usual if words.plain(table.heading(column)) != "type"]
    if rivals := [column for column in rivals if _competes(table, usual[0], column)]:
        choices = [usual[0], *rivals]
        raise table.refusal(
            "has several columns that could be the labels", f"Pass {table.flags('--label-column', choices)}."
        )
    return _single(table, usual[0], reading)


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


def _flagged(table: Table, wanted: str, reading: Reading, taken: Collection[int]) -> Labels:
    if "," in wanted and table.column(wanted) is None:
        chosen = [table.flagged("--label-column", name.strip()) for name in wanted.split(",")]
        if odd := [column for column in chosen if not flags.is_one(table, column)]:
            raise table.refusal(
                f"has other values than yes and no in {table.title(odd[0])}", "Pass one --label-column."
            )
        return _of_flags(table, chosen, reading)
    column = table.flagged("--label-column", wanted)
    is_finding = (
        flags.is_one(table, column) and not words.may_be_labels(table.heading(column)) and table.heading(column)
    )
    if is_finding and reading.several_labels:
        return _of_flags(table, [column], reading)
    found = _single(table, column, reading)
    unsure = set(filter(flags.is_uncertain, table.values(column))) if is_finding else set()
    if not (unsure and flags.columns(table, taken, are_all_classes=False, least=2)):
        return found
    log.warning(f"Taking {min(unsure)} in {table.title(column)} to mean uncertain, and so no label.")
    return found._replace(cells=["" if cell in unsure else cell for cell in found.cells])


def _refuse_rivals(table: Table, marks: list[int], others: list[int]) -> None:
    """Columns of yes and no may only describe the images, where another names their classes."""
    rivals = [c for c in others if 1 < len(table.values(c)) < len(table) and not cells.are_measures(table.values(c))]
    if rivals and not (len(marks) > 2 and flags.are_one_hot(table, marks)):
        together = ",".join(table.flags("", [column]).strip() for column in marks)
        titles, alone = some(list(map(table.title, marks)), 3), table.flags("--label-column", rivals)
        raise table.refusal(
            f"has yes and no in {titles}, beside other columns that could be the labels",
            f"For a label in each of those, pass --label-column {together}. Or pass {alone}.",
        )


def _single(table: Table, column: int, reading: Reading) -> Labels:
    return Labels([column], cells.labels(table, column, reading), f"labels in {table.title(column)}")


def _of_flags(table: Table, columns: list[int], reading: Reading) -> Labels:
    kind = "columns of yes and no" if reading.several_labels else "one-hot columns"
    about = f"labels in the {kind} {some(list(map(table.title, columns)), 3)}"
    return Labels(columns, flags.labels(table, columns, are_several=reading.several_labels), about)
