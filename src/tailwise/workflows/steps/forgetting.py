"""Finding exactly the images that `edit` is to forget, with their copies."""

from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tailwise.catalogue import copies
from tailwise.catalogue.columns import Columns
from tailwise.catalogue.samples import MARKS, Samples, table_of
from tailwise.common.errors import TailwiseError, some, unknown
from tailwise.common.progress import log
from tailwise.data.images.crops import WHOLE_IMAGE
from tailwise.data.images.decode import blocks
from tailwise.data.images.fingerprints import FINGERPRINT
from tailwise.data.listing import Item
from tailwise.data.readers import tables, unlabelled
from tailwise.settings import Reading
from tailwise.store.migrations import nameless
from tailwise.store.trained import Trained
from tailwise.trust.doubts import stamp, unstamped
from tailwise.workflows.steps import pictures, reviews


class Forgotten(NamedTuple):
    rows: list[np.ndarray]  # a mask of the model's own samples, and one of each set that it is measured on
    images: Samples  # all of those, and any that were named and that it does not have


def found(trained: Trained, images: Any, groups: Sequence[str]) -> Forgotten:
    """By content. An image whose file is gone may be named as a review or the report names it."""
    catalogue = trained.catalogue
    sets = [catalogue.samples, *catalogue.measured.values()]
    named, given, items = _named(trained, sets, images) if images is not None else ([], table_of(0), [])
    asked = reduce(Columns.joined, [*named, *_of_groups(sets, groups)], given)
    rows, near = map(list, zip(*(copies.of(asked, part.table) for part in sets), strict=True))
    is_had = np.any([copies.of(part.table.select(mask), given)[0] for part, mask in zip(sets, rows, strict=True)], 0)
    strangers, framing = int(np.sum(~is_had)), trained.network.architecture
    pixels = (values for block in blocks(items, framing) for values in block.pixels)
    rows[0] |= nameless.to_forget(sets[0], strangers, pixels)
    if not any(mask.any() for mask in rows) and not _is_shown(trained, items):
        raise TailwiseError(
            "The model has learnt none of those images and its report shows none, so there is nothing to forget. "
            "To remove them from the cache, run `tailwise cache --clear IMAGES`."
        )
    if strangers:
        log.warning(f"The model has never learnt {strangers:,} of the {len(given):,} images to forget.")
    if gone := [name for part, mask in zip(sets, rows, strict=True) for name in part["name"][mask]]:
        log.info(f"Forgetting {len(gone):,} images, copies included: {some(gone, 3)}.")
    if left := [name for part, mask in zip(sets, near, strict=True) for name in part["name"][mask]]:
        log.warning(
            f"Keeping {len(left):,} images that look much the same and seem to be other shots: {some(left, 3)}. "
            "If they are to go too, name them."
        )
    table = reduce(Columns.joined, (part.table.select(mask) for part, mask in zip(sets, rows, strict=True)), given)
    return Forgotten(rows, Samples((), table, sets[0].store))


def _of_groups(sets: Sequence[Samples], groups: Sequence[str]) -> list[Columns]:
    known = set().union(*(part.groups_of() for part in sets)) if groups else set()
    for group in groups:
        nameless.check_groups(sets[0])
        if not known:
            raise TailwiseError("The model records no groups: it was trained without --group-column. Use --forget.")
        if group not in known:
            raise unknown("group", group, sorted(known))
    return [part.table.select(part.in_groups(groups)) for part in sets if groups]


def _named(trained: Trained, sets: Sequence[Samples], images: Any) -> tuple[list[Columns], Columns, list[Item]]:
    """The samples that are named; the fingerprints of the images that are given; and those images."""
    named, items, marks = list[Columns](), list[tuple[Item, str | None]](), []
    for part in images if isinstance(images, list) else [images]:
        table = reviews.table_of(part)
        if table is not None and reviews.is_review(table):
            lines = reviews.lines(table, sets[0])
            named.append(sets[0].table.select(np.array([one.row for one in lines if one.row is not None], dtype=int)))
        elif table is not None:
            finder, paths = (
                tables.finder_for(reviews.root_of(part), Reading()),
                table.columns[table.flagged("--forget", "path")],
            )
            cells = list(filter(None, paths))
            files = finder.find(cells, [])
            items += [(Item(str(file), file), cell) for file, cell in zip(files, cells, strict=True)]
        else:
            items += [(item, None) for item in unlabelled.items(part, Reading())]
    shown = {row["image"] for row in trained.records.mistakes}
    boxes = []
    for (item, cell), error, mark in zip(items, *_examined([item for item, _ in items], trained), strict=True):
        name = cell or Path(item.name).as_posix()
        if error is None:
            if cell is None and not Path(name).is_absolute():
                _check_is_meant(name, mark, sets)
            marks.append(mark)
            boxes.append(item.box or WHOLE_IMAGE)
        elif rows := list(_of_name(name, sets)):
            named += rows
        elif name not in shown:
            raise TailwiseError(
                f"Cannot read {item.name or 'an image'}: {error}. The model knows no image of that name."
            )
    given = np.array(marks, FINGERPRINT)
    own = {name: given[name] for name in MARKS} | {"box": np.array(boxes, np.float32).reshape(-1, 4)}
    return named, table_of(len(given), **own), [item for item, _ in items]


def _examined(items: Sequence[Item], trained: Trained) -> tuple[list[str | None], list[np.ndarray]]:
    parts = [(block.errors, block.fingerprints) for block in blocks(items, trained.network.architecture, identify=True)]
    return [error for errors, _ in parts for error in errors], [mark for _, marks in parts for mark in marks]


def _check_is_meant(name: str, mark: np.ndarray, sets: Sequence[Samples]) -> None:
    hashes = [own for part in sets for own in part["pixels"][part["name"] == name]] if name != "." else []
    if hashes and mark["pixels"] not in hashes:
        raise TailwiseError(
            f"The file {name} is another image than the model knows by that name. For the file, give its full path; "
            "for the model's, run this from another folder."
        )


def _of_name(name: str, sets: Sequence[Samples]) -> Iterator[Columns]:
    """By an id, or by a name that no other image came under."""
    if stamped := unstamped(name):
        yield from (part.table.select(mask) for part in sets if (mask := part.ids == stamped[0]).any())
        return
    for part in sets:
        if len(files := np.unique(part["content"][[own.startswith(f"{name}#box=") for own in part["name"]]])) == 1:
            yield part.table.select(part["content"] == files[0])
    masks = [
        np.array([own == name or (own.startswith(f"{name} (") and own.endswith(")")) for own in part["name"]], bool)
        for part in sets
    ]
    found = {
        own: f"{stamp(own, 0)} ({use}, came in phase {phase})"
        for part, mask, use in zip(sets, masks, ["learnt", *["scored"] * len(sets)], strict=False)
        for own, phase in zip(part.ids[mask].tolist(), part["phase"][mask], strict=True)
    }
    if len(found) > 1:
        raise TailwiseError(
            f"The model has had {len(found)} images named {name}, and there is no such file to tell which is meant. "
            f"Pass the file, or one of these in its place: {some(list(found.values()))}."
        )
    if any((part["name"][mask] == name).any() for part, mask in zip(sets, masks, strict=True)):
        yield from (part.table.select(mask) for part, mask in zip(sets, masks, strict=True))


def _is_shown(trained: Trained, items: Sequence[Item]) -> bool:
    """A model that has kept nothing else of its test images may have some in its report."""
    mistakes = trained.records.mistakes
    if {row["image"] for row in mistakes}.intersection(Path(item.name).as_posix() for item in items):
        return True
    made = pictures.as_thumbnails(items, trained.network.architecture)
    return not {row["thumbnail"] for row in mistakes if row.get("thumbnail")}.isdisjoint(made)
