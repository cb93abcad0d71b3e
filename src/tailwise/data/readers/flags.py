"""Labels as a column of yes and no for each class. A −1 there means uncertain, as in CheXpert."""

from collections.abc import Collection, Sequence

from tailwise.common.errors import TailwiseError
from tailwise.data.readers import split_columns, words
from tailwise.data.readers.found import AreSeveral
from tailwise.data.readers.table import Table
from tailwise.data.tags import Marks


def is_uncertain(cell: str) -> bool:
    return cell[:1] in ("-", "−") and cell[1:2] == "1" and bool(words.truth(cell[1:]))


def is_one(table: Table, column: int) -> bool:
    return all(words.truth(cell) is not None or is_uncertain(cell) for cell in table.values(column))


def columns(table: Table, taken: Collection[int], *, are_all_classes: bool, least: int) -> list[int]:
    """None unless the `least` number of them are filled."""
    binary = [c for c in range(len(table.columns)) if c not in taken and table.heading(c) and is_one(table, c)]
    if are_all_classes:
        return binary
    classes = [column for column in binary if not split_columns.split_of_heading(table, column)]
    for column in binary:  # the vehicle, if no row has both it and another class
        if words.plain(table.heading(column)) == "train" and max(map(len, _ones(table, [*classes, column]))) < 2:
            classes = sorted([*classes, column])
    return classes if sum(bool(table.values(column)) for column in classes) >= least else []


def refuse_blemished(table: Table, others: Sequence[int]) -> None:
    """A stray cell in one of the columns would otherwise cost its whole class."""
    odd = {
        c: [row for row, cell in enumerate(table.columns[c]) if words.truth(cell) is None and not is_uncertain(cell)]
        for c in others
    }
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


def are_one_hot(table: Table, columns: Sequence[int]) -> bool:
    """Whether each row that has any mark has one yes."""
    rows = zip(_ones(table, columns), *(table.columns[column] for column in columns), strict=True)
    return all(len(ones) == 1 or not any(cells) for ones, *cells in rows)


def labels(table: Table, columns: Sequence[int], *, are_several: bool) -> Sequence[str | Marks]:
    """A blank means no. But where the other rows are filled in, a row of nothing but blanks is not labelled yet."""
    ones = _ones(table, columns)
    if not are_several:
        if not are_one_hot(table, columns):
            raise AreSeveral(table.name)
        return [table.heading(own[0]) if own else "" for own in ones]
    rows, names = (
        list(zip(*(table.columns[column] for column in columns), strict=True)),
        list(map(table.heading, columns)),
    )
    are_filled = all(all(cells) for cells in rows if any(cells)) and any(
        len(own) < len(columns) for own, c in zip(ones, rows, strict=True) if any(c)
    )
    found: dict[tuple[str, ...], str | Marks] = {}
    for own, cells in zip(ones, rows, strict=True):
        if cells not in found:
            asked = (name for name, cell in zip(names, cells, strict=True) if not is_uncertain(cell))
            found[cells] = Marks.of(map(table.heading, own), asked) if any(cells) or not are_filled else ""
    return [found[cells] for cells in rows]
