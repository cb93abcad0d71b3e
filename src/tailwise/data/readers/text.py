"""Splitting text into a table: CSV with any of the usual separators, or `path label` lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from tailwise.common.errors import TailwiseError
from tailwise.data.readers import splits, words
from tailwise.data.readers.table import TITLE_ROWS, Line, Table, usual_headings
from tailwise.data.walk import IMAGE_SUFFIXES

_SEPARATORS = ",;\t|"
_PATH_END = re.compile(rf"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})[\"']?(?=\s|$)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?")


def read(text: str, name: str, flagged: Sequence[str], is_file: Callable[[str], bool]) -> Table:
    start = [line[:10_000] for line in islice(filter(str.strip, io.StringIO(text)), 2 * TITLE_ROWS)]
    samples = {separator: [_cells(line, separator) for line in start] for separator in _SEPARATORS}
    samples[" "] = [list(filter(None, _path_and_rest(line))) for line in start]
    separator = max(samples, key=lambda separator: _fit(samples[separator], flagged, separator))
    ids = [cells[0] for cells in samples[" "] if len(cells) > 1]
    is_undivided = 2 * sum(len(cells) > 1 for cells in samples[separator]) < len(start)
    if is_undivided and not any(map(words.names_image, ids)) and 2 * sum(map(is_file, ids)) > len(start):
        separator = " "
    if separator == " ":
        return _spaced(text, name, flagged)
    return Table.of_lines(name, list(_delimited(text, separator, name, is_file)), flagged, is_file)


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _fit(rows: list[list[str]], flagged: Sequence[str], separator: str) -> tuple[int, ...]:
    """The right separator sets the usual headings and the images' names apart, in rows of one width."""
    wide = [cells for cells in rows if len(cells) > 1]
    headings = max((usual_headings(cells, flagged) for cells in wide), default=0)
    images = sum(any(map(words.names_image, cells)) for cells in wide)
    if separator == " ":  # it also splits titles and bare names, so it needs better proof
        lone = sum(len(cells) == 1 and words.names_image(cells[0]) for cells in rows)
        return 0, 2 * images > lone and images, headings == 2, 0
    regular = max(Counter(map(len, wide)).values(), default=0)
    return headings == 2, images, headings == 2 or (headings == 1 and 2 * regular > len(rows)), regular


def _delimited(text: str, separator: str, name: str, is_file: Callable[[str], bool]) -> Iterator[Line]:
    reader, number = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 1

    def is_row(line: str, width: int) -> bool:
        cells = [cell.strip(' "') for cell in line.split(separator)]
        if len(cells) >= min(2, width) and any(map(words.names_image, cells)):
            return True
        return len(cells) >= width > 1 and any(map(is_file, filter(None, cells)))

    unclosed = "a quoted cell runs on into the rows below. Is a quote missing?"
    try:
        for cells in reader:
            inner = (line for cell in cells if "\n" in cell for line in cell.split("\n")[1:])
            if reader.line_num > number and any(is_row(line, len(cells)) for line in inner):
                raise TailwiseError(f"{name}, line {number}: {unclosed}")
            if not (number == 1 and cells and cells[0].lower().startswith("sep=")):  # Excel's hint
                yield number, [cell.strip() for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        raise TailwiseError(
            f"{name}, line {number}: {unclosed if reader.line_num > number else f'{error}.'}"
        ) from error


def _path_and_rest(line: str) -> tuple[str, str]:
    """The image's extension ends the path, so both path and label may hold spaces."""
    line = line.strip()
    end = found.end() if (found := _PATH_END.search(line)) else len(line.split()[0]) if line else 0
    return line[:end].strip("\"'"), line[end:].strip()


def _spaced(text: str, name: str, flagged: Sequence[str]) -> Table:
    lines = [(number, list(_path_and_rest(line))) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    lines = [(number, cells) for number, cells in lines if cells[0] != "#"]
    first = next((row for row, (_, cells) in enumerate(lines) if words.names_image(cells[0])), None)
    top = (row for row, (_, cells) in enumerate(lines[:first][:TITLE_ROWS]))
    found = next((row for row in top if usual_headings(" ".join(lines[row][1]).split(), flagged) == 2), None)
    if found is None and first and words.plain(lines[first - 1][1][0]) in words.PATHS:
        found = first - 1
    header = None if found is None else " ".join(lines[found][1]).split()
    body = lines[first or 0 :] if found is None else lines[found + 1 :]
    for number, (path, rest) in body:
        if not rest or (first is not None and not words.names_image(path)):
            raise TailwiseError(f"{name}, line {number}: expected an image's path and a label, not {path[:80]!r}.")
    rests = [rest for _, (_, rest) in body]
    columns = [[path for _, (path, _) in body], *_columns(rests, len(header) - 1 if header else None)]
    table = Table(name, header, columns, [number for number, _ in body])
    if header is None or len(header) == len(columns):
        return table
    return replace(table, header=None)


def _columns(rests: list[str], expected: int | None) -> list[list[str]]:
    """What follows the paths: one label, which may have spaces, or several columns.

    Where it could be either, the whole comes last as a further column, so that a flag can choose.
    """
    rows = [[word.strip('"') for word in re.findall(r'"[^"]+"|\S+', rest)] for rest in rests]
    whole = [row[0] if len(row) == 1 else rest for row, rest in zip(rows, rests, strict=True)]
    gapped = [[cell.strip('"') for cell in re.split(r"\s{2,}|\t", rest)] for rest in rests]
    for cells in (gapped, rows) if expected else (gapped,):
        widths = set(map(len, cells))
        if len(widths) == 1 and (widths == {expected} if expected else widths != {1}):
            return [list(column) for column in zip(*cells, strict=True)]
    if not rows or expected == 1:
        return [whole]

    def is_own_column(position: int) -> bool:
        values = {row[position] for row in rows}
        return min(map(len, rows)) > 1 and (all(map(_NUMBER.fullmatch, values)) or is_split(values))

    def is_split(values: set[str]) -> bool:
        found = splits.among(values)
        return len(found) == len(values) and not set(found.values()).isdisjoint(splits.HELD)

    after: list[list[str]] = []
    while is_own_column(-1):
        after.insert(0, [row.pop() for row in rows])
    before = []
    while is_own_column(0):
        before.append([row.pop(0) for row in rows])
    middle = [[" ".join(row) for row in rows]]
    if len(set(map(len, rows))) == 1:  # as many words in each, so they are columns if they group the images otherwise
        single = [list(column) for column in zip(*rows, strict=True)]
        middle = single if any(len(set(column)) < len(set(middle[0])) for column in single) else middle
    columns = [*before, *middle, *after]
    if len(columns) == 1:
        return [whole]
    return columns + [whole] * (sum(not is_split(set(column)) for column in columns) > 1)
