"""Camtrap DP 1.0 (camtrap-dp.tdwg.org): tables of deployments, media and observations."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from tailwise.common.progress import log
from tailwise.data.readers import formats
from tailwise.data.readers.annotations import IN_SHARES, Annotated, Annotations, Corners, from_corner
from tailwise.data.readers.forms import places
from tailwise.data.readers.found import NoGroups
from tailwise.data.readers.holding import Holding
from tailwise.settings import Reading

_Record = dict[str, str]
_BOX = ("bboxX", "bboxY", "bboxWidth", "bboxHeight")
_KEYS = ("mediaID", "deploymentID", "observationType", "filePath", "locationID")


def read(holding: Holding, reading: Reading) -> Annotations | None:
    for path, package in holding.documents.items():
        listed = package["resources"] if isinstance(package.get("resources"), list) else []
        tables = {one.get("name"): path.parent / str(one.get("path")) for one in listed if isinstance(one, dict)}
        if {"media", "observations"} <= tables.keys():
            own = {name: tables[name] for name in ("media", "observations", "deployments") if name in tables}
            if any(
                ".." in table.parts[len(path.parent.parts) :] or not table.is_relative_to(path.parent)
                for table in own.values()
            ):
                raise ValueError("a table lies outside the package")
            return _read(path, own, holding, reading)
    return None


def _records(path: Path | None, holding: Holding) -> list[_Record]:
    if path is None:
        return []
    table = formats.read(path, _KEYS, lambda cell: False, holding.shelf).popitem()[1]
    spelt = {str(table.column(key)): key for key in (*_KEYS, *_BOX, "scientificName", "observationLevel")}
    header = [spelt.get(str(column), table.heading(column)) for column in range(len(table.columns))]
    return [dict(zip(header, cells, strict=True)) for cells in zip(*table.columns, strict=True)]


def _read(path: Path, tables: dict[str, Path], holding: Holding, reading: Reading) -> Annotations:
    sites = {one["deploymentID"]: one for one in _records(tables.get("deployments"), holding)}
    media = [
        one for one in _records(tables["media"], holding) if (one.get("fileMediatype") or "image").startswith("image")
    ]
    seen = defaultdict[str, list[_Record]](list)
    for key, observation in _observed(_records(tables["observations"], holding), media):
        seen[key].append(observation)

    def group(one: _Record) -> str:
        about = sites.get(one["deploymentID"], {}) | one
        if reading.group_column and reading.group_column not in about:
            raise NoGroups(f"The media and deployments of {path} have no column {reading.group_column!r}.")
        return about[reading.group_column] if reading.group_column else about.get("locationID") or about["deploymentID"]

    # A package may point to its images on the web, and have them here by their names.
    names = [(one.get("fileName") if "://" in one["filePath"] else None) or one["filePath"] for one in media]
    images = [
        Annotated(file, list(map(_object, _surest(seen[one["mediaID"]]))), IN_SHARES, None, group(one))
        for one, file in zip(media, places.files_of(names, path, holding), strict=True)
    ]
    about, used = f"Camtrap DP (groups by {reading.group_column or 'location'})", frozenset({"images", "group_column"})
    images = places.merged({path: images}, holding)
    return Annotations(about, images, holding.root, holding.shelf, [path, *tables.values()], used, is_typed=True)


def _observed(observations: list[_Record], media: list[_Record]) -> Iterator[tuple[str, _Record]]:
    """With the id of each image that they are of. That of an event holds for its images that have none of their own."""
    events = [one for one in observations if one.get("observationLevel") == "event" or not one.get("mediaID")]
    own = [one for one in observations if one.get("observationLevel") != "event" and one.get("mediaID")]
    yield from ((one["mediaID"], one) for one in own)
    labelled, times = {one["mediaID"] for one in own}, defaultdict[str, list[tuple[datetime, str]]](list)
    for one in media if events else ():
        if one["mediaID"] not in labelled:
            times[one["deploymentID"]].append((datetime.fromisoformat(one["timestamp"]), one["mediaID"]))
    times, reached = defaultdict(list, {site: sorted(shots) for site, shots in times.items()}), set()
    for event in events:
        shots, ends = (
            times[event["deploymentID"]],
            [datetime.fromisoformat(event[f"event{e}"]) for e in ("Start", "End")],
        )
        first, last = (
            find(shots, end, key=lambda shot: shot[0])
            for find, end in zip((bisect_left, bisect_right), ends, strict=True)
        )
        reached.update(shots[first:last])
        yield from ((key, event) for _, key in shots[first:last])
    if reached:
        log.warning(f"{len(reached):,} images have only their event's label, and may not all show the animal.")


def _surest(observations: list[_Record]) -> list[_Record]:
    return [one for one in observations if one.get("classificationMethod") != "machine"] or observations


def _object(observation: _Record) -> tuple[str | None, Corners | None]:
    kind, box = observation["observationType"].lower(), [observation.get(key, "").replace(",", ".") for key in _BOX]
    label = (
        observation.get("scientificName")
        if kind == "animal"
        else kind
        if kind in ("human", "vehicle", "blank")
        else None
    )
    return label or None, from_corner(box) if all(box) else None
