"""Reading a corrected review. Its rows name images of the model's catalogue, so the files need not exist any more."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.common.errors import TailwiseError
from tailwise.common.escaping import for_spreadsheet
from tailwise.common.progress import log
from tailwise.data import copies, names, typos
from tailwise.data.catalogue import LEARNT, Catalogue
from tailwise.data.examples import Embeddings
from tailwise.data.readers import for_scoring, formats, opening, tables, words
from tailwise.data.readers.table import Table
from tailwise.store.trained import Trained
from tailwise.training import encoding, reading
from tailwise.training.encoding import Arrival
from tailwise.training.plan import Plan


def read(data: Any, test: Any, parent: Trained, plan: Plan, allowed: Sequence[str]) -> Arrival | None:
    """None unless `data` is a review, or a table of the catalogue's names whose files are gone.

    Only the `allowed` names may become new classes.
    """
    settings, catalogue = plan.settings, parent.catalogue
    if (table := of_names(data)) is None:
        return None
    root = Path(data).expanduser().parent if isinstance(data, str | os.PathLike) else Path()
    paths, labels = table.column("path"), table.column(settings.label_column or "label")
    if paths is None or labels is None:
        return None
    rows = {spelt: row for row, name in enumerate(catalogue.entries["name"]) for spelt in (name, for_spreadsheet(name))}
    cells = [(row, path) for row, path in enumerate(table.columns[paths]) if path]
    finder = tables.finder_for(root, settings)
    if table.column("reason") is None or table.column("suggestion") is None:
        if not cells or not all(path in rows for _, path in cells) or any(finder.knows(path) for _, path in cells):
            return None
    elif not isinstance(catalogue.store, Embeddings) and all(finder.is_direct(path) for _, path in cells):
        return None  # a whole network can learn from the files themselves
    spellings = {for_spreadsheet(name): name for name in catalogue.entries["label"]}
    given: dict[int, str] = {}
    for row, path in cells:
        if path not in rows:
            raise TailwiseError(
                f"{table.where(row)}: the model knows no image {path!r}. Is this another model's review?"
            )
        label = names.clean(spellings.get(cell := table.columns[labels][row], cell))
        if label and not names.among([label], settings.ignore_labels) and given.setdefault(rows[path], label) != label:
            raise TailwiseError(f"{table.where(row)}: {path} is labelled both {given[rows[path]]!r} and {label!r}.")
    typed = list(dict.fromkeys(given.values()))
    if not settings.exact_labels:
        merged = names.commonest_spellings(dict.fromkeys(typed, 1), parent.classes)
        distinct = list(dict.fromkeys(merged.values()))
        matched = dict(zip(distinct, names.respell(distinct, parent.classes), strict=True))
        given = {row: label if label in parent.classes else matched[merged[label]] for row, label in given.items()}
    classes = reading.checked_classes([*parent.classes, *names.in_order(given.values())], settings)
    log.info(f"Read {table.name} as labels for {len(given):,} of the model's own images, in {table.title(labels)}.")
    given = {row: label for row, label in given.items() if label != catalogue.entries["label"][row]}
    chosen = catalogue.select(np.array(list(given), dtype=np.int64))
    training = replace(
        chosen.marked(slice(None), label=np.array([*given.values()], object), status=LEARNT), classes=tuple(classes)
    )
    typos.check_names(dict.fromkeys(classes, typos.MANY), parent.classes, allowed)
    if added := classes[len(parent.classes) :]:
        typos.check_corrections(added, parent.classes, allowed)
        if unseen := set(added) - set(training.entries["label"][training.is_stored]):
            raise TailwiseError(
                f"The model kept none of the images for the new class {min(unseen)!r}. Pass their files."
            )
    if test is None:
        return Arrival(training, {})
    listing = for_scoring(test, settings.model_copy(update={"label_column": None}), classes)
    scored, loaded = encoding.to_score(listing, classes, settings, settings, plan.encoder, plan.hardware)
    return Arrival(training, {"test": scored}, [loaded])


def check_new_names(arriving: Catalogue, known: Catalogue, allowed: Sequence[str]) -> None:
    """Images that are `known` already, under other labels, are corrections, and do not vouch for a name."""
    fresh = arriving.select(~copies.among(arriving.entries, known.entries, roughly=False)).sizes
    typos.check_corrections((c for c in fresh if not fresh[c] and c not in known.classes), known.classes, allowed)
    typos.check_names(fresh, known.classes, allowed)


def of_names(data: Any) -> Table | None:
    """`data` as a table, if it is one with a review's column of paths."""
    table = _table(data)
    return table if table is not None and "path" in map(words.plain, table.header or ()) else None


def _table(data: Any) -> Table | None:
    if isinstance(data, list) and data and all(hasattr(row, "suggestion") for row in data):  # from `Model.review`
        return Table.of_columns("the review", dict(zip(data[0]._fields, zip(*data, strict=True), strict=True)))
    if formats.is_frame(data):
        return formats.of_frame(data)
    if isinstance(data, str | os.PathLike) and (path := Path(data).expanduser()).is_file():
        with opening():
            found = formats.read(path, [], lambda cell: False) if path.suffix.lower() in formats.SUFFIXES else {}
        return found.popitem()[1] if len(found) == 1 else None
    return None
