"""`train` and `extend`, where an image may have several labels."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.catalogue import heeding, tagging
from tailwise.catalogue.catalogue import Catalogue
from tailwise.catalogue.decisions import Change, Decisions
from tailwise.catalogue.samples import Samples
from tailwise.common import progress, ranks
from tailwise.common.errors import TailwiseError, some
from tailwise.common.escaping import for_spreadsheet
from tailwise.common.progress import log
from tailwise.data import cache, names, typos
from tailwise.data.listing import Listing
from tailwise.data.readers import for_scoring, respelt
from tailwise.data.tags import NO, NO_LABEL, UNASKED, YES
from tailwise.store.destination import Destination
from tailwise.store.trained import Trained
from tailwise.workflows.steps import (
    adapting,
    calibrating,
    corrections,
    describing,
    encoding,
    reading,
    recording,
    reviews,
)
from tailwise.workflows.steps.encoding import Arrival
from tailwise.workflows.steps.plan import Plan
from tailwise.workflows.tagging import concluding


def train(
    plan: Plan, listings: Mapping[str, Listing], destination: Destination, descriptions: Mapping[str, str]
) -> Trained:
    plan, listing = replace(plan.with_(several_labels=True), head_is_open=False), listings["train"]
    _check_described(descriptions, list(listing.label_sizes))
    plan, arrival = encoding.encode({"train": replace(listing, tags=None)}, plan)
    adapted = None
    if plan.adapters:
        listing = listing.at(arrival["train"]["position"])
        adapted = adapting.adapt(plan, arrival["train"], listing, destination)
        plan, arrival = adapted.plan, adapted.encode({"train": replace(listing, tags=None)})
    arrival = _with_tags(arrival["train"], listings, plan)
    catalogue = _entered(Catalogue(arrival["train"]), arrival, None, Decisions(), [], descriptions, overrides=False)
    run = adapted.checkpoint.run if adapted else plan.as_run(_digest(catalogue.samples), None)
    history = adapted.checkpoint.history if adapted else []
    if finished := destination.finished(run):
        log.info(f"The run in {destination.path} is finished already.")
        return finished
    return concluding.concluded(plan, catalogue, None, destination, run, was={}, recalls={}, history=history)


def extend(
    parent: Trained,
    plan: Plan,
    data: Any,
    test: Any,
    destination: Destination,
    allowed: Sequence[str],
    descriptions: Mapping[str, str],
    *,
    relearn: bool,
    needs_groups: bool,
) -> Trained:
    concluding.check(plan, parent)
    catalogue, decisions = parent.catalogue, parent.catalogue.decisions
    known = decisions.known_names(parent.classes)
    if (corrected := _corrected(data, catalogue, allowed, relearn=relearn)) is None:
        with ranks.in_turn():
            listings = reading.read(data, test, plan.settings, known, needs_groups=needs_groups, several=True)
        sizes = listings["train"].label_sizes
        typos.check_names(sizes, known, describing.for_data(allowed, descriptions, list(sizes)))
    else:
        listings = (
            {} if test is None else {"test": respelt(for_scoring(test, plan.settings, known), known, plan.settings)}
        )
    classes = list(dict.fromkeys([*parent.classes, *(sizes if corrected is None else corrected.classes)]))
    descriptions = describing.matched(descriptions, classes, decisions, allowed, plan.settings.ignore_labels)
    _check_described(descriptions, classes)
    describing.check(descriptions, plan)
    if corrected is None:
        plain = {"train": replace(listings["train"], tags=None)}
        plan, arrival = encoding.encode(plain, encoding.surveyed(plan, plain), [*known, NO_LABEL])
        arrival = _with_tags(arrival["train"], listings, plan)
    else:
        arrival = {"train": corrected} | _others(listings, plan)
    for split, images in arrival.items():
        if relearn:
            decisions = heeding.unheeded(images, decisions).decisions
            continue
        arrival[split], forgotten = tagging.heeded(images, decisions)
        if len(forgotten):
            ranks.once(cache.forget, forgotten["content"].tolist())
    if corrected is None and (unasked := [name for name in parent.classes if name not in arrival["train"].classes]):
        log.info(f"The data does not mention {some(unasked)}, so its images count neither for those nor against them.")
    changes = [Change("relearn", len(arrival["train"]))] * relearn
    catalogue = _entered(catalogue, arrival, parent, decisions, changes, descriptions, overrides=relearn)
    run = plan.as_run(_digest(catalogue.samples), parent.id())
    return destination.finished(run) or concluding.concluded(
        plan,
        catalogue,
        parent,
        destination,
        run,
        was={name: name for name in parent.classes},
        recalls=calibrating.recalls_of(parent.calibration),
    )


def _check_described(descriptions: Mapping[str, str], classes: Sequence[str]) -> None:
    for name in descriptions.keys() - set(classes):
        raise TailwiseError(f"With several labels an image, {name!r} needs some images too, to set its threshold on.")


def _with_tags(training: Samples, listings: Mapping[str, Listing], plan: Plan) -> Arrival:
    """`training` was encoded under its strata."""
    tags = listings["train"].tags
    assert tags is not None
    return {"train": training.with_states(tags.names, tags.states[training["position"]])} | _others(listings, plan)


def _others(listings: Mapping[str, Listing], plan: Plan) -> Arrival:
    """In float, so that their scores are those of `predict`."""
    exact = replace(plan, encoder=plan.encoder.in_float(plan.exact.precision))
    loaded = {split: encoding.load(part, exact, ()) for split, part in listings.items() if split != "train"}
    return {split: replace(images, store=plan.encoder.store(images.store.stores)) for split, images in loaded.items()}


def _digest(samples: Samples) -> str:
    order = np.argsort(samples.ids, kind="stable")
    return hashlib.sha256(samples.ids[order].tobytes() + samples.states[order].tobytes()).hexdigest()


def _entered(
    catalogue: Catalogue,
    arrival: Arrival,
    parent: Trained | None,
    decisions: Decisions,
    changes: Sequence[Change],
    descriptions: Mapping[str, str],
    *,
    overrides: bool,
) -> Catalogue:
    number, old = (parent.phases + 1, catalogue.samples) if parent else (1, None)
    samples, added, changed = tagging.enter(arrival["train"], old, number, overrides=overrides)
    new = tuple(name for name in samples.classes if not parent or name not in parent.classes)
    decisions, described = describing.decided(decisions.with_classes(samples.classes), descriptions)
    changes = [
        *changes,
        *[Change("add", added, new)] * bool(added or new),
        *[Change("relabel", changed)] * bool(changed),
    ]
    measured = dict(catalogue.measured)
    for split in arrival.keys() - {"train"}:
        before = tagging.with_all_labels(measured[split]) if split in measured else None
        with progress.hushed():
            measured[split] = tagging.enter(arrival[split], before, number, overrides=True).samples
    decisions = decisions.after(recording.dated([*changes, *described] or [Change("add")], parent))
    return replace(catalogue, samples=samples, decisions=decisions, measured=measured, answers={})


def _corrected(data: Any, catalogue: Catalogue, allowed: Sequence[str], *, relearn: bool) -> Samples | None:
    """The rows of a review that were touched, each asked about the labels that were changed. None for other data."""
    samples, decisions = catalogue.samples, catalogue.decisions
    if data is None:
        return samples.select(slice(0))
    if (table := reviews.table_of(data)) is None or not reviews.is_review(table):
        return None
    lines = corrections.still_known(reviews.lines(table, samples), table, catalogue)
    cells, known = table.columns[table.flagged("--label-column", "label")], decisions.known_names(samples.classes)
    spellings = {names.fold(spelt): name for name in known for spelt in (name, for_spreadsheet(name))}

    def typed(cell: str, since: int) -> set[str]:
        parts = [cell] if names.fold(cell) in spellings else filter(str.strip, re.split("[|;]", cell))
        meanings = (decisions.follow(spellings.get(names.fold(part), part.strip()), since) for part in parts)
        return {meaning.name for meaning in meanings if not meaning.is_dropped}

    since = [len(decisions.changes) if line.changes is None or relearn else line.changes for line in lines]
    sets = [typed(cells[line.number], start) for line, start in zip(lines, since, strict=True)]
    typos.check_corrections(new := sorted(set[str]().union(*sets) - set(samples.classes)), known, allowed)
    classes, rows = [*samples.classes, *new], np.array([line.row for line in lines], dtype=np.int64)
    states = np.full((len(lines), len(classes)), UNASKED, np.int8)
    for own, labels, start, row in zip(states, sets, since, rows, strict=True):
        later = {
            decisions.follow(name, start).name
            for c in decisions.changes[start:]
            if c.kind == "add"
            for name in c.classes
        }
        own[[classes.index(name) for name in samples["label_set"][row] - labels - later]] = NO
        own[[classes.index(name) for name in labels - samples["label_set"][row]]] = YES
    is_confirmed = np.array([corrections.is_confirmed(table, line.number) for line in lines], dtype=bool)
    log.info(f"Read {table.name} as labels for {len(lines):,} of the model's own images.")
    is_touched, of_new = is_confirmed | (states != UNASKED).any(1), states[:, len(samples.classes) :]
    of_new[of_new == UNASKED] = NO  # whoever touched a row has looked at its image
    return samples.select(rows).with_states(classes, states).marked(is_confirmed=is_confirmed).select(is_touched)
