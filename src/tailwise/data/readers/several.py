"""Bringing the splits of data with several labels an image to one list of labels."""

from collections.abc import Mapping, Sequence

import numpy as np

from tailwise.data import names
from tailwise.data.listing import Listing
from tailwise.data.tags import NO, UNASKED, YES, Tags


def could_be_split(known: Sequence[str]) -> bool:
    """Whether a model of one label has classes that a reader could take for several."""
    return any(separator in name for name in known for separator in "|;, +/&")


def seem_joined(splits: Mapping[str, Listing], known: Sequence[str]) -> bool:
    """Whether labels that were not split, since the `known` ones could be, have a separator that none of those has."""
    others = [separator for separator in "|;" if not any(separator in name for name in known)]
    return any(separator in name for listing in splits.values() for name in listing.classes for separator in others)


def as_tags(splits: Mapping[str, Listing], known: Sequence[str]) -> dict[str, Listing]:
    """Classes become labels. An image of a class has that label, and none of the others that the data has."""
    every = tuple(names.in_order(name for listing in splits.values() for name in listing.label_sizes))
    result = {}
    for split, listing in splits.items():
        if (tags := listing.tags) is None:
            tags = Tags(every, np.full((listing.rows.max(initial=0) + 1, len(every)), NO, np.int8))
            tags.states[listing.rows, np.array(list(map(every.index, listing.classes)), dtype=int)[listing.labels]] = (
                YES
            )
        result[split] = listing.with_tags(_parted(tags, known))
    return result


def _parted(tags: Tags, known: Sequence[str]) -> Tags:
    """A small table may not show that spaces or commas separate its labels, but the `known` ones do."""
    folded = set(map(names.fold, known))
    parts = {name: [part.strip() for part in name.split("," if "," in name else None)] for name in tags.names}
    parts = {
        name: own for name, own in parts.items() if names.fold(name) not in folded and {*map(names.fold, own)} <= folded
    }
    if not parts:
        return tags
    order = list(dict.fromkeys(part for name in tags.names for part in parts.get(name, [name])))
    states = np.full((len(tags.states), len(order)), UNASKED, np.int8)
    for name, column in zip(tags.names, tags.states.T, strict=True):
        for place in map(order.index, parts.get(name, [name])):
            states[:, place] = np.maximum(states[:, place], column)
    return Tags(tuple(order), states)
