"""Reading, cutting and loading all the images that a run needs, before any training starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tailwise.api.intake import Intake
from tailwise.api.plan import Plan
from tailwise.data import cuts, holdout, names
from tailwise.data.decode import decode_into, readable
from tailwise.data.imageset import ImageSet
from tailwise.data.listing import MAX_CLASSES, Listing
from tailwise.data.readers import for_scoring, read_splits
from tailwise.data.readers.found import NoGroups, NoSplits
from tailwise.errors import TailwiseError, some, unknown
from tailwise.memory import quota
from tailwise.progress import log
from tailwise.settings import Reading, Settings


@dataclass(frozen=True)
class Scored:
    """Images to score, and how many more there were under each label that the model lacks."""

    images: ImageSet
    unknown_labels: dict[str, int]


@dataclass(frozen=True)
class Inputs:
    training: ImageSet
    scored: dict[str, Scored]  # under "validation" and "test", where there are any
    held_out: bool = False  # whether the validation images were taken from the training split

    def with_hold_out_learnt(self) -> "Inputs":
        others = {split: scored for split, scored in self.scored.items() if split != "validation"}
        return Inputs(self.training.joined(self.scored["validation"].images), others)

    def task(self, classes: Sequence[str], *, refit: bool) -> "Inputs":
        """The part that arrives with `classes`. With `refit`, earlier hold-outs are learnt and cannot be scored."""
        wanted = set(classes)
        classes = [name for name in self.training.classes if name in wanted]  # in label order, as `extend` has them
        task = replace(self, training=self.training.with_classes(classes), held_out=self.held_out and refit)
        if not task.held_out:
            return task
        own = Scored(self.scored["validation"].images.with_classes(classes), {})
        return replace(task, scored=self.scored | {"validation": own})


def read(
    data: Any, test: Any, settings: Settings, known: Sequence[str] = (), *, needs_groups: bool = True
) -> dict[str, Listing]:
    """The listings "train" and, if any, "validation" and "test". This opens no image, so it fails early.

    `known` are the classes of the model being extended, whose group column the new data need not have.
    """
    try:
        whole = read_whole(data, test, settings, known)
    except NoGroups:
        if needs_groups:
            raise
        log.warning(f"The new data lacks the model's group column {settings.group_column!r}, so it is not grouped.")
        whole = read_whole(data, test, settings.model_copy(update={"group_column": None}), known)
    return cut(whole, settings, known)


def read_whole(data: Any, test: Any, reading: Reading, known: Sequence[str] = ()) -> dict[str, Listing]:
    splits = read_splits(data, reading, known)
    if test is None:
        return splits
    classes = dict.fromkeys([*known, *(name for listing in splits.values() for name in listing.classes)])
    try:
        return splits | {"test": for_scoring(test, reading, list(classes))}
    except NoSplits:  # the flag was for the training table
        return splits | {"test": for_scoring(test, reading.model_copy(update={"split_column": None}), list(classes))}


def cut(whole: Mapping[str, Listing], settings: Settings, known: Sequence[str] = ()) -> dict[str, Listing]:
    """The part of the data that a run with `settings` takes."""
    splits = dict(whole)
    listing = splits.pop("train", None) or splits.pop("all", None)
    if listing is None:
        raise TailwiseError(
            f"The data has no training split, only: {', '.join(splits)}. To train on that, pass --split-column none."
        )
    listing = _respelt(listing, known, settings)
    if settings.classes is not None:
        listing = cuts.subset_of_classes(listing, settings.classes)
    if settings.reserve:  # in place of all other splits, so that a search cannot see the test images
        listing, reserved = cuts.reserve(listing, settings.reserve)
        splits = {"validation": reserved}
    if settings.imbalance is not None:
        listing = cuts.long_tail(listing, settings.imbalance)
    classes = _check_classes([*known, *listing.classes], settings)
    warn_of_names(classes, classes[len(known) :])
    for split in splits:
        splits[split] = _respelt(splits[split], classes, settings)
        if settings.classes is not None:  # the other classes were left out on purpose
            splits[split] = splits[split].with_classes(classes)
        _unknown_labels(splits[split], classes)
    return {"train": listing} | splits


def warn_of_names(classes: Sequence[str], new: Sequence[str]) -> None:
    if alike := names.look_alikes(classes, new):
        log.warning(f"These names look alike, and are kept as separate classes: {some(alike)}.")
    if doubtful := names.doubtful(new):
        log.warning(f"Learning {some(doubtful)} as classes. If they are none, pass --ignore-label for each.")


def _respelt(listing: Listing, known: Sequence[str], reading: Reading) -> Listing:
    return listing if reading.exact_labels else listing.respelt(known)


def load(listings: Mapping[str, Listing], plan: Plan, known: Sequence[str] = ()) -> Inputs:
    settings = plan.settings
    if settings.strict and settings.frozen:  # refuse now, and not after the slow extraction
        for listing in listings.values():
            readable(listing, decode_into(len, listing, settings.model_copy(update={"image_size": 32})), strict=True)
    intake = Intake(settings, plan.extractor, plan.hardware, settings.strict)
    training = intake(listings["train"]).without_empty_classes()
    if lost := sorted(set(listings["train"].classes) - set(training.classes)):
        log.warning(f"Leaving out classes that have no readable image: {some(lost)}.")
    classes = _check_classes([*known, *training.classes], settings)
    scored = {
        split: to_score(listing, classes, intake, settings) for split, listing in listings.items() if split != "train"
    }
    if "validation" in scored or not settings.validation:
        return Inputs(training, scored)
    origin = training.listing()
    if origin.groups is None:
        held = holdout.by_image(training, settings.validation, settings.seed)
    else:
        held = holdout.by_group(training, origin.groups[origin.rows], settings.validation, settings.seed)
    if not held.any():
        log.warning("There are too few images or groups to hold any out for validation.")
        return Inputs(training, scored)
    return Inputs(training.select(~held), scored | {"validation": Scored(training.select(held), {})}, held_out=True)


def _check_classes(classes: Sequence[str], settings: Settings) -> list[str]:
    classes = list(dict.fromkeys(classes))
    if len(classes) < 2:
        raise TailwiseError(f"The data has only one class, {classes[0]!r}; a classifier needs two or more.")
    if len(classes) > MAX_CLASSES:
        raise TailwiseError(f"The model would have {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    quota(settings, len(classes))
    if isinstance(settings.levels, dict):
        for name in settings.levels.keys() - set(classes):
            raise unknown("class in `levels`:", name, classes)
    return classes


def _unknown_labels(listing: Listing, classes: Sequence[str]) -> dict[str, int]:
    known, counts = set(classes), zip(listing.classes, listing.counts.tolist(), strict=True)
    others = {name: count for name, count in counts if count and name not in known}
    if sum(others.values()) == len(listing):
        raise TailwiseError(f"None of the labels to score ({some(list(others))}) is a class ({some(classes)}).")
    return others


def to_score(listing: Listing, classes: Sequence[str], intake: Intake, reading: Reading) -> Scored:
    """Match the listing's classes to the model's by name. Other labels are reported, and never scored."""
    listing = _respelt(listing, classes, reading)
    if others := _unknown_labels(listing, classes):
        log.warning(f"Not scoring {sum(others.values()):,} images of unknown classes: {some(list(others))}.")
    return Scored(intake(listing.with_classes(classes)), others)
