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
from tailwise.data.read import for_scoring, read_splits
from tailwise.errors import TailwiseError, some, unknown
from tailwise.memory import quota
from tailwise.progress import log
from tailwise.settings import Framing, Reading, Settings

_NOT_CLASSES = ("not sure", "unsure", "skip", "other", "unknown", "unlabelled", "unlabeled", "n/a", "nan", "?")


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


def read(data: Any, test: Any, settings: Settings, known: Sequence[str] = ()) -> dict[str, Listing]:
    """The listings "train" and, if any, "validation" and "test". This opens no image, so it fails early.

    `known` are the classes of the model being extended.
    """
    return cut(read_whole(data, test, settings), settings, known)


def read_whole(data: Any, test: Any, reading: Reading) -> dict[str, Listing]:
    return read_splits(data, reading) | ({} if test is None else {"test": for_scoring(test, reading)})


def cut(whole: Mapping[str, Listing], settings: Settings, known: Sequence[str] = ()) -> dict[str, Listing]:
    """The part of the data that a run with `settings` takes."""
    splits = dict(whole)
    listing = splits.pop("train", None) or splits.pop("all", None)
    if listing is None:
        raise TailwiseError(f"The data has no training split, only: {', '.join(splits)}.")
    if settings.group_column and listing.groups is None:
        raise TailwiseError("A group column needs a CSV or TSV file as the data.")
    listing = listing.respelt(known)
    if settings.classes is not None:
        listing = cuts.subset_of_classes(listing, settings.classes)
    if settings.reserve:  # in place of all other splits, so that a search cannot see the test images
        listing, reserved = cuts.reserve(listing, settings.reserve)
        splits = {"validation": reserved}
    if settings.imbalance is not None:
        listing = cuts.long_tail(listing, settings.imbalance)
    classes = _check_classes([*known, *listing.classes], settings)
    if twins := names.twins(listing.classes):
        log.warning(f"These differ only in case or spacing, and are kept as separate classes: {some(twins)}.")
    if doubtful := names.among(listing.classes, _NOT_CLASSES):
        log.warning(f"Learning {some(doubtful)} as classes. If they are none, pass --ignore-label for each.")
    for split in splits:
        splits[split] = splits[split].respelt(classes)
        if settings.classes is not None:  # the other classes were left out on purpose
            splits[split] = splits[split].with_classes(classes)
        _unknown_labels(splits[split], classes)
    return {"train": listing} | splits


def load(listings: Mapping[str, Listing], plan: Plan, known: Sequence[str] = ()) -> Inputs:
    settings = plan.settings
    if settings.strict and settings.frozen:  # refuse now, and not after the slow extraction
        for listing in listings.values():
            readable(listing, decode_into(len, listing, Framing()), strict=True)
    intake = Intake(settings, plan.extractor, plan.hardware, settings.strict)
    training = intake(listings["train"]).without_empty_classes()
    if lost := sorted(set(listings["train"].classes) - set(training.classes)):
        log.warning(f"Leaving out classes that have no readable image: {some(lost)}.")
    classes = _check_classes([*known, *training.classes], settings)
    scored = {split: to_score(listing, classes, intake) for split, listing in listings.items() if split != "train"}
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


def to_score(listing: Listing, classes: Sequence[str], intake: Intake) -> Scored:
    """Match the listing's classes to the model's by name. Other labels are reported, and never scored."""
    listing = listing.respelt(classes)
    if others := _unknown_labels(listing, classes):
        log.warning(f"Not scoring {sum(others.values()):,} images of unknown classes: {some(list(others))}.")
    return Scored(intake(listing.with_classes(classes)), others)
