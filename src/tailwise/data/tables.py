"""Reading a label file: CSV or TSV with a header, or else a list of `path label` lines."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from tailwise.data import lists, names
from tailwise.data.finder import Finder
from tailwise.data.folders import split_named, unlisted
from tailwise.data.listing import Files, Listing
from tailwise.data.lists import Row
from tailwise.errors import TailwiseError, some
from tailwise.progress import log
from tailwise.settings import Reading

MAX_BYTES = 2**30
_TITLE_ROWS = 30
_USUAL = {  # the likeliest first, and spelt as `_plain` leaves them
    "path": "path filepath imagepath imgpath filename file imagefile imagename image img photo picture "
    "imageid imgid photoid id name",
    "label": "label labels class classname category species breed target diagnosis type classid categoryid",
    "group": "",
    "split": "split subset",
}


def read_splits(path: Path, reading: Reading) -> dict[str, Listing]:
    """The splits that a column "split" gives, or the one listing under "all"."""
    root = Path(reading.images).expanduser() if reading.images else path.parent
    if not root.is_dir():
        raise TailwiseError(f"There is no folder {root} to look for the images in.")
    written = list(_rows(path, reading))
    if unlabelled := sum(not row.label for row in written):
        log.warning(f"Ignoring {unlabelled:,} rows of {path} that have no label.")
    written = [row for row in written if row.label]
    spelling, find = names.commonest_spellings([row.label for row in written]), Finder(root)
    rows: dict[Path, Row] = {}
    for row in written:
        row = row._replace(label=spelling[row.label])
        first = rows.setdefault(find(row.path, row.label), row)
        if first.label != row.label:
            raise TailwiseError(
                f"{path}, line {row.line}: {row.path} is labelled both {first.label!r} and {row.label!r}."
            )
    if len(rows) < len(written):
        log.warning(f"Ignoring {len(written) - len(rows):,} rows of {path} that repeat an image.")
    if rows and not any(map(Path.is_file, rows)):
        raise TailwiseError(
            f"No image of {path} is under {root}; the first is {written[0].path!r}. Pass --images FOLDER."
        )
    if others := unlisted(list(rows)):
        log.info(f"{len(others):,} images beside those of {path} have no row in it, such as {others[0].name}.")

    listing = Listing.of(Files(list(rows)), (row.label for row in rows.values()))
    if reading.group_column:  # a row without a group is a group of its own
        listing = replace(listing, groups=np.array([row.group or f"\n{row.line}" for row in rows.values()]))
    splits = np.array([split_named(row.split) or "" for row in rows.values()])
    if not any(splits):
        return {"all": listing}
    for row, split in zip(rows.values(), splits, strict=True):
        if not split:
            raise TailwiseError(
                f"{path}, line {row.line}: the split must be train, validation or test, not {row.split!r}."
            )
    return {str(split): listing.select(splits == split).without_empty_classes() for split in np.unique(splits)}


def _rows(path: Path, reading: Reading) -> Iterator[Row]:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise TailwiseError(f"{path} is a workbook. Save the sheet as CSV in UTF-8.")
    if path.stat().st_size > MAX_BYTES:
        raise TailwiseError(f"{path} is too large for a label file; the limit is {MAX_BYTES >> 30} GiB.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TailwiseError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from error
    named = {"path": reading.path_column, "label": reading.label_column, "group": reading.group_column}
    seen: list[str] = []
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for header in islice(reader, _TITLE_ROWS):
                seen = max(seen, [cell for cell in header if cell], key=len)
                columns = {role: _column(header, named.get(role), _USUAL[role], path) for role in _USUAL}
                if all(columns[role] is not None for role in _USUAL if role in ("path", "label") or named.get(role)):
                    return iter([*_body(((reader.line_num, cells) for cells in reader), header, columns, path)])
        except csv.Error as error:
            raise TailwiseError(f"{path}, line {reader.line_num}: {error}.") from error
    if any(named.values()):
        wanted = " and ".join(repr(name) for name in named.values() if name)
        raise TailwiseError(f"{path} needs columns for path and label, and {wanted}. It has: {some(seen, 12)}.")
    return lists.rows(text, path)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", names.clean(name)).casefold()


def _column(header: Sequence[str], named: str | None, usual: str, path: Path) -> int | None:
    plain = [_plain(cell) for cell in header]
    for name in [_plain(named)] if named else usual.split():
        if plain.count(name) > 1:
            raise TailwiseError(f"{path} has two columns named {header[plain.index(name)]!r}.")
        if name in plain:
            return plain.index(name)
    return None


def _body(
    lines: Iterator[tuple[int, list[str]]], header: list[str], columns: dict[str, int | None], path: Path
) -> Iterator[Row]:
    for line, cells in lines:
        if cells == header or not "".join(cells).strip():
            continue
        if "".join(cells[len(header) :]).strip():
            raise TailwiseError(f"{path}, line {line}: there are more cells than columns. Is a quote missing?")
        cells += [""] * len(header)
        row = Row(line, **{role: cells[column].strip() for role, column in columns.items() if column is not None})
        if "\n" in row.path + row.label:
            raise TailwiseError(f"{path}, line {line}: a path or label runs over several lines. Is a quote missing?")
        if row.path:
            yield row
        elif row.label:
            log.warning(f"Ignoring line {line} of {path}, which names no image.")
