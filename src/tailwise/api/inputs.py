"""Reading, cutting and decoding all the images that a run needs, before any training starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tailwise.data import cuts, names
from tailwise.data.decode import decode
from tailwise.data.imageset import ImageSet
from tailwise.data.listing import MAX_CLASSES, Listing
from tailwise.data.read import for_scoring, read_splits
from tailwise.errors import TailwiseError, some, unknown
from tailwise.memory import quota
from tailwise.progress import log
from tailwise.settings import Settings


@dataclass(frozen=True)
class Scored:
    """Images to score, and how many more there were under each label that the model lacks."""

    images: ImageSet
    unknown_labels: dict[str, int]


@dataclass(frozen=True)
class Inputs:
    training: ImageSet
    scored: dict[str, Scored]  # under "validation" and "test", where there are any


def prepare(
    data: Any,
    test: Any,
    settings: Settings,
    known: Sequence[str] = (),
    check: Callable[[Listing], object] | None = None,
) -> Inputs:
    """`known` are the classes of the model being extended. `check` sees the training set before decoding."""
    splits = read_splits(data)
    if test is not None:
        splits["test"] = for_scoring(test)
    listing = splits.pop("train", None) or splits.pop("all", None)
    if listing is None:
        raise TailwiseError(f"The data has no training split, only: {', '.join(splits)}.")
    listing = listing.respelt(known)
    if settings.classes is not None:
        listing = cuts.subset_of_classes(listing, settings.classes)
    if settings.imbalance is not None:
        listing = cuts.long_tail(listing, settings.imbalance)
    _check_classes([*known, *listing.classes], settings)
    if check is not None:
        check(listing)
    if twins := names.twins(listing.classes):
        log.warning(f"These differ only in case or spacing, and are kept as separate classes: {some(twins)}.")

    training = decode(listing, settings.image_size, strict=settings.strict).without_empty_classes()
    if lost := sorted(set(listing.classes) - set(training.classes)):
        log.warning(f"Leaving out classes that have no readable image: {some(lost)}.")
    classes = _check_classes([*known, *training.classes], settings)
    scored = {}
    if "validation" not in splits and settings.validation:
        training, held = cuts.hold_out(training, settings.validation, settings.seed)
        scored["validation"] = Scored(held, {})
    for split, listing in splits.items():
        if settings.classes is not None:  # the other classes were left out on purpose
            listing = listing.respelt(classes).with_classes(classes)
        scored[split] = to_score(listing, classes, settings.image_size, strict=settings.strict)
    return Inputs(training, scored)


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


def to_score(listing: Listing, classes: Sequence[str], size: int, *, strict: bool = False) -> Scored:
    """Match the listing's classes to the model's by name. Other labels are reported, and never scored."""
    listing, known = listing.respelt(classes), set(classes)
    counts = zip(listing.classes, listing.counts.tolist(), strict=True)
    others = {name: count for name, count in counts if count and name not in known}
    if sum(others.values()) == len(listing):
        raise TailwiseError(f"None of the labels to score ({some(list(others))}) is a class ({some(classes)}).")
    if others:
        log.warning(f"Not scoring {sum(others.values()):,} images of unknown classes: {some(list(others))}.")
    return Scored(decode(listing.with_classes(classes), size, strict=strict), others)
