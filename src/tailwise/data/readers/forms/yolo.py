"""YOLO, as Ultralytics and Darknet read it: a text file for each image, with a line for each box or outline."""

import re
from pathlib import Path
from typing import Any

from tailwise.common.errors import TailwiseError
from tailwise.data.readers import lists, splits
from tailwise.data.readers.annotations import IN_SHARES, Annotated, Annotations, Corners
from tailwise.data.readers.holding import Holding, text_of
from tailwise.settings import Reading

_MOST_BYTES = 2**20  # of the YAML file
_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*\d+(?:\.0+)?(?:[ \t]+[-+.\deE]+){4}")
_NAMES = ("classes.txt", "obj.names", "classes.names", "labels.txt")


def read(holding: Holding, reading: Reading) -> Annotations | None:
    if holding.given and not holding.ending(".yaml", ".yml"):
        return None
    texts = {path for path in holding.files if path.suffix == ".txt"}
    own = {image: path for image in holding.images if (path := _labels_of(image, texts))} if texts else {}
    if not any(_LINE.match(holding.shelf.head(path, 256)) for path in list(own.values())[:: 1 + len(own) // 500]):
        return None
    source, about = _description(holding)
    listed = about.get("names") or []
    names = {int(key): name for key, name in (listed.items() if isinstance(listed, dict) else enumerate(listed))}
    if not all(isinstance(name, str | int | float) for name in names.values()):
        raise TailwiseError(f"In {source}, each of the names must be text.")
    images = [
        Annotated(
            image, _objects(own[image], holding, names, "kpt_shape" in about) if image in own else [], IN_SHARES, mark
        )
        for image, mark in zip(holding.images, _splits(about, source, holding), strict=True)
    ]
    told = f"names in {holding.name(source)}" if source else "no data.yaml or classes.txt, so the classes are numbers"
    return Annotations(f"YOLO ({told})", images, holding.root, holding.shelf, [*filter(None, [source]), *own.values()])


def _labels_of(image: Path, texts: set[Path]) -> Path | None:
    """Beside it, or with labels/ for the last images/ in its path."""
    parts = (beside := image.with_suffix(".txt")).parts
    places = [place for place, name in enumerate(parts) if name.lower() in ("images", "jpegimages")]
    apart = [Path(*parts[:place], "labels", *parts[place + 1 :]) for place in places[-1:]]
    return next((path for path in (*apart, beside) if path in texts), None)


def _description(holding: Holding) -> tuple[Path | None, dict[str, Any]]:
    import yaml

    found = {}
    for path in holding.ending(".yaml", ".yml"):
        try:
            found[path] = yaml.safe_load(text_of(path, holding.shelf, _MOST_BYTES))
        except (yaml.YAMLError, RecursionError) as error:
            raise TailwiseError(f"{path} is not valid YAML: {' '.join(str(error).split())[:200]}.") from error
    found = {path: about for path, about in found.items() if isinstance(about, dict) and "names" in about}
    if len(found) > 1:
        raise TailwiseError(f"{holding.root} has both {min(found).name} and {max(found).name}. Pass one of them.")
    if found:
        return found.popitem()
    for path in (path for name in _NAMES for path in holding.files if path.name.lower() == name):
        return path, {"names": lists.lines_of(path, holding.shelf)}
    return None, {}


def _splits(about: dict[str, Any], source: Path | None, holding: Holding) -> list[str | None]:
    """Each is a folder or a list of files, or several. One that repeats the training images holds none back."""
    marks = list[str | None]([None] * len(holding.images))
    paths = [f"/{holding.name(image)}" for image in holding.images]
    for key in ("val", "test"):
        entries = about.get(key) if about.get(key) != about.get("train") else None
        for entry in filter(None, entries if isinstance(entries, list) else [entries]):
            parts = [part for part in re.split(r"[\\/]", entry) if part not in ("", ".", "..")]
            if source and entry.endswith(".txt"):
                is_in = lists.named_in(lists.lines_of(source.parent / parts[-1], holding.shelf), holding.images)
            else:  # as much of its end as is here, since it may be a path on another computer
                ends = ([f"/{'/'.join(parts[start:])}/" in path for path in paths] for start in range(len(parts)))
                is_in = next(filter(any, ends), [False] * len(paths))
            if not all(is_in):
                marks = [splits.named(key) if is_held else mark for mark, is_held in zip(marks, is_in, strict=True)]
    return marks


def _objects(
    path: Path, holding: Holding, names: dict[int, Any], has_points: bool
) -> list[tuple[str | None, Corners | None]]:
    found: list[tuple[str | None, Corners | None]] = []
    for line in lists.lines_of(path, holding.shelf):
        try:
            kind, *values = map(float, line.split())
            if has_points or len(values) in (4, 5):  # a fifth is a detector's confidence
                x, y, width, height = values[:4]
                box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            else:
                xs, ys = values[0:-1:2], values[1::2]
                box = min(xs), min(ys), max(xs), max(ys)
            found.append((str(names[int(kind)] if names else int(kind)), box))
        except (ValueError, KeyError):
            raise TailwiseError(
                f"{path} has the line {line[:60]!r}, which is no known class's number and a box."
            ) from None
    return found
