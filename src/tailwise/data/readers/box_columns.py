"""The columns of a table that give each row a box."""

from typing import NamedTuple

from tailwise.common.errors import TailwiseError
from tailwise.data.readers import words
from tailwise.data.readers.annotations import IN_SHARES, Corners, from_corner
from tailwise.data.readers.table import Table

_CORNERS = ["xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom"]
_SIZED = ["x y w h", "x y width height", "left top width height", "xmin ymin width height"]
_CENTRED = ["xcenter ycenter width height", "cx cy w h"]
_PREFIXES = ("", "bbox", "box")


class Boxed(NamedTuple):
    columns: list[int]  # with those of the images' sizes
    boxes: list[Corners | None]
    sizes: list[tuple[float, float] | None]
    about: str


def read(table: Table) -> Boxed | None:
    """They are shares of the image if none is above 1, and else pixels."""
    headings = {words.plain(table.heading(column)): column for column in range(len(table.columns))}
    forms = (
        (form, [prefix + key for key in form.split()]) for prefix in _PREFIXES for form in _CORNERS + _SIZED + _CENTRED
    )
    form, keys = next(((form, keys) for form, keys in forms if {*keys} <= headings.keys()), ("", []))
    if not form:
        return None
    rows = _numbers(table, columns := [headings[key] for key in keys])
    about = f"boxes in {', '.join(map(table.title, columns))}" + " from the top left" * (form in _SIZED)
    if form in _CENTRED:
        rows = [row and (row[0] - row[2] / 2, row[1] - row[3] / 2, *row[2:]) for row in rows]
    boxes = [
        None if not row else (row[0], row[1], row[2], row[3]) if form in _CORNERS else from_corner(row) for row in rows
    ]
    sides = next(
        (
            [headings[key] for key in pair]
            for pair in (("imagewidth", "imageheight"), ("width", "height"))
            if {*pair} <= headings.keys() - {*keys}
        ),
        [],
    )
    if all(max(row) <= 1.01 for row in rows if row):
        return Boxed([*columns, *sides], boxes, [IN_SHARES] * len(table), about)
    sizes = [(row[0], row[1]) if row and min(row) > 0 else None for row in _numbers(table, sides)] or [None] * len(
        table
    )
    return Boxed([*columns, *sides], boxes, sizes, about)


def _numbers(table: Table, columns: list[int]) -> list[tuple[float, ...] | None]:
    found: list[tuple[float, ...] | None] = []
    for row, cells in enumerate(zip(*(table.columns[column] for column in columns), strict=True)):
        try:
            found.append(tuple(float(cell.replace(",", ".")) for cell in cells) if any(cells) else None)
        except ValueError:
            titles = ", ".join(map(table.title, columns))
            raise TailwiseError(f"{table.where(row)}: {titles} must all be numbers, or all be empty.") from None
    return found
