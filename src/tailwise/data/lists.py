"""Reading a text file of `path label` lines, as ImageNet-LT ships them."""

import re
from pathlib import Path

from tailwise.data import names
from tailwise.data.listing import Files, Listing
from tailwise.data.pictures import EXTENSIONS
from tailwise.errors import TailwiseError, some

_EXTENSION = re.compile(rf"(?:{'|'.join(map(re.escape, EXTENSIONS))})(?=[\"']?(?:[\s,;]|$))", re.IGNORECASE)
_PADDING = " \t\xa0,;"


def read(path: Path) -> Listing:
    """The image's extension ends the path, so both path and label may hold spaces.

    Paths are relative to the list. Empty rows, `#` comments and lines above the first image are skipped.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise TailwiseError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    labels: dict[Path, str] = {}
    for number, line in enumerate(lines, 1):
        line = line.strip(_PADDING)
        if not line.strip(_PADDING + '"') or line.startswith("#"):
            continue
        extension = _EXTENSION.search(line)
        if extension is None and not labels:
            continue
        where = f"{path}, line {number}"
        if extension is None:
            raise TailwiseError(f"{where}: expected an image's path and a label, not {line[:80]!r}.")
        name, label = line[: extension.end()], line[extension.end() :]
        if label[:1] in ("'", '"'):
            name, label = name.removeprefix(label[0]), label[1:]
        image, label = path.parent / name.replace("\\", "/"), _label(label, where)
        if labels.setdefault(image, label) != label:
            raise TailwiseError(f"{where}: {name} is labelled both {labels[image]!r} and {label!r}.")
    if not labels:
        raise TailwiseError(f"{path} has no lines of the form 'folder/image.jpg label'.")
    listing = Listing.of(Files(list(labels)), labels.values())
    if twins := names.twins(listing.classes):
        raise TailwiseError(f"{path} has labels that differ only in case or spacing: {some(twins)}.")
    return listing


def _label(text: str, where: str) -> str:
    label = text.lstrip(_PADDING)
    separators = set(text[: len(text) - len(label)]) - {" "}
    if not label:
        raise TailwiseError(f"{where}: no label follows the path.")
    if quoted := re.fullmatch(r'"([^"]+)"', label):
        return quoted[1].strip()
    if separators & set(label):
        raise TailwiseError(f"{where}: expected a path and a label, but there are more columns.")
    return label
