"""COCO (cocodataset.org/#format-data), and COCO Camera Traps, which adds locations and may have no boxes."""

from pathlib import Path
from typing import Any

from tailwise.common.errors import TailwiseError, some
from tailwise.data.readers import splits
from tailwise.data.readers.annotations import IN_SHARES, Annotated, Annotations, from_corner
from tailwise.data.readers.forms import places
from tailwise.data.readers.found import NoGroups
from tailwise.data.readers.holding import Holding
from tailwise.data.readers.table import as_text
from tailwise.settings import Reading


def read(holding: Holding, reading: Reading) -> Annotations | None:
    keys = {"images", "annotations", "categories"}
    if not (documents := {path: one for path, one in holding.documents.items() if keys <= one.keys()}):
        return None
    group = reading.group_column or "location"
    parts = {path: _images(path, document, holding, group) for path, document in documents.items()}
    images = places.merged(parts, holding)
    if reading.group_column and not any(image.group for image in images):
        raise NoGroups(f"The images of {min(parts)} have no field {group!r}. Pass another as --group-column.")
    about = some(list(map(holding.name, parts)), 3) + f", groups in {group!r}" * any(image.group for image in images)
    used = frozenset({"images", "group_column"})
    return Annotations(f"COCO ({about})", images, holding.root, holding.shelf, list(parts), used)


def _images(path: Path, document: dict[str, Any], holding: Holding, group: str) -> list[Annotated]:
    names, records = {str(kind["id"]): as_text(kind["name"]) for kind in document["categories"]}, document["images"]
    files, split = places.files_of([one["file_name"] for one in records], path, holding), places.split_of(path, holding)
    images = {
        str(one["id"]): Annotated(
            file,
            [],
            (float(one["width"]), float(one["height"]))
            if min(one.get("width") or 0, one.get("height") or 0) > 0
            else None,
            split or splits.named(str(one.get("split"))),
            "" if one.get(group) is None else str(one[group]),
        )
        for one, file in zip(records, files, strict=True)
    }
    if len(images) < len(records):
        raise TailwiseError(f"{path} gives two images one id, so their labels cannot be told apart.")
    for note in document["annotations"]:
        key, kind = str(note["image_id"]), str(note["category_id"])
        if key not in images or kind not in names:
            raise TailwiseError(f"{path} has an annotation for the image {key} and the category {kind}, and lacks one.")
        if note.get("bbox_relative"):  # COCO Camera Traps has one kind or the other
            images[key] = images[key]._replace(size=IN_SHARES)
        box = note.get("bbox_relative") or note.get("bbox")
        images[key].objects.append((names[kind], from_corner(box) if box else None))
    return list(images.values())
