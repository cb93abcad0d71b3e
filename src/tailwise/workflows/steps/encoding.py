"""From listings to samples that a network can take, which are pixels or a fixed encoder's embeddings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.catalogue.samples import Samples
from tailwise.common import ranks
from tailwise.common.errors import some
from tailwise.common.progress import log
from tailwise.data import unreadable
from tailwise.data.images import ranges, survey
from tailwise.data.images.decode import decode_into, readable
from tailwise.data.listing import Listing
from tailwise.data.readers import matched
from tailwise.encoders import eight_bits
from tailwise.encoders.encoder import Encoder
from tailwise.engine.hardware import Hardware
from tailwise.settings import Framing
from tailwise.workflows.steps import reading
from tailwise.workflows.steps.plan import Plan

Arrival = dict[str, Samples]  # under "train" and, where there are any, "validation" and "test"


def with_range(plan: Plan, training: Listing) -> Plan:
    is_needed = plan.settings.pixel_range == "auto" and ranges.is_needed(training, plan.settings)
    return plan.with_range(training) if is_needed else plan


def surveyed(plan: Plan, listings: Mapping[str, Listing]) -> Plan:
    """With its range of pixel values. If unreadable images are to be refused, it is now, before the slow encoding."""
    small = plan.settings.model_copy(update={"image_size": 32})
    with ranks.in_turn():
        for listing in listings.values() if plan.fixed else ():
            if plan.settings.strict:
                readable(listing, decode_into(len, listing, small)[1], strict=True)
            elif not plan.settings.skip_unreadable:
                unreadable.check(listing, listing.select(survey.openable(listing)).counts)
        return with_range(plan, listings["train"])


def fetched(plan: Plan, listings: Mapping[str, Listing], begun: Mapping[str, Any] | None = None) -> Plan:
    """A new model's plan with its backbone, and `surveyed`. `begun` are the settings of a run that is resumed."""
    with ranks.in_turn():
        plan = plan.with_backbone(begun)
    return surveyed(plan, listings)


def fastest(plan: Plan, training: Listing) -> Plan:
    """With a fixed encoder in 8 bits, where that is asked for or pays."""
    if plan.fixed is None:
        return plan
    return replace(plan, encoder=eight_bits.chosen(plan.fixed, plan.settings.precision, plan.exact, training))


def ready(plan: Plan, listings: Mapping[str, Listing], begun: Mapping[str, Any] | None = None) -> Plan:
    """A new model's plan with all that it needs to `encode`."""
    return fastest(fetched(plan, listings, begun), listings["train"])


def load(listing: Listing, plan: Plan, classes: Sequence[str], framing: Framing | None = None) -> Samples:
    """It refuses to lose too many images of the `classes`."""
    samples = plan.encoder.load(listing, plan.exact, strict=plan.settings.strict, framing=framing)
    if not plan.settings.skip_unreadable:
        own = listing if listing.tags else listing.with_classes(classes)
        unreadable.check(own, own.at(samples["position"]).counts)
    return samples


def encode(listings: Mapping[str, Listing], plan: Plan, known: Sequence[str] = ()) -> tuple[Plan, Arrival]:
    """The plan has a range afterwards, if there are deep images that the survey did not meet."""
    listing, settings = listings["train"], plan.settings
    # Having no range would refuse such an image, and any will do to find it.
    is_open = settings.pixel_range == "auto" and not ranges.is_needed(listing, settings)
    for_now = settings.model_copy(update={"pixel_range": (0.0, 65535.0)}) if is_open else None
    training = load(listing, plan, listing.classes, for_now)
    if is_open and training["is_deep"].any():
        with ranks.in_turn():
            plan = plan.with_range(listing.at(training["position"][training["is_deep"]]))
        training = load(listing, plan, listing.classes)
    training = training.without_empty_classes()
    if lost := sorted(set(listing.classes) - set(training.classes)):
        log.warning(f"Leaving out classes that have no readable image: {some(lost)}.")
    classes = reading.checked_classes([*known, *training.classes], settings)
    others = {split: to_score(part, classes, plan) for split, part in listings.items() if split != "train"}
    return plan, {"train": training} | others


def to_score(listing: Listing, classes: Sequence[str], plan: Plan) -> Samples:
    """Images of other classes are not scored now, but a later version of the model may know those."""
    matched(listing, classes, plan.settings)
    return load(listing, plan, classes)


def again(samples: Samples, encoder: Encoder, hardware: Hardware) -> Samples:
    """The same samples, which are at hand in one source and readable, as another encoder gives them."""
    positions, slots = np.unique(samples["position"], return_inverse=True)
    listing = Listing(("",), np.zeros_like(positions), positions, samples["source"][0])
    return replace(samples.marked(slot=slots), store=encoder.load(listing, hardware, strict=True).store)
