"""Reading a corrected review, as new labels and confirmations for the model's own samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tailwise.catalogue import columns
from tailwise.catalogue.catalogue import Catalogue
from tailwise.catalogue.decisions import Meaning
from tailwise.catalogue.samples import LEARNT, Samples
from tailwise.common import progress
from tailwise.common.errors import TailwiseError
from tailwise.common.escaping import for_spreadsheet
from tailwise.common.progress import log
from tailwise.data import names
from tailwise.data.listing import Files, Listing
from tailwise.data.readers import tables
from tailwise.data.readers.finder import Finder
from tailwise.data.readers.table import Table
from tailwise.settings import Reading
from tailwise.workflows.steps import reviews
from tailwise.workflows.steps.plan import Plan
from tailwise.workflows.steps.reviews import Line

_YES = {"x", "y", "yes", "true", "1", "1.0", "ok", "confirmed", "✓", "✔", "ja", "wahr", "oui", "vrai", "si", "sí"}
_NO = {"", "-", "n", "no", "false", "0", "0.0", "nein", "falsch", "non", "faux"}


class Corrections(NamedTuple):
    samples: Samples  # those whose rows were touched
    has_todays_names: bool  # whether every row said of which version it was, so that renames since could be followed


def read(data: Any, catalogue: Catalogue, plan: Plan, known: Sequence[str], *, relearn: bool) -> Corrections | None:
    """None unless `data` is a review, or a table of the samples' names whose files are gone."""
    settings, samples = plan.settings, catalogue.samples
    if (table := reviews.table_of(data)) is None or (labels := table.column(settings.label_column or "label")) is None:
        return None
    lines, finder = reviews.lines(table, samples), tables.finder_for(reviews.root_of(data), settings)
    are_gone = lines and all(line.row is not None and not finder.knows(line.path) for line in lines)
    if not (are_gone or reviews.is_review(table)):
        return None
    lines = still_known(lines, table, catalogue)
    typed = _labels([table.columns[labels][line.number] for line in lines], known, settings)
    log.info(f"Read {table.name} as labels for {len(lines):,} of the model's own images, in {table.title(labels)}.")

    touched, confirmed, dropped = dict[int, str](), set[int](), 0
    for line, label in zip(lines, typed, strict=True):
        if not label or line.row is None:
            continue
        is_dated = line.changes is not None and not relearn
        label, is_dropped = catalogue.decisions.follow(label, line.changes or 0) if is_dated else Meaning(label)
        is_vouched, dropped = is_confirmed(table, line.number), dropped + is_dropped
        if not is_dropped and (is_vouched or label != samples.label_names[line.row]):
            if touched.setdefault(line.row, label) != label:
                label = _newer(samples, line, (touched[line.row], label), table)
            touched[line.row], confirmed = label, confirmed | {line.row} if is_vouched else confirmed
    if dropped:
        log.warning(f"Passing over {dropped:,} rows of classes that you dropped. To take them, pass --relearn.")
    rows = np.array(list(touched), dtype=np.int64)
    chosen = samples.select(rows)
    if not chosen.is_stored.all():
        chosen = _from_files(chosen, {line.row: line.path for line in lines}, rows, finder, plan)
    label_set, are_vouched = columns.sets_of(touched.values()), np.isin(rows, list(confirmed))
    chosen = chosen.marked(label_set=label_set, role=LEARNT, is_confirmed=are_vouched)
    are_dated = all(line.changes is not None for line in lines)
    return Corrections(replace(chosen, classes=tuple(names.in_order(touched.values()))), are_dated)


def still_known(lines: Sequence[Line], table: Table, catalogue: Catalogue) -> list[Line]:
    """A row of an image that has been removed since is passed over. Any other that is unknown is refused."""
    decisions, known = catalogue.decisions, [line for line in lines if line.row is not None]

    def is_removed(line: Line) -> bool:
        if line.sample is None:  # a name alone cannot tell
            return bool(decisions.barred and known)
        return bool(known) or decisions.digest(line.sample) in decisions.barred

    for line in lines:
        if line.row is None and not is_removed(line):
            raise TailwiseError(
                f"{table.where(line.number)}: the model knows no image {line.path!r}. Is this another model's review?"
            )
    if gone := [line.path for line in lines if line.row is None]:
        log.warning(f"Passing over {len(gone):,} rows of images that the model no longer has, such as {gone[0]}.")
    return known


def _labels(cells: Sequence[str], known: Sequence[str], settings: Reading) -> list[str]:
    """As the model spells them. One that is empty or to be ignored is empty."""
    spellings = {for_spreadsheet(name): name for name in known}
    cleaned = [names.clean(spellings.get(cell, cell)) for cell in cells]
    typed = [label for label in dict.fromkeys(cleaned) if label and not names.among([label], settings.ignore_labels)]
    spelt = dict(zip(typed, typed, strict=True))
    if not settings.exact_labels:
        merged = names.commonest_spellings(dict.fromkeys(typed, 1), known)
        distinct = list(dict.fromkeys(merged.values()))
        matched = dict(zip(distinct, names.respell(distinct, known), strict=True))
        spelt = {label: label if label in known else matched[merged[label]] for label in typed}
    return [spelt.get(label, "") for label in cleaned]


def is_confirmed(table: Table, number: int) -> bool:
    if (column := table.column("confirmed")) is None:
        return False
    if (text := table.columns[column][number].strip().casefold()) not in _YES | _NO:
        raise TailwiseError(f"{table.where(number)}: 'confirmed' has {text!r}. Write yes there, or leave it empty.")
    return text in _YES


def _newer(samples: Samples, line: Line, labels: tuple[str, str], table: Table) -> str:
    """Of two labels for one image, as where two copies of a review are pasted together, the one that is news."""
    news = [label for label in labels if label not in samples["former_labels"][line.row]]
    if len(news) > 1:
        raise TailwiseError(f"{table.where(line.number)}: {line.path} is labelled both {news[0]!r} and {news[1]!r}.")
    return next(iter(news), labels[0])


def _from_files(
    chosen: Samples, paths: Mapping[int | None, str], rows: np.ndarray, finder: Finder, plan: Plan
) -> Samples:
    """The memory had no room for some, and only what is stored can be learnt. Their files serve, if all are there."""
    cells = [paths[row] for row in rows.tolist()]
    if not all(map(finder.is_direct, cells)):
        return chosen
    listing = Listing.of(Files(finder.find(cells, []), finder.root), [""] * len(cells))
    with progress.hushed():
        loaded = plan.encoder.load(listing, plan.exact, strict=False)
    return (
        replace(chosen.marked(slot=loaded["slot"]), store=loaded.store)
        if np.array_equal(loaded.ids, chosen.ids)
        else chosen
    )
