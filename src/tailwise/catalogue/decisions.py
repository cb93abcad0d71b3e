"""What the user has decided: the classes, the changes in their order, and the images that are to stay out."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from tailwise.catalogue import columns
from tailwise.catalogue.columns import NO_NAMES, Names
from tailwise.catalogue.samples import Samples
from tailwise.data import names
from tailwise.data.listing import Listing

Kind = Literal["add", "relabel", "confirm", "describe", "rename", "drop", "forget", "relearn", "calibrate"]


class Change(NamedTuple):
    """One thing that a command did. It never names an image, so forgetting one leaves the changes as they are."""

    kind: Kind
    images: int = 0
    classes: tuple[str, ...] = ()  # that it added, renamed, dropped or gave an operating point
    new_names: tuple[str, ...] = ()  # of those, in a rename
    version: int = 0  # the command that made it, counted from 1
    date: str | None = None
    parent: str | None = None  # the id of the model that the command started from
    parent_name: str | None = None  # and the name of that model's folder


class Meaning(NamedTuple):
    """What a class's name has become."""

    name: str
    is_dropped: bool = False


@dataclass(frozen=True)
class Decisions:
    classes: Mapping[str, str] = field(default_factory=dict)  # with their descriptions; some may have no samples
    changes: tuple[Change, ...] = ()
    # Salted digests of images that were removed, each with the labels under which it stays out: all, if none is named.
    barred: Mapping[bytes, Names] = field(default_factory=dict)
    salt: bytes = b""

    def follow(self, name: str, since: int) -> Meaning:
        """What has become of the class that had this name when there were so many changes."""
        for change in self.changes[since:]:
            if change.kind == "drop" and name in change.classes:
                return Meaning(name, True)
            if change.kind == "rename" and name in change.classes:
                name = change.new_names[change.classes.index(name)]
        return Meaning(name)

    @cached_property
    def meanings(self) -> dict[str, list[Meaning]]:
        """For each name that was ever renamed or dropped: today's class of that name first, and then the latest."""
        found: dict[str, list[Meaning]] = {}
        for number, change in reversed(list(enumerate(self.changes))):
            for name in change.classes if change.kind in ("rename", "drop") else ():
                found.setdefault(name, [Meaning(name)] * (name in self.classes)).append(self.follow(name, number))
        return {name: list(dict.fromkeys(meanings)) for name, meanings in found.items()}

    def former_names(self, name: str) -> list[str]:
        return [old for old, meanings in self.meanings.items() if old != name and Meaning(name) in meanings]

    def known_names(self, first: Sequence[str]) -> list[str]:
        """Every name that a label may have without being new. A former one that is only spelt otherwise is left out."""
        spellings = set(map(names.fold, self.classes))
        former = (name for name in self.meanings if names.fold(name) not in spellings)
        return list(dict.fromkeys([*first, *self.classes, *former]))

    def todays(self, name: str) -> Meaning:
        """The class of that name, or else what has become of the last that had it."""
        return Meaning(name) if name in self.classes else self.meanings.get(name, [Meaning(name)])[0]

    def under_todays_names(self, listing: Listing) -> Listing:
        """The images of a class that was dropped keep their label."""
        meanings = {name: self.todays(name) for name in listing.label_sizes}
        return listing.renamed({name: today for name, (today, is_dropped) in meanings.items() if not is_dropped})

    def with_classes(self, more: Iterable[str]) -> Self:
        return replace(self, classes={**self.classes, **{name: self.classes.get(name, "") for name in more}})

    def after(self, changes: Sequence[Change]) -> Self:
        """With these changes on record, and with the classes that they rename or drop under their new names."""
        classes, barred = dict(self.classes), self.barred
        for change in changes:
            if change.kind == "drop":
                classes = {name: text for name, text in classes.items() if name not in change.classes}
            elif change.kind == "rename":
                classes, barred = _renamed(classes, barred, dict(zip(change.classes, change.new_names, strict=True)))
        return replace(self, classes=classes, barred=barred, changes=(*self.changes, *changes))

    def digest(self, key: bytes) -> bytes:
        return hashlib.blake2b(key, key=self.salt, digest_size=16).hexdigest().encode()

    def barring(self, samples: Samples, *, under_any_label: bool) -> Self:
        """With these kept out: under any label, or under those that each has or has had."""
        if not len(samples):
            return self
        salted, barred = replace(self, salt=self.salt or secrets.token_bytes(16)), dict(self.barred)
        columns_ = samples.ids, samples["whole"], samples["pixels"], samples["label_set"], samples["former_labels"]
        for own, whole, pixels, labels, former in zip(*(column.tolist() for column in columns_), strict=True):
            for digest in map(salted.digest, filter(None, [own, whole or pixels])):
                is_for_all = under_any_label or barred.get(digest) == NO_NAMES
                barred[digest] = NO_NAMES if is_for_all else barred.get(digest, NO_NAMES) | labels | former
        return replace(salted, barred=barred)

    def bars(self, samples: Samples) -> dict[int, list[bytes]]:
        """The digests that stand against some of the rows."""
        if not self.barred:
            return {}
        marks = samples.ids, samples["content"].astype("S16"), samples["whole"], samples["pixels"]  # a box's file too
        keys = zip(*(column.tolist() for column in marks), strict=True)
        found = ([digest for digest in map(self.digest, dict.fromkeys(own)) if digest in self.barred] for own in keys)
        return {row: digests for row, digests in enumerate(found) if digests}

    def are_forgotten(self, samples: Samples) -> np.ndarray:
        """A mask of the rows that are to stay out under any label."""
        rows = [row for row, digests in self.bars(samples).items() if NO_NAMES in map(self.barred.get, digests)]
        return np.isin(np.arange(len(samples)), rows)

    def lifting(self, digests: Iterable[bytes]) -> Self:
        lifted = set(digests)
        return replace(self, barred={digest: names for digest, names in self.barred.items() if digest not in lifted})


def _renamed(
    classes: Mapping[str, str], barred: Mapping[bytes, Names], new: Mapping[str, str]
) -> tuple[dict[str, str], dict[bytes, Names]]:
    merged: dict[str, str] = {}
    for name, text in classes.items():
        merged[new.get(name, name)] = merged.get(new.get(name, name)) or text
    labels = columns.mapped(lambda own: frozenset(new.get(name, name) for name in own), barred.values())
    return merged, dict(zip(barred, labels, strict=True))
