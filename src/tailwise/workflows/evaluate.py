"""`tailwise evaluate`: a model's scores on labelled images, by the same road as `predict`, with cached embeddings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.catalogue import copies
from tailwise.catalogue.answers import Answers
from tailwise.catalogue.samples import Samples
from tailwise.common import ranks
from tailwise.common.progress import log
from tailwise.data import unreadable
from tailwise.data.listing import Listing
from tailwise.data.readers import for_scoring, matched, respelt
from tailwise.engine.hardware import Hardware
from tailwise.networks.predictor import Decision
from tailwise.serving.answering import Labels
from tailwise.settings import Reading
from tailwise.store.trained import Trained
from tailwise.trust import answering, scores
from tailwise.workflows.tagging import judging


def evaluate(
    trained: Trained, data: Any, options: Reading, decision: Decision, hardware: Hardware, *, keep_copies: bool
) -> Any:
    images, others = read(trained, data, options, hardware)
    if trained.has_several_labels:
        return judging.scores(_of_tags(trained, images, hardware, keep_copies=keep_copies), decision, trained.counts)
    return scores.scores(answers(trained, images, others, hardware, keep_copies=keep_copies), decision, trained.counts)


def read(trained: Trained, data: Any, options: Reading, hardware: Hardware) -> tuple[Samples, dict[str, int]]:
    """The images of the model's classes, by today's or by former names; and how many have each other label.

    The model's group column is used if it is there.
    """
    own, decisions = trained.run["settings"]["group_column"], trained.catalogue.decisions
    is_named, known = (
        bool({"group_column", "group_pattern"} & options.model_fields_set),
        decisions.known_names(trained.classes),
    )
    options = _as_trained(trained, options)
    if not is_named and not str(own).isdecimal():  # a position in another table
        options = options.model_copy(
            update={"group_column": own, "group_pattern": trained.run["settings"]["group_pattern"]}
        )
    listing = respelt(for_scoring(data, options, known, needs_groups=is_named), known, options)
    listing, others = matched(decisions.under_todays_names(listing), trained.classes, options)
    return copies.numbered(_loaded(trained, listing, options, hardware)), others


def _as_trained(trained: Trained, options: Reading) -> Reading:
    """For data of the kind that the model learnt."""
    whole_images = options.whole_images or trained.run["settings"].get("whole_images", False)
    return options.model_copy(update={"several_labels": trained.has_several_labels, "whole_images": whole_images})


def _of_tags(trained: Trained, images: Samples, hardware: Hardware, *, keep_copies: bool) -> Answers:
    images, samples = replace(images, classes=trained.classes), trained.catalogue.samples
    return judging.answers(trained.of_stored(), images, samples, hardware, keep_copies=keep_copies)


def _loaded(trained: Trained, listing: Listing, options: Reading, hardware: Hardware) -> Samples:
    with ranks.apart():  # one rank may ask alone
        images = trained.encoder.in_float(hardware.precision).load(listing, hardware, strict=options.strict)
    if not options.skip_unreadable:
        unreadable.check(listing, listing.at(images["position"]).counts)
    return images


def answers(
    trained: Trained, images: Samples, others: Mapping[str, int], hardware: Hardware, *, keep_copies: bool = False
) -> Answers:
    if trained.is_shared:
        log.warning("A shared copy cannot tell which images it has learnt. Any among these will flatter it.")
    samples = trained.catalogue.samples
    is_learnt = copies.are_learnt(images, samples) if keep_copies else answering.learnt(images, samples, "given")
    found = answering.of_measured(trained.of_stored(), images, is_learnt, hardware, keep_copies=keep_copies)
    return replace(found, unknown_labels=others)


def labels(trained: Trained, listing: Listing, options: Reading, hardware: Hardware) -> Labels:
    """For images of any classes."""
    images = _loaded(trained, listing, options, hardware)
    is_learnt, decision = copies.are_learnt(images, trained.catalogue.samples), trained.decision()
    if trained.has_several_labels:
        return Labels(images, judging.given(_of_tags(trained, images, hardware, keep_copies=True), decision), is_learnt)
    found = answering.answers(trained.of_stored(), images, np.ones(len(images), dtype=bool), hardware)
    return Labels(images, answering.judged(found, decision).given, is_learnt)
