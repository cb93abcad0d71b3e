"""What a phase has to learn, and what it starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from tailwise.audit import look_alikes
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data import copies
from tailwise.data.catalogue import HELD_OUT, Catalogue
from tailwise.data.decode import Loaded
from tailwise.evaluation import holdout
from tailwise.evaluation.answers import Scored
from tailwise.networks.classifier import Classifier
from tailwise.networks.predictor import Calibration, Novelty
from tailwise.store.trained import Trained
from tailwise.training import cataloguing, reading
from tailwise.training.encoding import Arrival
from tailwise.training.plan import Plan


@dataclass(frozen=True)
class Start:
    """An earlier network, for those of its classes that remain."""

    network: Classifier
    classes: tuple[str, ...]
    levels: np.ndarray
    arrivals: np.ndarray
    method: str
    calibration: Calibration
    counts: Mapping[str, int]
    novelty: Novelty | None

    @classmethod
    def of(cls, parent: Trained, classes: Sequence[str], renamed: Mapping[str, str] | None = None) -> "Start | None":
        """`classes` come first in the new model. Where several are `renamed` to one, their parameters are averaged."""
        position = {name: label for label, name in enumerate(classes)}
        targets = np.array([position.get((renamed or {}).get(name, name), -1) for name in parent.classes])
        old = np.flatnonzero(targets >= 0)
        if not len(old):
            return None
        known, counts = int(targets.max()) + 1, np.maximum(parent.catalogue.counts[old], 1)
        shares = counts / np.bincount(targets[old], counts)[targets[old]]
        places = torch.from_numpy(np.stack([targets[old], old]))
        mix = torch.sparse_coo_tensor(
            places, torch.from_numpy(shares).float(), (known, len(targets)), check_invariants=True
        )
        firsts = old[np.unique(targets[old], return_index=True)[1]]
        method = parent.run["settings"]["method"]
        return cls(
            parent.network.regrouped(mix),
            tuple(classes[:known]),
            parent.levels[firsts],
            parent.arrivals[firsts],
            method,
            parent.calibration.model_copy(update={"learnt_counts": ()}),
            dict(zip(classes, parent.catalogue.counts[firsts].tolist(), strict=False)),
            parent.novelty,
        )


@dataclass(frozen=True)
class Lesson:
    catalogue: Catalogue
    is_new: np.ndarray  # the rows that are learnt for the first time
    start: Start | None = None
    number: int = 1  # of the phase
    scored: Mapping[str, Scored] = field(default_factory=dict)
    originals: Sequence[Loaded] = ()

    def most_to_validate(self, plan: Plan) -> dict[str, int]:
        """How many images of each class can be scored without having been learnt, at most."""
        if "validation" in self.scored:
            return self.scored["validation"].images.sizes
        if not (plan.settings.validation and plan.settings.refit):
            return {}
        return self.catalogue.select(self.catalogue.is_learnt & self.catalogue.is_stored).sizes

    def without(self, rows: np.ndarray) -> "Lesson":
        """For a trial that must not learn `rows`, a mask."""
        return Lesson(self.catalogue.select(~rows), self.is_new[~rows], self.start, self.number, {}, self.originals)


def prepare(plan: Plan, arrival: Arrival, parent: Trained | None) -> Lesson:
    settings, number = plan.settings, parent.phases + 1 if parent else 1
    catalogue, is_new = cataloguing.enter(
        arrival.training, parent.catalogue if parent else None, number, keep_copies=settings.keep_copies
    )
    reading.checked_classes(catalogue.classes, settings)
    start = Start.of(parent, catalogue.classes) if parent else None
    if parent and start is None and parent.encoder is None:
        raise TailwiseError("That gives every image of the model another label. Use `tailwise edit --rename`.")
    lesson = Lesson(catalogue, is_new, start, number, {}, arrival.originals)
    if "validation" not in arrival.scored and settings.validation and not settings.refit:
        held = held_out(catalogue, is_new, plan)
        lesson = replace(lesson, catalogue=catalogue.marked(held, status=HELD_OUT), is_new=is_new & ~held)
    return with_scored(lesson, arrival.scored, keep_copies=settings.keep_copies)


def with_scored(lesson: Lesson, given: Mapping[str, Scored], *, keep_copies: bool = False) -> Lesson:
    """Each split's images of the lesson's classes. Held-out rows stand in for a validation split."""
    catalogue, scored = lesson.catalogue, {}
    splits = {"validation": Scored(held_rows(catalogue)), **given}
    for split, whole in splits.items():
        part = replace(whole, images=whole.images.with_classes(catalogue.classes))
        if len(part.images) and not keep_copies:
            part = cataloguing.unlearnt(part, catalogue, split)
        if len(part.images):
            scored[split] = part
    return replace(lesson, scored=scored)


def held_rows(catalogue: Catalogue) -> Catalogue:
    return catalogue.select((catalogue.entries["status"] == HELD_OUT) & catalogue.is_stored)


def held_out(catalogue: Catalogue, among: np.ndarray, plan: Plan, *, by_look: bool = True) -> np.ndarray:
    """A mask of the rows to set aside for validation, of those `among` that are stored.

    Copies and groups stay together, and `by_look` so do look-alikes.
    """
    adapted, reused = catalogue.entries["adapted"], np.zeros_like(among)
    is_free = among & catalogue.is_stored & ~catalogue.is_known_to_adapters
    if adapted.any() and among[adapted].all():  # adapters have just learnt these classes, and made the split
        is_split = np.isin(catalogue.labels, catalogue.labels[adapted])
        reused, is_free = is_free & is_split, is_free & ~is_split
    # A group that the model has met stays on its side.
    learnt, aside = (
        catalogue.in_groups(catalogue.select(~among & side).memberships()[1])
        for side in (catalogue.is_learnt, catalogue.entries["status"] == HELD_OUT)
    )
    settings, rows = plan.settings, np.flatnonzero(is_free & ~learnt & ~aside)
    held, part = reused | (is_free & aside & ~learnt), catalogue.select(rows)
    if len(rows):
        if settings.keep_copies:
            pictures = np.arange(len(rows))
        else:
            pictures = (
                look_alikes.clusters(part) if by_look and not any(part.entries["group"]) else copies.alike(part.entries)
            )
        held[rows] = holdout.choose(part.examples(), pictures, part.entries["group"], settings)
        if not held.any():
            log.warning("There are too few images or groups to hold any out for validation.")
    kept = np.bincount(catalogue.labels[catalogue.is_learnt & ~held], minlength=len(catalogue.classes))
    return held & (kept[catalogue.labels] > 0)  # no class loses its last image
