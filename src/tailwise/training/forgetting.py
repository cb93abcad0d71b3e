"""Finding the images that `edit` is to forget: among the catalogue's rows, and among the report's thumbnails."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.common.errors import TailwiseError, some, unknown
from tailwise.common.progress import log
from tailwise.data import copies
from tailwise.data.catalogue import Catalogue, blank_entries
from tailwise.data.decode import blocks
from tailwise.data.fingerprints import FINGERPRINT
from tailwise.data.listing import Item
from tailwise.data.readers import unlabelled
from tailwise.settings import Reading
from tailwise.store.trained import Trained
from tailwise.training import corrections, recording


def of_groups(catalogue: Catalogue, groups: Sequence[str]) -> np.ndarray:
    known = set(catalogue.memberships()[1])
    for group in groups:
        if not known:
            raise TailwiseError(
                "The model records no groups: it was trained without --group-column, or in format 1. Use --forget."
            )
        if group not in known:
            raise unknown("group", group, sorted(known))
    members = catalogue.in_groups(groups)
    return members | copies.among(catalogue.entries, catalogue.entries[members]) if groups else members


def of_images(trained: Trained, images: Any) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the catalogue's rows, by content and with their copies; and the fingerprints of all the `images`.

    An image that is gone may be named as the catalogue or the report names it.
    """
    catalogue, framing = trained.catalogue, trained.network.architecture
    shown = {row["image"]: row["thumbnail"] for row in trained.records.mistakes if row.get("thumbnail")}
    is_shown = False
    rows = {name: row for row, name in enumerate(catalogue.entries["name"]) if name}
    given, named, pixels = [], [], set()
    items: list[Item] = []
    for part in images if isinstance(images, list) else [images]:
        table = corrections.of_names(part)
        paths = list(filter(None, table.columns[table.flagged("--forget", "path")])) if table else []
        if paths and all(path in rows for path in paths):
            named += [rows[path] for path in paths]
        else:
            items += unlabelled.items(part, Reading())
    for block in blocks(items, framing, identify=True):
        for name, values, error, mark in zip(*block, strict=True):
            row = rows.get(Path(name).as_posix())
            if error is None:
                if row is not None and catalogue.entries["pixels"][row] != mark["pixels"]:
                    raise TailwiseError(
                        f"The file {name} is another image than the model knows by that name. For the file, give its "
                        "full path; for the model's, run this from another folder."
                    )
                given.append(mark)
                pixels.add(hash(values.tobytes()))
            elif row is not None:
                named.append(row)
            elif Path(name).as_posix() in shown:
                is_shown = True
            else:
                raise TailwiseError(
                    f"Cannot read {name or 'an image'}: {error}. The model knows no image of that name."
                )
    marks = blank_entries([""] * len(given))
    for field in FINGERPRINT.names or ():
        marks[field] = np.array(given, FINGERPRINT)[field]
    marks = np.concatenate([marks, catalogue.entries[named]])
    nameless = int((catalogue.entries["content"] == b"").sum())
    if strangers := int((~copies.among(marks, catalogue.entries)).sum()):
        if nameless:
            raise TailwiseError(
                f"{strangers:,} of those images cannot be found: {nameless:,} of the model's date from format 1, which "
                "recorded no hashes. Drop their class, or train anew without them."
            )
        is_shown = is_shown or not set(shown.values()).isdisjoint(recording.thumbnails(items, framing))
        if strangers == len(marks) and not is_shown:
            raise TailwiseError(
                "The model has learnt none of those images and its report shows none, so there is nothing to forget. "
                "To remove them from the cache, run `tailwise cache --clear IMAGES`."
            )
        log.warning(f"The model has never learnt {strangers:,} of the {len(marks):,} images to forget.")
    is_gone = copies.among(catalogue.entries, marks)
    if nameless:
        log.warning(f"{nameless:,} of the model's images date from format 1, and copies among those may be missed.")
        rest = np.flatnonzero((catalogue.entries["content"] == b"") & catalogue.is_stored)
        is_gone[rest] |= np.array(
            [hash(kept.tobytes()) in pixels for kept in catalogue.select(rest).examples().values()], bool
        )
    if len(gone := catalogue.entries["name"][is_gone].tolist()):
        log.info(f"Forgetting {len(gone):,} images, copies included: {some(gone, 3)}.")
    return is_gone, marks
