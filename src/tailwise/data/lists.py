"""Parsing `path label` lines, as ImageNet-LT ships them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tailwise.data.pictures import EXTENSIONS
from tailwise.errors import TailwiseError

_EXTENSION = re.compile(rf"(?:{'|'.join(map(re.escape, EXTENSIONS))})(?=[\"']?(?:[\s,;]|$))", re.IGNORECASE)
_PADDING = " \t\xa0,;"
_HINT = "If it is a table, name its columns with --path-column and --label-column."


class Row(NamedTuple):
    line: int
    path: str
    label: str
    group: str = ""
    split: str = ""


def rows(text: str, path: Path) -> Iterator[Row]:
    """The image's extension ends the path, so both path and label may hold spaces.

    Empty rows, `#` comments and lines above the first image are skipped.
    """
    begun = False
    for number, line in enumerate(text.splitlines(), 1):
        line, where = line.strip(_PADDING), f"{path}, line {number}"
        extension = _EXTENSION.search(line)
        if not line.strip(_PADDING + '"') or line.startswith("#") or not (extension or begun):
            continue
        if extension is None:
            raise TailwiseError(f"{where}: expected an image's path and a label, not {line[:80]!r}.")
        name, label, begun = line[: extension.end()], line[extension.end() :], True
        if label[:1] in ("'", '"'):
            name, label = name.removeprefix(label[0]), label[1:]
        yield Row(number, name, _label(label, where))
    if not begun:
        raise TailwiseError(f"{path} has no lines of the form 'folder/image.jpg label'. {_HINT}")


def _label(text: str, where: str) -> str:
    label = text.lstrip(_PADDING)
    separators = set(text[: len(text) - len(label)]) - {" "}
    if not label:
        raise TailwiseError(f"{where}: no label follows the path. {_HINT}")
    if quoted := re.fullmatch(r'"([^"]+)"', label):
        return quoted[1].strip()
    if separators & set(label):
        raise TailwiseError(f"{where}: expected a path and a label, but there are more columns. {_HINT}")
    return label
