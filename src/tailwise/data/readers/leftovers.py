"""The files of a folder that no reader took: label files that must not be passed over, and all the rest."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data import walk
from tailwise.data.listing import files_of
from tailwise.data.readers import formats, tables
from tailwise.data.readers.finder import Finder
from tailwise.data.readers.found import Found
from tailwise.data.readers.holding import MOST_DOCUMENTS, Holding
from tailwise.settings import Reading

_TEXTS = (".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml", ".csv", ".tsv")
_STORES = (".mat", ".pkl", ".pickle", ".npy", ".h5", ".hdf5", ".db", ".ddb", ".sqlite", ".mdb", ".numbers", ".parquet")
_NOTES = (
    *formats.SUFFIXES,
    *_TEXTS,
    *_STORES,
    "",
    ".md",
    ".rst",
    ".pdf",
    ".html",
    ".xmp",
    ".py",
    ".ipynb",
    ".sh",
    ".cache",
    ".log",
    ".toml",
)
_HEAD = 2**20


def refuse_unread_labels(holding: Holding, reading: Reading) -> None:
    """Before the folders are taken for the classes. They may be sites, with the labels in a file beside them."""
    twins = [path for path in holding.ending(".json", ".xml") if holding.is_twin(path) and path.stem in holding.by_stem]
    if 2 * len(twins) > len(holding.images):
        raise _refusal(twins[0], "as most images have one like it")
    others = [path for path in holding.ending(*_TEXTS, *_STORES) if not holding.is_twin(path)][: 5 * MOST_DOCUMENTS]
    names = {path.name.encode(errors="replace").lower() for path in holding.images} if others else set()
    for path in others:
        head = holding.shelf.head(path, _HEAD).replace(b"\0", b"").lower()
        if len(names.intersection(re.split(rb"[\"',;<>/\\\t\r\n|]\s*|: ", head))) > 1:
            if not _is_table(path, holding, reading):
                raise _refusal(path, "since it names the images")
        elif not head and path.suffix.lower() in _TEXTS:
            raise TailwiseError(
                f"{path} is empty. If it was to hold labels, export it again. If not, pass --label-depth 1."
            )
        elif path.suffix.lower() in _STORES and re.search(r"label|annot|timelapse", path.stem.lower()):
            raise _refusal(path, "by its name")


def _is_table(path: Path, holding: Holding, reading: Reading) -> bool:
    """One that was read, and found to add nothing."""
    try:
        found = tables.opened(path, reading, finder := Finder(holding.root, holding.shelf))
    except TailwiseError:
        return False
    is_flat = not any(
        cell[:2] in ("[{", '{"') for table in found.values() for cells in table.columns for cell in cells[:100]
    )
    return is_flat and any(tables.has_images(table, reading, finder) for table in found.values())


def _refusal(path: Path, reason: str) -> TailwiseError:
    return TailwiseError(
        f"{path} seems to hold labels, {reason}, but tailwise cannot read them. Pass a table of paths and labels. "
        "If the folders name the classes, pass --label-depth 1."
    )


def accounted(found: Found, holding: Holding, reading: Reading) -> Found:
    """With the files that are not used, of which the user is told."""
    taken = set(found.label_files)
    for listing in found.splits.values():
        taken.update(files.paths if (files := files_of(listing.source)) else ())
    unused = [path for path in holding.files if path not in taken] if len(taken) < len(holding.files) else []
    if not unused:
        return found
    kinds = Counter(path.suffix.lower() for path in unused)
    first = {path.suffix.lower(): holding.name(path) for path in reversed(unused)}
    told = [first[kind] + f" and {count - 1:,} more such files" * (count > 1) for kind, count in kinds.most_common()]
    odd = [kind for kind in kinds if kind not in _NOTES and not walk.is_image(Path(f"a{kind}"))]
    if odd and reading.strict:
        raise TailwiseError(
            f"{first[odd[0]]} in {holding.root} is no image that tailwise reads. To go on without such files, pass "
            f'--exclude "*{odd[0]}".'
        )
    (log.warning if odd else log.info)(f"Not used, in {holding.root}: {some(told, 8)}.")
    return replace(found, unused=unused)
