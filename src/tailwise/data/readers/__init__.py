"""Deciding, once, what form the user's data has; reading it; and saying what was read."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data import names, walk
from tailwise.data.listing import Listing
from tailwise.data.readers import arrays, downloads, folders, formats, sidecars, tables
from tailwise.data.readers.found import Found, NoGroups, NoSplits
from tailwise.settings import Reading


def read_splits(data: Any, reading: Reading, known: Sequence[str] = ()) -> dict[str, Listing]:
    """The listings named "train", "validation" and "test" that the data has, or the one named "all".

    `known` are the classes that the labels will be matched with.
    """
    with opening():
        found = _read(data, reading)
    splits = found.splits
    if reading.group_column and any(listing.groups is None for listing in splits.values()):
        raise NoGroups(f"{_name(data)} has no columns, so none of groups. Pass a table, or leave out --group-column.")
    if found.is_typed and not reading.exact_labels:
        counts = Counter[str]()
        for listing in splits.values():
            counts.update(listing.sizes)
        spelling = names.commonest_spellings(counts, known)
        splits = {split: _renamed(listing, spelling) for split, listing in splits.items()}
    splits = {split: kept for split, listing in splits.items() if len(kept := _without_ignored(listing, reading))}
    if not splits:
        advice = " To ignore no label, pass --set ignore_labels=[]." * any(map(len, found.splits.values()))
        raise TailwiseError(f"{_name(data)} has no labelled images.{advice}")
    sizes = ", ".join(f"{len(listing):,} {split}" for split, listing in splits.items())
    sizes = sizes.replace(" all", " images, no splits") if "all" in splits else f"{sizes} images"
    classes = len({name for listing in splits.values() for name in listing.classes})
    log.info(f"Read {_name(data)} as {found.about}: {sizes}, {classes:,} class{'es' * (classes != 1)}.")
    return splits


def read_whole(data: Any, test: Any, reading: Reading, known: Sequence[str] = ()) -> dict[str, Listing]:
    """The same, with `test` in place of any test split."""
    splits = read_splits(data, reading, known)
    if test is None:
        return splits
    classes = dict.fromkeys([*known, *(name for listing in splits.values() for name in listing.classes)])
    try:
        return splits | {"test": for_scoring(test, reading, list(classes))}
    except NoSplits:  # the flag was for the training table
        return splits | {"test": for_scoring(test, reading.model_copy(update={"split_column": None}), list(classes))}


def for_scoring(data: Any, reading: Reading, known: Sequence[str] = (), *, needs_groups: bool = False) -> Listing:
    """The test split, or failing that the validation split, or failing that all there is. With any groups."""
    try:
        splits = read_splits(data, reading, known)
    except NoGroups:
        if needs_groups:
            raise
        splits = read_splits(data, reading.model_copy(update={"group_column": None}), known)
    chosen = next(name for name in ("test", "validation", "all", "train") if name in splits)
    if len(splits) > 1:
        log.info(f"Of those, the {chosen} images are scored.")
    return splits[chosen]


def respelt(listing: Listing, known: Sequence[str], reading: Reading) -> Listing:
    return listing if reading.exact_labels else listing.respelt(known)


def unknown_labels(listing: Listing, classes: Sequence[str]) -> dict[str, int]:
    known = set(classes)
    others = {name: count for name, count in listing.sizes.items() if count and name not in known}
    if sum(others.values()) == len(listing):
        raise TailwiseError(f"None of the labels to score ({some(list(others))}) is a class ({some(classes)}).")
    return others


def matched(listing: Listing, classes: Sequence[str], reading: Reading) -> tuple[Listing, dict[str, int]]:
    """The images of a model's classes, matched by name; and how many have each other label, which are not scored."""
    listing = respelt(listing, classes, reading)
    if others := unknown_labels(listing, classes):
        log.warning(f"Not scoring {sum(others.values()):,} images of unknown classes: {some(list(others))}.")
    return listing.with_classes(classes), others


@contextmanager
def opening() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TailwiseError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _name(data: Any) -> str:
    return str(data) if isinstance(data, str | os.PathLike) else "the data"


def _renamed(listing: Listing, spelling: dict[str, str]) -> Listing:
    classes = tuple(spelling[name] for name in listing.classes)
    return replace(listing, classes=classes).with_classes(names.in_order(classes))


def _without_ignored(listing: Listing, reading: Reading) -> Listing:
    ignored = names.among(listing.classes, reading.ignore_labels, exactly=reading.exact_labels)
    kept = listing.with_classes([name for name in listing.classes if name not in ignored])
    if ignored:
        log.info(f"Leaving out {len(listing) - len(kept):,} images labelled {some(ignored)}.")
    return kept


def _read(data: Any, reading: Reading) -> Found:
    if formats.is_frame(data):
        table, finder = formats.of_frame(data), tables.finder_for(Path(), reading)
        parts = {table.name: tables.read(table, reading, finder)} if len(table) else {}
        return tables.listed(parts, reading, "a table", finder.root)
    if not isinstance(data, str | os.PathLike):
        return arrays.read(data)
    path = Path(data).expanduser()
    if path.is_dir():
        return _read_folder(path, reading)
    if not path.exists():
        if isinstance(data, str) and data.lower() in downloads.NAMES:
            return Found(downloads.read(data.lower()), "torchvision's data set")
        raise TailwiseError(f"There is no file or folder {path}.")
    if walk.is_image(path):
        raise TailwiseError(f"{path} is one image. Pass a folder of class folders, or a table with labels.")
    finder = tables.finder_for(path.parent, reading)
    if not is_parquet(path):
        return tables.listed({str(path): tables.read_file(path, reading, finder)}, reading, "a table", finder.root)
    from tailwise.data.readers import parquet

    if parquet.image_column(path, reading.path_columns):
        return parquet.read([path], path, reading)
    return tables.listed(
        {str(path): tables.read(parquet.table_of(path)[0], reading, finder)}, reading, "a table", finder.root
    )


def _read_folder(folder: Path, reading: Reading) -> Found:
    files = list(walk.files_in(folder))
    tree = folders.Tree(folder, list(filter(walk.is_image, files)))
    if not tree.has_classes and (shards := list(filter(is_parquet, files))):
        from tailwise.data.readers import parquet

        return parquet.read(shards, folder, reading)
    if found := sidecars.read(tree, files, reading):
        return found
    filled = {tree.folders(image)[:1] for image in tree.images}
    if tree.has_classes and (empty := [p.name for p in walk.visible(folder) if p.is_dir() and (p.name,) not in filled]):
        log.warning(f"Ignoring folders in {folder} that have no images: {some(empty)}.")
    return folders.read(tree, reading)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"
