"""What MegaDetector and SpeciesNet write. Their boxes are shares of the image, and their labels are a model's."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tailwise.common.errors import TailwiseError
from tailwise.data.readers.annotations import IN_SHARES, Annotated, Annotations, Corners, from_corner
from tailwise.data.readers.forms import places
from tailwise.data.readers.holding import Holding
from tailwise.settings import Reading

_USUAL_THRESHOLD = 0.2  # MegaDetector 5's, where the file names none
_Objects = list[tuple[str | None, Corners | None]]


def of_megadetector(holding: Holding, reading: Reading) -> Annotations | None:
    """A box has its likeliest classification, or else what the detector took it for."""

    def read(document: dict[str, Any]) -> list[tuple[str, _Objects]]:
        about = document.get("info", {}).get("detector_metadata", {})
        least, kinds = about.get("typical_detection_threshold", _USUAL_THRESHOLD), document["detection_categories"]

        def label(found: dict[str, Any]) -> str | None:
            if guesses := found.get("classifications"):
                return document["classification_categories"][str(max(guesses, key=lambda guess: guess[1])[0])]
            kind = kinds[str(found["category"])]
            return None if kind == "animal" and document.get("classification_categories") else kind

        return [
            (
                one["file"],
                [(label(b), from_corner(b["bbox"])) for b in one.get("detections") or () if b["conf"] >= least],
            )
            for one in document["images"]
        ]

    documents = {path: one for path, one in holding.documents.items() if {"images", "detection_categories"} <= {*one}}
    for path, document in documents.items():
        if not holding.given and not document.get("classification_categories"):
            raise TailwiseError(
                f"{path} is a detector's file, with boxes and no species. To label its boxes by their images' folders, "
                "pass that file with --label-depth 1. To go by the folders alone, pass --label-depth 1 here."
            )
    return _annotations("MegaDetector", documents, read, holding, reading)


def of_speciesnet(holding: Holding, reading: Reading) -> Annotations | None:
    """It classifies an image's surest detection. The common name comes last in its taxon."""

    def objects(one: dict[str, Any]) -> _Objects:
        sure = [found for found in one.get("detections") or () if found["conf"] >= _USUAL_THRESHOLD]
        box = from_corner(max(sure, key=lambda found: found["conf"])["bbox"]) if sure else None
        name = one.get("prediction", "").rpartition(";")[2]
        return [(None if name == "no cv result" else name, box)] if box or name else []

    def read(document: dict[str, Any]) -> list[tuple[str, _Objects]]:
        return [(one["filepath"], objects(one)) for one in document["predictions"]]

    def is_one(records: Any) -> bool:
        return isinstance(records, list) and bool(records) and all("filepath" in one for one in records[:1])

    documents = {path: one for path, one in holding.documents.items() if is_one(one.get("predictions"))}
    return _annotations("SpeciesNet", documents, read, holding, reading)


def _annotations(
    form: str,
    documents: dict[Path, dict[str, Any]],
    read: Callable[[dict[str, Any]], list[tuple[str, _Objects]]],
    holding: Holding,
    reading: Reading,
) -> Annotations | None:
    parts, depth = {}, reading.label_depth
    for path, document in documents.items():
        records, split = read(document), places.split_of(path, holding)
        files = places.files_of([name for name, _ in records], path, holding)
        parts[path] = [Annotated(file, own, IN_SHARES, split) for file, (_, own) in zip(files, records, strict=True)]
    if not parts:
        return None
    images = places.merged(parts, holding)
    for image in images if depth else ():
        folders = holding.name(image.file).split("/")[:-1][:depth]
        image.objects[:] = [(folders[-1] if folders else None, box) for _, box in image.objects]
    about = f"{form} ({holding.name(min(parts))}, {'labelled by the folders' if depth else 'labelled by that model'})"
    return Annotations(about, images, holding.root, holding.shelf, list(parts), frozenset({"images", "label_depth"}))
