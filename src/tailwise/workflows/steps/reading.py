"""Reading and cutting the data. No image is opened, so whatever is wrong shows early."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tailwise.common.errors import TailwiseError, some, unknown
from tailwise.common.progress import log
from tailwise.data import cuts, names
from tailwise.data.listing import MAX_CLASSES, Listing
from tailwise.data.readers import matched, read_whole, respelt, unknown_labels
from tailwise.data.readers.found import NoGroups
from tailwise.memory import quota
from tailwise.settings import Settings


def read(
    data: Any,
    test: Any,
    settings: Settings,
    known: Sequence[str] = (),
    *,
    needs_groups: bool = True,
    described: Iterable[str] = (),
    several: bool = False,
) -> dict[str, Listing]:
    """The listings "train" and, if any, "validation" and "test".

    `known` are the classes of the model being extended, whose group column the new data need not have.
    The other splits may also have classes that are only `described`. The caller says if it can take `several` labels.
    """
    try:
        whole = read_whole(data, test, settings, known)
    except NoGroups:
        if needs_groups:
            raise
        source = f"column {settings.group_column!r}" if settings.group_column else "pattern"
        log.warning(f"The new data lacks the model's group {source}, so it is not grouped.")
        whole = read_whole(data, test, settings.ungrouped(), known)
    if not (several and any(listing.tags for listing in whole.values())):
        return cut(whole, settings, known, described)
    listing = respelt(_training(whole), known, settings)
    classes = list(dict.fromkeys([*known, *listing.label_sizes]))
    names.warn_of(classes, classes[len(known) :])
    others = {split: respelt(part, classes, settings) for split, part in whole.items() if split not in ("train", "all")}
    return {"train": listing} | {split: matched(part, classes, settings)[0] for split, part in others.items()}


def _training(splits: Mapping[str, Listing]) -> Listing:
    if (listing := splits.get("train") or splits.get("all")) is None:
        raise TailwiseError(
            f"The data has no training split, only: {', '.join(splits)}. To train on that, pass --split-column none."
        )
    return listing


def cut(
    whole: Mapping[str, Listing], settings: Settings, known: Sequence[str] = (), described: Iterable[str] = ()
) -> dict[str, Listing]:
    """The part of the data that a run with `settings` takes."""
    if any(listing.tags for listing in whole.values()):
        raise TailwiseError(
            "Streams and studies take one label an image, and this data has several. Use `tailwise train`."
        )
    splits = {split: listing for split, listing in whole.items() if split not in ("train", "all")}
    listing = respelt(_training(whole), known, settings)
    if settings.classes is not None:
        listing = cuts.subset_of_classes(listing, settings.classes)
    if settings.reserve:  # in place of all other splits, so that a search cannot see the test images
        listing, reserved = cuts.reserve(listing, settings.reserve)
        splits = {"validation": reserved}
    if settings.imbalance is not None:
        listing = cuts.long_tail(listing, settings.imbalance)
    if len({*known, *_training(whole).classes}) == 1 and any(len(part.classes) > 1 for part in splits.values()):
        raise TailwiseError(
            f"The training split has only the class {listing.classes[0]!r}, and a classifier needs two or more. "
            "To learn from the other splits too, pass --split-column none."
        )
    classes = checked_classes([*known, *listing.classes], settings)
    names.warn_of(classes, classes[len(known) :])
    classes += [name for name in described if not names.among(classes, [name])]
    for split in splits:
        splits[split] = respelt(splits[split], classes, settings)
        if settings.classes is not None:  # the other classes were left out on purpose
            splits[split] = splits[split].with_classes(classes)
        unknown_labels(splits[split], classes)
    return {"train": listing} | splits


def checked_classes(classes: Sequence[str], settings: Settings) -> list[str]:
    classes = list(dict.fromkeys(classes))
    if len(classes) < 2:
        raise TailwiseError(f"The data has only one class, or none ({some(classes)}); a classifier needs two or more.")
    if len(classes) > MAX_CLASSES:
        raise TailwiseError(f"The model would have {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    quota(settings, len(classes))
    if isinstance(settings.levels, dict):
        for name in settings.levels.keys() - set(classes):
            raise unknown("class in `levels`:", name, classes)
    return classes
