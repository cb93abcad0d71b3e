"""Pascal VOC: an XML file for each image, and lists of the splits in ImageSets/Main."""

import io
from pathlib import Path
from typing import Any

from tailwise.common.errors import TailwiseError
from tailwise.data.readers import lists
from tailwise.data.readers.annotations import Annotated, Annotations
from tailwise.data.readers.forms import places
from tailwise.data.readers.holding import Holding, content_of
from tailwise.settings import Reading

_MOST_BYTES, _MOST_NESTED = 2**24, 64
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(holding: Holding, reading: Reading) -> Annotations | None:
    paths = [path for path in holding.ending(".xml") if b"<annotation" in holding.shelf.head(path, 1024)]
    notes = {path: note for path in paths if (note := _parsed(path, holding)).tag == "annotation"}
    if not notes:
        return None
    images = places.merged({path: [_image(path, note, holding)] for path, note in notes.items()}, holding)
    texts = holding.ending(".txt")
    main = [path for path in texts if path.parent.name.lower() == "main"]
    marks, used = lists.held(main or texts, holding.shelf, [image.file for image in images])
    images = [image._replace(split=mark) for image, mark in zip(images, marks, strict=True)]
    about = "Pascal VOC" + f" (splits in {', '.join(map(holding.name, used))})" * bool(used)
    return Annotations(about, images, holding.root, holding.shelf, [*notes, *main, *used], frozenset(), is_typed=True)


def _parsed(path: Path, holding: Holding) -> Any:
    from defusedxml import DefusedXmlException, ElementTree

    depth, events = 0, ElementTree.iterparse(io.BytesIO(content_of(path, holding.shelf, _MOST_BYTES)), ("start", "end"))
    try:
        for event, _ in events:
            if (depth := depth + (1 if event == "start" else -1)) > _MOST_NESTED:
                raise TailwiseError(f"{path} is nested past the limit of {_MOST_NESTED} levels.")
    except DefusedXmlException as error:
        raise TailwiseError(f"{path} declares entities, which a label file may not.") from error
    except ElementTree.ParseError as error:
        raise TailwiseError(f"{path} is not valid XML: {error}. Mend it, or leave it out with --exclude.") from error
    return events.root


def _image(path: Path, note: Any, holding: Holding) -> Annotated:
    def numbers(element: Any, keys: tuple[str, ...], default: str = "") -> Any:
        try:
            return tuple(float((element.findtext(key) or default).replace(",", ".")) for key in keys)
        except ValueError:
            raise TailwiseError(f"{path} needs a number for each of {', '.join(keys)}.") from None

    objects = [
        ((one.findtext("name") or "").strip(), None if (box := one.find("bndbox")) is None else numbers(box, _CORNERS))
        for one in note.findall("object")
    ]
    size = numbers(note, ("size/width", "size/height"), "0")
    return Annotated(
        _file(path, (note.findtext("filename") or "").strip(), holding), objects, size if min(size) > 0 else None
    )


def _file(path: Path, written: str, holding: Holding) -> Path:
    """The file's own name counts for more than the one written in it, which a renaming leaves behind."""
    name = Path(written.replace("\\", "/")).name
    found = (
        holding.by_stem.get(path.stem) or holding.by_stem.get(Path(name).stem) or [path.with_name(name or path.stem)]
    )

    def fit(image: Path) -> tuple[bool, int, bool]:
        return image.parent == path.parent, len({*image.parts[:-1]} & {*path.parts[:-1]}), image.name == name

    best, *others = sorted(found, key=fit, reverse=True)
    if others and fit(others[0]) == fit(best):
        raise TailwiseError(f"{path} could mean {best} or {others[0]}. Leave one out with --exclude.")
    return best
