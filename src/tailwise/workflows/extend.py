"""`tailwise extend`: a model that also knows new classes, more images or corrected labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.catalogue import copies, heeding
from tailwise.catalogue.catalogue import Catalogue
from tailwise.catalogue.decisions import Change
from tailwise.catalogue.heeding import Heeded
from tailwise.catalogue.samples import Samples
from tailwise.common import ranks
from tailwise.common.errors import TailwiseError
from tailwise.data import cache, typos
from tailwise.data.readers import for_scoring, respelt
from tailwise.store.destination import Destination
from tailwise.store.trained import Trained
from tailwise.workflows.steps import concluding, corrections, describing, encoding, learning, reading
from tailwise.workflows.steps.corrections import Corrections
from tailwise.workflows.steps.encoding import Arrival
from tailwise.workflows.steps.plan import Plan
from tailwise.workflows.tagging import learning as tagging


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
    """`allowed` are new names that the user vouches for. With `relearn`, the data overrides earlier decisions."""
    if parent.has_several_labels:
        arguments = parent, plan, data, test, destination, allowed, descriptions
        return tagging.extend(*arguments, relearn=relearn, needs_groups=needs_groups)
    if plan.settings.several_labels:
        raise TailwiseError("This model gives one label an image. For several, train a new one with --several-labels.")
    plan, catalogue = plan.resuming(destination.begun()), parent.catalogue
    decisions, known = catalogue.decisions, catalogue.decisions.known_names(parent.classes)
    review = _nothing(catalogue) if data is None else corrections.read(data, catalogue, plan, known, relearn=relearn)
    if not review:
        with ranks.in_turn():
            listings = reading.read(data, test, plan.settings, known, needs_groups=needs_groups, described=descriptions)
    arriving = review.samples.classes if review else listings["train"].classes
    classes = list(dict.fromkeys([*decisions.classes, *(name for name in arriving if name not in known)]))
    vouched, allowed = allowed, describing.for_data(allowed, descriptions, arriving)
    descriptions = describing.matched(descriptions, classes, decisions, vouched, plan.settings.ignore_labels)
    describing.check(descriptions, plan)
    if review:
        plan = plan.with_(keep_copies=False)  # corrections are all about images that the model knows
        arrival = {"train": review.samples} | _test(test, [*known, *arriving, *descriptions], plan)
    else:
        typos.check_names(listings["train"].sizes, known, allowed)
        plan, arrival = encoding.encode(listings, encoding.surveyed(plan, listings), [*known, *descriptions])
    if review or not plan.settings.keep_copies:  # with which no image is a correction
        _check_new_names(arrival["train"], catalogue.samples, known, allowed)

    heeded: dict[str, Heeded] = {}
    for split, images in arrival.items():
        before = catalogue.samples if split == "train" else catalogue.measured.get(split, images.select(slice(0)))
        is_exact = split == "train" and bool(review and review.has_todays_names)
        if relearn:
            heeded[split] = heeding.unheeded(images, decisions)
        else:
            heeded[split] = heeding.heeded(images, before, decisions, has_todays_names=is_exact)
        decisions = heeded[split].decisions if relearn or split == "train" else decisions
    arrival = {split: part.samples for split, part in heeded.items()}
    _check_stored(arrival["train"], parent)
    changes = [Change("relearn", len(arrival["train"]))] * relearn
    trained = learning.learn(plan, arrival, parent, destination, None, decisions, changes, descriptions)
    if len(forgotten := np.concatenate([part.forgotten["content"] for part in heeded.values()])):
        ranks.once(cache.forget, forgotten.tolist())  # reading them has brought them back there
    return concluding.reported(trained, destination)


def _nothing(catalogue: Catalogue) -> Corrections:
    return Corrections(replace(catalogue.samples.select(slice(0)), classes=()), has_todays_names=True)


def _test(test: Any, classes: Sequence[str], plan: Plan) -> Arrival:
    if test is None:
        return {}
    classes = list(dict.fromkeys(classes))
    listing = for_scoring(test, plan.settings.model_copy(update={"label_column": None}), classes)
    return {"test": encoding.to_score(respelt(listing, classes, plan.settings), classes, plan)}


def _check_new_names(arriving: Samples, samples: Samples, known: Sequence[str], allowed: Sequence[str]) -> None:
    """Images that the model has already, under other labels, are corrections, and do not vouch for a name."""
    fresh = arriving.select(~copies.are_among(arriving.table, samples.table)).sizes
    typos.check_corrections((name for name in fresh if not fresh[name] and name not in known), known, allowed)
    typos.check_names(fresh, known, allowed)


def _check_stored(arriving: Samples, parent: Trained) -> None:
    if unseen := set(arriving.classes) - set(parent.classes) - set(arriving.label_names[arriving.is_stored]):
        raise TailwiseError(f"The model kept none of the images for the new class {min(unseen)!r}. Pass their files.")
