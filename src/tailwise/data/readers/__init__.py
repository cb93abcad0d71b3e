"""Reading the user's data in any form, applying the settings that hold for all forms, and saying what was read."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data import names, walk
from tailwise.data.listing import Boxes, Listing, files_of
from tailwise.data.readers import opening, several
from tailwise.data.readers.found import AreSeveral, Found, NoGroups, NoSplits
from tailwise.settings import Reading

_OF_SOME_FORMS = ("path_column", "label_column", "label_separator", "split_column", "label_depth", "images")


def read_splits(data: Any, reading: Reading, known: Sequence[str] = ()) -> dict[str, Listing]:
    """The listings named "train", "validation" and "test" that the data has, or the one named "all".

    `known` are the classes that the labels will be matched with.
    """
    return read_all(data, None, reading, known).splits


def read_whole(data: Any, test: Any, reading: Reading, known: Sequence[str] = ()) -> dict[str, Listing]:
    """The same, with `test` in place of any test split."""
    return read_all(data, test, reading, known).splits


def read_all(data: Any, test: Any, reading: Reading, known: Sequence[str] = ()) -> Found:
    """A setting that neither has any use for is refused."""
    found, reading = _read(data, reading, known)
    if test is not None:
        classes = list(dict.fromkeys([*known, *(name for part in found.splits.values() for name in part.label_sizes)]))
        try:
            other = _to_score(test, reading, classes, needs_groups=False)
        except NoSplits:  # the flag was for the training table
            other = _to_score(test, reading.model_copy(update={"split_column": None}), classes, needs_groups=False)
        found = replace(found, splits=found.splits | other.splits, used=found.used | other.used)
    return _checked(found, data, reading)


def for_scoring(data: Any, reading: Reading, known: Sequence[str] = (), *, needs_groups: bool = False) -> Listing:
    """The test split, or failing that the validation split, or failing that all there is. With any groups."""
    return _checked(_to_score(data, reading, known, needs_groups=needs_groups), data, reading).splits["test"]


def _to_score(data: Any, reading: Reading, known: Sequence[str], *, needs_groups: bool) -> Found:
    try:
        found = _read(data, reading, known)[0]
    except NoGroups:
        if needs_groups:
            raise
        found = _read(data, reading.ungrouped(), known)[0]
    chosen = next(name for name in ("test", "validation", "all", "train") if name in found.splits)
    if len(found.splits) > 1:
        log.info(f"Of those, the {chosen} images are scored.")
    return replace(found, splits={"test": found.splits[chosen]})


def _checked(found: Found, data: Any, reading: Reading) -> Found:
    for name in _OF_SOME_FORMS:
        if name not in found.used and (value := getattr(reading, name)) and str(value).lower() != "none":
            raise TailwiseError(
                f"--{name.replace('_', '-')} would do nothing, since {_name(data)} is read as {found.about}. "
                "Leave it out."
            )
    for pattern in set(reading.exclude) - found.used:
        raise TailwiseError(f'--exclude "{pattern}" fits no file of {_name(data)}. Correct it, or leave it out.')
    return found


def _read(data: Any, reading: Reading, known: Sequence[str]) -> tuple[Found, Reading]:
    """Also the settings under which more data of its kind is to be read."""
    given = reading
    if not reading.several_labels and not reading.label_separator and several.could_be_split(known):
        reading = reading.model_copy(update={"label_separator": "none"})
    with opening.opening():
        try:
            found = opening.read(data, reading)
        except AreSeveral as finding:
            found = opening.read(
                data, reading.model_copy(update={"several_labels": True, "label_separator": finding.separator})
            )
    are_joined = reading is not given and found.is_typed and several.seem_joined(found.splits, known)
    if reading.several_labels or are_joined or any(listing.tags for listing in found.splits.values()):
        if known and not reading.several_labels:
            raise TailwiseError(
                f"{_name(data)} has several labels an image, and the model or its training data has one. If a "
                "separator is part of the names, pass --label-separator none. If not, train with --several-labels."
            )
        found = replace(found, splits=several.as_tags(found.splits, known))
        given = given.model_copy(update={"several_labels": True})
    found = _grouped(_without_excluded(found, reading), data, reading)
    splits = found.splits
    if found.is_typed and not reading.exact_labels:
        counts = Counter[str]()
        for listing in splits.values():
            counts.update(listing.label_sizes)
        spelling = names.commonest_spellings(counts, known)
        splits = {split: _in_order(listing.renamed(spelling)) for split, listing in splits.items()}
    splits = {split: kept for split, listing in splits.items() if len(kept := _without_ignored(listing, reading))}
    classes = len({name for listing in splits.values() for name in listing.label_sizes})
    if not classes:
        advice = " To ignore no label, pass --set ignore_labels=[]." * any(map(len, found.splits.values()))
        raise TailwiseError(f"{_name(data)} has no labelled images.{advice * bool(reading.ignore_labels)}")
    unit = "boxes" if any(isinstance(listing.source, Boxes) for listing in splits.values()) else "images"
    sizes = ", ".join(f"{len(listing):,} {split}" for split, listing in splits.items())
    sizes = sizes.replace(" all", f" {unit}, no splits") if "all" in splits else f"{sizes} {unit}"
    kinds = (
        f"label{'s' * (classes != 1)}, any number an image" if given.several_labels else f"class{'es' * (classes != 1)}"
    )
    log.info(f"Read {_name(data)} as {found.about}: {sizes}, {classes:,} {kinds}.")
    return replace(found, splits=splits), given


def _file_names(listing: Listing) -> list[str]:
    """Relative to the data."""
    source = listing.source
    return source.files.names(source.places[listing.rows]) if isinstance(source, Boxes) else source.names(listing.rows)


def _without_excluded(found: Found, reading: Reading) -> Found:
    splits, used = dict(found.splits), set(found.used)
    for split, listing in found.splits.items():
        if reading.exclude and files_of(listing.source):
            fitting = [walk.matching(name, reading.exclude) for name in _file_names(listing)]
            splits[split] = listing.select(np.array([not own for own in fitting], dtype=bool)).without_empty_classes()
            used.update(*fitting)
    return replace(found, splits=splits, used=frozenset(used))


def _grouped(found: Found, data: Any, reading: Reading) -> Found:
    if reading.group_column and any(listing.groups is None for listing in found.splits.values()):
        raise NoGroups(
            f"{_name(data)} has no columns, so none of groups. Pass --group-pattern in place of --group-column."
        )
    if not reading.group_pattern:
        return found
    if reading.group_column:
        raise TailwiseError("Pass either --group-column or --group-pattern, and none as the other.")
    splits, pattern, missed, every = {}, re.compile(reading.group_pattern), list[str](), set[str]()
    for split, listing in found.splits.items():
        own = _file_names(listing)
        matches = [pattern.search(name) for name in own]
        groups = np.full(listing.rows.max(initial=0) + 1, "", dtype=object)
        groups[listing.rows] = [("/".join(match.groups("")) or match[0]) if match else "" for match in matches]
        missed += [name for name, match in zip(own, matches, strict=True) if not match]
        splits[split], every = replace(listing, groups=groups), every | set(groups[listing.rows]) - {""}
    if not every:
        raise NoGroups(f"--group-pattern fits no image's name, such as {some(missed, 1)}. Correct it, or leave it out.")
    if missed:
        log.warning(f"--group-pattern does not fit {len(missed):,} images, which are in no group: {some(missed, 3)}.")
    log.info(f"The images' names give {len(every):,} groups: {some(sorted(every))}.")
    return replace(found, splits=splits)


def respelt(listing: Listing, known: Sequence[str], reading: Reading) -> Listing:
    return listing if reading.exact_labels else listing.respelt(known)


def unknown_labels(listing: Listing, classes: Sequence[str]) -> dict[str, int]:
    known, sizes = set(classes), listing.label_sizes
    others = {name: count for name, count in sizes.items() if count and name not in known}
    if known.isdisjoint(sizes) if listing.tags else sum(others.values()) == len(listing):
        raise TailwiseError(f"None of the labels to score ({some(list(others))}) is a class ({some(classes)}).")
    return others


def matched(listing: Listing, classes: Sequence[str], reading: Reading) -> tuple[Listing, dict[str, int]]:
    """The images of a model's classes, matched by name; and how many have each other label, which are not scored."""
    listing = respelt(listing, classes, reading)
    if others := unknown_labels(listing, classes):
        log.warning(f"Not scoring {sum(others.values()):,} images of unknown classes: {some(list(others))}.")
    return listing if listing.tags else listing.with_classes(classes), others


def _name(data: Any) -> str:
    return str(data) if isinstance(data, str | os.PathLike) else "the data"


def _in_order(listing: Listing) -> Listing:
    return listing.with_classes(names.in_order(listing.classes))


def _without_ignored(listing: Listing, reading: Reading) -> Listing:
    sizes = listing.label_sizes
    if not (ignored := names.among(list(sizes), reading.ignore_labels, exactly=reading.exact_labels)):
        return listing
    what = "the labels of " if listing.tags else ""
    log.info(f"Leaving out {what}{sum(map(sizes.__getitem__, ignored)):,} images labelled {some(ignored)}.")
    return listing.renamed(dict.fromkeys(ignored))
